#include "store/removals.h"

#include "store/sqlite/transaction.h"

static CK_RV list(struct sql *sql, uint64_t *position, uint64_t *ids, size_t *count)
{
    sqlite3_stmt *row;
    CK_RV rv;

    if (*position == REMOVALS_FROM_NOW) {
        if ((rv = sql_query(sql, "SELECT max(id) FROM removals", SQL_NO_VALUES, &row)) == CKR_OK)
            *position = row ? (uint64_t)sqlite3_column_int64(row, 0) : 0;
        return rv;
    }
    for (rv = sql_query(sql, "SELECT id, object FROM removals WHERE id > ? ORDER BY id",
                        SQL_VALUES(SQL_INT(*position)), &row);
         row && *count < REMOVALS_AT_ONCE; rv = sql_next(sql, &row)) {
        uint64_t next = (uint64_t)sqlite3_column_int64(row, 0);
        if (next <= *position) /* or a damaged page could keep the caller here for ever */
            break;
        *position = next;
        ids[(*count)++] = (uint64_t)sqlite3_column_int64(row, 1);
    }
    return rv;
}

CK_RV store_removals(struct store *store, uint64_t *position, uint64_t ids[REMOVALS_AT_ONCE], size_t *count)
{
    CK_RV rv = transaction_begin(store, TRANSACTION_READ);

    *count = 0;
    return rv == CKR_OK ? transaction_end(store, list(&store->sql, position, ids, count)) : rv;
}

#define NOTE(column)                                                                                         \
    "INSERT INTO removals (object) SELECT id FROM objects WHERE " column " = ? AND sealing > 0"

static CK_RV note(struct store *store, const char *insert, uint64_t number)
{
    CK_RV rv = transaction_change(store, insert, SQL_VALUES(SQL_INT(number)));

    if (rv != CKR_OK)
        return rv;
    return transaction_change(store, "DELETE FROM removals WHERE id <= (SELECT max(id) FROM removals) - ?",
                              SQL_VALUES(SQL_INT(REMOVALS_KEPT)));
}

CK_RV removals_note(struct store *store, uint64_t id)
{
    return note(store, NOTE("id"), id);
}

CK_RV removals_note_all(struct store *store, uint32_t slot)
{
    return note(store, NOTE("slot"), slot);
}
