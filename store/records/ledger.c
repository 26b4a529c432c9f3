#include "store/records/ledger.h"

/* Counting more objects than this would cost several times the search that it follows. */
enum { ALWAYS_COUNTED = 4096 };

void ledger_count(struct ledger *ledger, const struct head *head, int sign)
{
    ledger->objects += (uint64_t)sign;
    ledger->ids += (uint64_t)sign * (uint64_t)head->id;
    ledger->revisions += (uint64_t)sign * (uint64_t)head->revision;
}

CK_RV ledger_update(struct store *store, uint32_t slot, const struct head *head, int sign)
{
    struct ledger ledger;
    CK_RV rv = record_get_ledger(store, slot, &ledger);

    if (rv != CKR_OK)
        return transaction_found_damage(store, rv) ? CKR_OK : rv;
    ledger_count(&ledger, head, sign);
    return record_put_ledger(store, slot, &ledger);
}

CK_RV ledger_confirms_objects(struct store *store, uint32_t slot, bool *confirms)
{
    struct ledger ledger;
    sqlite3_stmt *row;
    CK_RV rv = record_get_ledger(store, slot, &ledger);

    *confirms = false;
    if (rv != CKR_OK)
        return transaction_found_damage(store, rv) ? CKR_OK : rv;
    /* Unlike sum(), total() cannot overflow on a damaged number. */
    rv = sql_query(&store->sql, "SELECT count(*) = ? AND total(revision) = ? FROM objects WHERE slot = ?",
                   SQL_VALUES(SQL_INT(ledger.objects), SQL_INT(ledger.revisions), SQL_INT(slot)), &row);
    *confirms = row && sqlite3_column_int(row, 0);
    return rv;
}

static CK_RV count_rows(struct store *store, const char *select, uint32_t slot, int64_t *count)
{
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql, select, SQL_VALUES(SQL_INT(slot)), &row);

    *count = row ? sqlite3_column_int64(row, 0) : 0;
    return rv;
}

CK_RV ledger_check_none_lost(struct store *store, uint32_t slot)
{
    static const char *const selects[] = { "SELECT count(*) FROM catalog WHERE slot = ?",
                                           "SELECT count(*) FROM objects WHERE slot = ?" };
    struct ledger ledger;
    int64_t count;

    CK_RV rv = record_get_ledger(store, slot, &ledger);
    if (rv != CKR_OK)
        return transaction_found_damage(store, rv) ? CKR_OK : rv;
    if (store->none_lost[slot] && ledger.objects > ALWAYS_COUNTED)
        return CKR_OK;
    for (size_t i = 0; i < sizeof selects / sizeof *selects; i++) {
        if ((rv = count_rows(store, selects[i], slot, &count)) != CKR_OK)
            return rv;
        /* Signed, since a ledger that was itself lost starts again from 0 and may sink below it. */
        if ((store->none_lost[slot] = count >= (int64_t)ledger.objects))
            return CKR_OK;
    }
    return transaction_damage(store, "token", slot, "has lost objects");
}
