#include "store/records/lookup.h"

#include "store/records/envelope.h"
#include "store/records/record.h"

/* The objects that one transaction indexes, so that other writers get their turn. */
enum { FILLED_AT_ONCE = 2048 };

#define IN_BOTH(statement)                                                                                   \
    (const char *const[ROW_TABLES])                                                                          \
    {                                                                                                        \
        statement("objects"), statement("catalog")                                                           \
    }

static CK_RV change_both(struct store *store, const char *const statements[ROW_TABLES],
                         struct sql_values values)
{
    CK_RV rv = transaction_change(store, statements[ROW_OBJECTS], values);

    return rv == CKR_OK ? transaction_change(store, statements[ROW_CATALOG], values) : rv;
}

static CK_RV ask(struct store *store, const char *select, struct sql_values values, int64_t *answer)
{
    sqlite3_stmt *row = NULL;
    CK_RV rv = store->format >= LOOKUP_FORMAT ? sql_query(&store->sql, select, values, &row) : CKR_OK;

    *answer = row ? sqlite3_column_int64(row, 0) : 0;
    return rv;
}

/* ---- Tags */

static CK_RV tag_of(const struct store_key *key, CK_ATTRIBUTE_TYPE type, const struct reader *issuer,
                    const struct reader *value, int64_t *tag)
{
    struct buffer input = { 0 };

    *tag = LOOKUP_NONE;
    if (value->size == 0 || (issuer && issuer->size == 0))
        return CKR_OK;
    buffer_put_u64(&input, type);
    if (issuer)
        buffer_put_field(&input, issuer->data, issuer->size);
    buffer_put(&input, value->data, value->size);
    return row_hash_tag(key, &input, tag);
}

CK_RV lookup_compute_tags(const struct store_key *key, const struct lookup_values *values,
                          int64_t tags[LOOKUP_COLUMNS])
{
    CK_RV rv = tag_of(key, CKA_SUBJECT, NULL, &values->subject, &tags[LOOKUP_SUBJECT]);

    return rv == CKR_OK
               ? tag_of(key, CKA_SERIAL_NUMBER, &values->issuer, &values->serial, &tags[LOOKUP_SERIAL])
               : rv;
}

static struct reader value_of(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    const struct attr *attr = attrs_find(attrs, type);

    return attr && !attr->secret ? (struct reader){ .data = attr->value, .size = attr->size }
                                 : (struct reader){ 0 };
}

static CK_RV with_tags(const struct store_access *access, const struct head *head, const struct attrs *attrs,
                       struct sql_value row[2 + LOOKUP_COLUMNS])
{
    struct lookup_values values = { value_of(attrs, CKA_SUBJECT), value_of(attrs, CKA_ISSUER),
                                    value_of(attrs, CKA_SERIAL_NUMBER) };
    int64_t tags[LOOKUP_COLUMNS] = { 0 };
    CK_RV rv = lookup_compute_tags(head->sealing == SEALING_WHOLE ? access->key : NULL, &values, tags);

    row[0] = SQL_INT(head->id);
    row[1] = SQL_INT(access->token.slot);
    for (size_t i = 0; i < LOOKUP_COLUMNS; i++)
        row[2 + i] = tags[i] == LOOKUP_NONE ? SQL_NULL : SQL_INT(tags[i]);
    return rv;
}

/* ---- Rows */

#define PUT(table) "REPLACE INTO " table "_lookup VALUES (?, ?, ?, ?)"
#define DELETE(table) "DELETE FROM " table "_lookup WHERE id = ?"
#define DELETE_ALL(table) "DELETE FROM " table "_lookup WHERE slot = ?"

CK_RV lookup_put(const struct store_access *access, const struct head *head, const struct attrs *attrs)
{
    struct sql_value row[2 + LOOKUP_COLUMNS];
    CK_RV rv = with_tags(access, head, attrs, row);

    return rv == CKR_OK
               ? change_both(access->store, IN_BOTH(PUT), (struct sql_values){ row, 2 + LOOKUP_COLUMNS })
               : rv;
}

CK_RV lookup_delete(struct store *store, uint64_t id)
{
    return change_both(store, IN_BOTH(DELETE), SQL_VALUES(SQL_INT(id)));
}

CK_RV lookup_delete_all(struct store *store, uint32_t slot)
{
    return change_both(store, IN_BOTH(DELETE_ALL), SQL_VALUES(SQL_INT(slot)));
}

/* ---- Objects that are not indexed yet */

#define COUNT(table) "(SELECT count(*) FROM " table ")"

/* The tables are counted again only after the store has changed. */
CK_RV lookup_is_complete(struct store *store, bool *complete)
{
    uint64_t state = store->watch.changes + 1;
    int64_t answer = store->lookup_complete_at == state;
    CK_RV rv = answer ? CKR_OK
                      : ask(store,
                            "SELECT max(" COUNT("objects_lookup") ", " COUNT(
                                "catalog_lookup") ") >= "
                                                  "max(" COUNT("objects") ", " COUNT("catalog") ")",
                            SQL_NO_VALUES, &answer);

    *complete = answer != 0;
    store->lookup_complete_at = *complete ? state : 0;
    return rv;
}

#define PENDING_IN(table)                                                                                    \
    "SELECT id FROM " table "_lookup INDEXED BY " table "_lookup_subject_tag"                                \
    " WHERE slot = ?1 AND subject_tag IN (?2, ?3) AND id > ?4"

