#include "store/records/row.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "store/records/encoding.h"
#include "store/records/ledger.h"
#include "store/records/lookup.h"
#include "store/records/token_key.h"
#include "store/removals.h"
#include "store/sqlite/schema.h"

#include <inttypes.h>
#include <string.h>

const CK_ATTRIBUTE_TYPE row_tag_attributes[TAG_COLUMNS] = { CKA_CLASS, CKA_ID, CKA_LABEL };

CK_RV row_hash_tag(const struct store_key *key, struct buffer *input, int64_t *tag)
{
    uint8_t hash[SHA256_DIGEST_LENGTH] = { 0 };
    CK_RV rv = CKR_OK;

    if (input->failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to hash an attribute");
    else if (key)
        seal_mac(key->tagging, input->data, input->size, hash);
    else
        digest_once(&digest_sha256, input->data, input->size, hash);
    buffer_clear(input);

    /* 63 bits, because SQLite's integers are signed. A collision only adds a candidate. */
    *tag = (int64_t)(reader_get_u64(&(struct reader){ .data = hash, .size = sizeof hash }) >> 1);
    return rv;
}

CK_RV row_compute_tag(const struct store_key *key, enum tag_column column, const void *value, size_t size,
                      int64_t *tag)
{
    struct buffer input = { 0 };

    buffer_put_u64(&input, row_tag_attributes[column]);
    if (column == TAG_CLASS)
        encoding_put_ulongs(&input, value, size);
    else
        buffer_put(&input, value, size);
    return row_hash_tag(key, &input, tag);
}

#define SELECT_HEAD(table)                                                                                   \
    "SELECT slot, revision, sealing, class_tag, id_tag, label_tag FROM " table " WHERE id = ?"

static CK_RV get_one_head(struct store *store, const char *select, uint64_t id, struct head *head)
{
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql, select, SQL_VALUES(SQL_INT(id)), &row);

    *head = (struct head){ .id = (int64_t)id, .slot = ROW_NO_SLOT };
    if (row) {
        head->slot = sqlite3_column_int64(row, 0);
        head->revision = sqlite3_column_int64(row, 1);
        head->sealing = sqlite3_column_int64(row, 2);
        for (int i = 0; i < TAG_COLUMNS; i++)
            head->tags[i] = sqlite3_column_int64(row, 3 + i);
    }
    return rv;
}

CK_RV row_get_heads(struct store *store, uint64_t id, struct head heads[ROW_TABLES])
{
    CK_RV rv = get_one_head(store, SELECT_HEAD("objects"), id, &heads[ROW_OBJECTS]);

    return rv == CKR_OK ? get_one_head(store, SELECT_HEAD("catalog"), id, &heads[ROW_CATALOG]) : rv;
}

CK_RV row_list(struct store *store, uint32_t slot, sqlite3_stmt **row)
{
    return sql_query(
        &store->sql,
        "SELECT id FROM objects WHERE slot = ?1 UNION SELECT id FROM catalog WHERE slot = ?1 ORDER BY id",
        SQL_VALUES(SQL_INT(slot)), row);
}

CK_RV row_get_head(struct store *store, uint32_t slot, uint64_t id, struct head *head)
{
    struct head heads[ROW_TABLES];
    const struct head *listed = &heads[ROW_CATALOG];
    CK_RV rv = row_get_heads(store, id, heads);

    *head = heads[ROW_OBJECTS];
    if (rv != CKR_OK)
        return rv;
    if (head->slot != slot && listed->slot != slot) {
        log_debug("token %u of the store %s has no object %" PRIu64, slot, store->file.path, id);
        return CKR_OBJECT_HANDLE_INVALID;
    }
    if (head->slot == ROW_NO_SLOT)
        return transaction_damage(store, "object", id, "is missing");
    if (listed->slot == ROW_NO_SLOT)
        return transaction_damage(store, "object", id, "is not in the catalog");
    if (memcmp(head, listed, sizeof *listed) != 0)
        return transaction_damage(store, "object", id, "disagrees with the catalog");
    return CKR_OK;
}

CK_RV row_get_body(struct store *store, uint64_t id, struct body *body)
{
    struct sql *sql = &store->sql;
    sqlite3_stmt *row;
    CK_RV rv = sql_query(sql, "SELECT format, checksum, clear, sealed FROM objects WHERE id = ?",
                         SQL_VALUES(SQL_INT(id)), &row);

    if (rv != CKR_OK)
        return rv;
    int64_t format = row ? sqlite3_column_int64(row, 0) : 0;
    if (format < 1 || format > SCHEMA_FORMAT)
        return transaction_damage(store, "object", id, "is of an unknown format");
    body->format = (uint32_t)format;
    if ((rv = sql_blob(sql, row, 1, &body->checksum)) == CKR_OK &&
        (rv = sql_blob(sql, row, 2, &body->clear)) == CKR_OK)
        rv = sql_blob(sql, row, 3, &body->sealed);
    return rv;
}

CK_RV row_insert(struct store *store, const struct head *head, const struct body *body)
{
    enum { HEAD_COLUMNS = 7 };
    struct sql_values values = SQL_VALUES(
        SQL_INT(head->id), SQL_INT(head->slot), SQL_INT(head->revision), SQL_INT(head->sealing),
        SQL_INT(head->tags[TAG_CLASS]), SQL_INT(head->tags[TAG_ID]), SQL_INT(head->tags[TAG_LABEL]),
        SQL_INT(body->format), SQL_BLOB(body->checksum.data, body->checksum.size),
        SQL_BLOB(body->clear.data, body->clear.size), SQL_BLOB(body->sealed.data, body->sealed.size));
    CK_RV rv =
        transaction_change(store, "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values);

    values.count = HEAD_COLUMNS;
    if (rv == CKR_OK)
        rv = transaction_change(store, "INSERT INTO catalog VALUES (?, ?, ?, ?, ?, ?, ?)", values);
    return rv == CKR_OK ? ledger_update(store, (uint32_t)head->slot, head, 1) : rv;
}

static CK_RV delete_from_both(struct store *store, const char *objects, const char *catalog, uint64_t number)
{
    CK_RV rv = transaction_change(store, objects, SQL_VALUES(SQL_INT(number)));

    return rv == CKR_OK ? transaction_change(store, catalog, SQL_VALUES(SQL_INT(number))) : rv;
}

CK_RV row_delete(struct store *store, uint32_t slot, uint64_t id)
{
    struct head heads[ROW_TABLES];
    CK_RV rv;

    if ((rv = row_get_heads(store, id, heads)) != CKR_OK ||
        (rv = ledger_update(store, slot, row_best_head(heads), -1)) != CKR_OK ||
        (rv = lookup_delete(store, id)) != CKR_OK)
        return rv;
    return delete_from_both(store, "DELETE FROM objects WHERE id = ?", "DELETE FROM catalog WHERE id = ?",
                            id);
}

CK_RV row_delete_all(struct store *store, uint32_t slot)
{
    CK_RV rv;

    if ((rv = removals_note_all(store, slot)) != CKR_OK || (rv = lookup_delete_all(store, slot)) != CKR_OK ||
        (rv = record_put_ledger(store, slot, &(struct ledger){ 0 })) != CKR_OK)
        return rv;
    return delete_from_both(store, "DELETE FROM objects WHERE slot = ?", "DELETE FROM catalog WHERE slot = ?",
                            slot);
}