static CK_RV list_pending(const struct store_access *access, uint64_t after, uint64_t *ids, size_t room,
                          size_t *count)
{
    struct sql *sql = &access->store->sql;
    sqlite3_stmt *row;
    CK_RV rv;

    *count = 0;
    for (rv = sql_query(sql, PENDING_IN("objects") " UNION " PENDING_IN("catalog") " ORDER BY id",
                        SQL_VALUES(SQL_INT(access->token.slot), SQL_INT(LOOKUP_PENDING),
                                   SQL_INT(access->key ? LOOKUP_PENDING_PRIVATE : LOOKUP_PENDING),
                                   SQL_INT(after)),
                        &row);
         row && *count < room; rv = sql_next(sql, &row))
        ids[(*count)++] = (uint64_t)sqlite3_column_int64(row, 0);
    return rv;
}

CK_RV lookup_has_pending(const struct store_access *access, bool *pending)
{
    uint64_t id;
    size_t count;
    CK_RV rv = list_pending(access, 0, &id, 1, &count);

    *pending = count > 0;
    return rv;
}

#define ADD_MISSING(table)                                                                                   \
    "INSERT OR IGNORE INTO " table "_lookup SELECT id, slot, tag, tag FROM"                                  \
    " (SELECT id, slot, CASE sealing WHEN ?1 THEN ?2 ELSE ?3 END AS tag FROM " table ")"

/* One that cannot be read stays pending, and so fails every search as it did before. */
static CK_RV fill_one(const struct store_access *access, uint64_t id)
{
    struct attrs attrs = { 0 };
    struct head head;
    CK_RV rv = envelope_get(access, id, &head, &attrs);

    if (rv == CKR_OK)
        rv = lookup_put(access, &head, &attrs);
    else if (rv == CKR_OBJECT_HANDLE_INVALID || rv == CKR_USER_NOT_LOGGED_IN ||
             transaction_found_damage(access->store, rv))
        rv = CKR_OK;
    attrs_clear(&attrs);
    return rv;
}

static CK_RV fill_some(const struct store_access *access, uint64_t *after, size_t *count)
{
    struct buffer memory = { 0 };
    uint64_t *ids = (uint64_t *)(void *)buffer_extend(&memory, FILLED_AT_ONCE * sizeof *ids);
    bool complete = true;
    CK_RV rv = ids ? lookup_is_complete(access->store, &complete) : CKR_HOST_MEMORY;

    if (rv == CKR_OK && !complete)
        rv = change_both(
            access->store, IN_BOTH(ADD_MISSING),
            SQL_VALUES(SQL_INT(SEALING_WHOLE), SQL_INT(LOOKUP_PENDING_PRIVATE), SQL_INT(LOOKUP_PENDING)));
    if (rv == CKR_OK)
        rv = list_pending(access, *after, ids, FILLED_AT_ONCE, count);
    for (size_t i = 0; rv == CKR_OK && i < *count; i++)
        rv = fill_one(access, *after = ids[i]);
    buffer_clear(&memory);
    return rv;
}

CK_RV lookup_fill(const struct store_access *access)
{
    uint64_t after = 0;
    size_t count = FILLED_AT_ONCE;
    CK_RV rv = CKR_OK;

    while (rv == CKR_OK && count == FILLED_AT_ONCE &&
           (rv = record_begin_access(access, TRANSACTION_WRITE)) == CKR_OK)
        rv = transaction_end(access->store, fill_some(access, &after, &count));
    return rv;
}

/* ---- Checks */

#define ONLY_IN(one, other)                                                                                  \
    "SELECT id FROM (SELECT * FROM " one "_lookup WHERE ifnull(subject_tag, 0) >= 0"                         \
    " EXCEPT SELECT * FROM " other "_lookup)"
#define DISAGREEMENTS ONLY_IN("objects", "catalog") " UNION " ONLY_IN("catalog", "objects")

CK_RV lookup_count_disagreements(struct store *store, int64_t *count)
{
    return ask(store, "SELECT count(*) FROM (" DISAGREEMENTS ")", SQL_NO_VALUES, count);
}

/* The first statement leaves each doubtful row of the second table without its twin, so still doubtful. */
#define DROP_DOUBTFUL(table)                                                                                 \
    "DELETE FROM " table "_lookup WHERE id IN (" DISAGREEMENTS ") OR id NOT IN (SELECT id FROM " table ")"

CK_RV lookup_drop_doubtful(struct store *store)
{
    return store->format >= LOOKUP_FORMAT ? change_both(store, IN_BOTH(DROP_DOUBTFUL), SQL_NO_VALUES)
                                          : CKR_OK;
}

CK_RV lookup_hides(const struct store_access *access, const struct head *head, const struct attrs *attrs,
                   bool *hides)
{
    struct sql_value row[2 + LOOKUP_COLUMNS];
    int64_t wrong = 0;
    CK_RV rv = with_tags(access, head, attrs, row);

    if (rv == CKR_OK)
        rv = ask(access->store,
                 "SELECT min(slot IS NOT ?2 OR NOT ifnull(subject_tag < 0 AND serial_tag < 0, 0)"
                 " AND (subject_tag IS NOT ?3 OR serial_tag IS NOT ?4)) FROM"
                 " (SELECT * FROM objects_lookup WHERE id = ?1 UNION ALL SELECT * FROM catalog_lookup WHERE "
                 "id = ?1)",
                 (struct sql_values){ row, 2 + LOOKUP_COLUMNS }, &wrong);
    *hides = wrong != 0;
    return rv;
}
