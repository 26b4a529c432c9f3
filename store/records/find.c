#include "store/object.h"

#include "common/log.h"
#include "common/memory.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/records/lookup.h"
#include "store/records/record.h"
#include "store/records/token_key.h"

#include <stdlib.h>

/*
 * ?1 is the slot. Each column then has two values: the tag of a public object and that of a private one.
 * They are NULL for a column that the search does not name.
 */
/* clang-format off */
#define CLASS_TAGS "class_tag IN (?2, ?3)"
#define ID_TAGS "id_tag IN (?4, ?5)"
#define LABEL_TAGS "label_tag IN (?6, ?7)"
#define AND_NAMED_TAGS \
    " AND (?2 IS NULL OR " CLASS_TAGS ") AND (?4 IS NULL OR " ID_TAGS ") AND (?6 IS NULL OR " LABEL_TAGS ")"
#define SELECT_IDS(table, column, condition) \
    "SELECT id FROM " table " INDEXED BY " table "_" column " WHERE slot = ?1 AND " condition
#define FROM_BOTH(column, condition) \
    SELECT_IDS("objects", column, condition) " UNION " SELECT_IDS("catalog", column, condition) " ORDER BY id"
/* Here ?2 and ?3 are the two tags, and ?4 and ?5 mark the objects that are not indexed yet. */
#define LOOK_UP(table, column) SELECT_IDS(table, column, column " IN (?2, ?3, ?4, ?5)")
#define LOOK_UP_BOTH(column) \
    LOOK_UP("objects_lookup", column) " UNION " LOOK_UP("catalog_lookup", column) " ORDER BY id"
/* clang-format on */

static const char list_all[] = FROM_BOTH("sealing", "sealing <= ?2");
static const char *const search_by[TAG_COLUMNS] = {
    [TAG_CLASS] = FROM_BOTH("class_tag", CLASS_TAGS AND_NAMED_TAGS),
    [TAG_ID] = FROM_BOTH("id_tag", ID_TAGS AND_NAMED_TAGS),
    [TAG_LABEL] = FROM_BOTH("label_tag", LABEL_TAGS AND_NAMED_TAGS),
};

static const char *const look_up_by[LOOKUP_COLUMNS] = {
    [LOOKUP_SUBJECT] = LOOK_UP_BOTH("subject_tag"),
    [LOOKUP_SERIAL] = LOOK_UP_BOTH("serial_tag"),
};

struct plan {
    const char *text;
    struct sql_value values[1 + 2 * TAG_COLUMNS];
    size_t count;
    bool by_name; /* it asks for an id, a label, a subject, or an issuer and a serial number */
};

static const CK_ATTRIBUTE *find_in_template(const CK_ATTRIBUTE *search, size_t count, CK_ATTRIBUTE_TYPE type)
{
    for (size_t i = 0; i < count; i++)
        if (search[i].type == type)
            return &search[i];
    return NULL;
}

/* How few objects an index is likely to yield. Many objects share an empty id or label. */
static int selectivity(enum tag_column column, const CK_ATTRIBUTE *wanted)
{
    if (column == TAG_CLASS)
        return 2;
    if (wanted->ulValueLen == 0)
        return 1;
    return column == TAG_ID ? 4 : 3;
}

static CK_RV plan_tags(const struct store_key *key, enum tag_column column, const CK_ATTRIBUTE *wanted,
                       struct sql_value pair[2])
{
    /* No stored value is longer than the limit, so one byte more is enough to match none. */
    size_t size = wanted->ulValueLen > ATTRS_MAX_VALUE_SIZE ? ATTRS_MAX_VALUE_SIZE + 1 : wanted->ulValueLen;

    pair[0] = SQL_INT(0);
    CK_RV rv = row_compute_tag(NULL, column, wanted->pValue, size, &pair[0].number);
    pair[1] = pair[0];
    return rv == CKR_OK && key ? row_compute_tag(key, column, wanted->pValue, size, &pair[1].number) : rv;
}

static CK_RV plan_search(const struct store_access *access, const CK_ATTRIBUTE *search, size_t count,
                         struct plan *plan)
{
    CK_RV rv = CKR_OK;
    int best = 0;

    *plan = (struct plan){ .count = sizeof plan->values / sizeof *plan->values };
    plan->values[0] = SQL_INT(access->token.slot);
    for (enum tag_column column = 0; rv == CKR_OK && column < TAG_COLUMNS; column++) {
        const CK_ATTRIBUTE *wanted = find_in_template(search, count, row_tag_attributes[column]);
        struct sql_value *pair = &plan->values[1 + 2 * column];

        pair[0] = pair[1] = SQL_NULL;
        if (!wanted)
            continue;
        rv = plan_tags(access->key, column, wanted, pair);
        if (selectivity(column, wanted) > best) {
            best = selectivity(column, wanted);
            plan->text = search_by[column];
            plan->by_name = column != TAG_CLASS && wanted->ulValueLen > 0;
        }
    }
    if (!plan->text) {
        plan->text = list_all;
        plan->values[1] = SQL_INT(access->key ? SEALING_WHOLE : SEALING_SECRETS);
        plan->count = 2;
    }
    return rv;
}

static struct reader wanted_value(const CK_ATTRIBUTE *search, size_t count, CK_ATTRIBUTE_TYPE type)
{
    const CK_ATTRIBUTE *wanted = find_in_template(search, count, type);

    return wanted ? (struct reader){ .data = wanted->pValue, .size = wanted->ulValueLen }
                  : (struct reader){ 0 };
}

/* Leaves the plan without text if the search names neither a subject, nor an issuer and a serial number. */
static CK_RV plan_lookup(const struct store_access *access, const CK_ATTRIBUTE *search, size_t count,
                         struct plan *plan)
{
    struct lookup_values values = { wanted_value(search, count, CKA_SUBJECT),
                                    wanted_value(search, count, CKA_ISSUER),
                                    wanted_value(search, count, CKA_SERIAL_NUMBER) };
    int64_t plain[LOOKUP_COLUMNS], keyed[LOOKUP_COLUMNS];
    CK_RV rv;

    if ((rv = lookup_compute_tags(NULL, &values, plain)) != CKR_OK ||
        (rv = lookup_compute_tags(access->key, &values, keyed)) != CKR_OK)
        return rv;
    enum lookup_column column = plain[LOOKUP_SERIAL] != LOOKUP_NONE ? LOOKUP_SERIAL : LOOKUP_SUBJECT;
    if (plain[column] != LOOKUP_NONE)
        *plan = (struct plan){ .text = look_up_by[column],
                               .values = { SQL_INT(access->token.slot), SQL_INT(plain[column]),
                                           SQL_INT(keyed[column]), SQL_INT(LOOKUP_PENDING),
                                           SQL_INT(access->key ? LOOKUP_PENDING_PRIVATE : LOOKUP_PENDING) },
                               .count = 5,
                               .by_name = true };
    return CKR_OK;
}

/* A search upgrades no store, since that would shut out the older programs that share it. */
static CK_RV needs_filling(const struct store_access *access, bool *needed)
{
    struct store *store = access->store;
    bool complete = false;

    if (store->format < LOOKUP_FORMAT || !store->file.writable)
        return CKR_OK;
    CK_RV rv = lookup_is_complete(store, &complete);
    *needed = !complete;
    return rv == CKR_OK && complete ? lookup_has_pending(access, needed) : rv;
}

/* Begins the search's transaction, and replaces the plan if the index by subject can be relied on. */
static CK_RV begin_lookup(const struct store_access *access, const struct plan *lookup, struct plan *plan)
{
    bool needed = false, complete = false;
    CK_RV rv = record_begin_access(access, TRANSACTION_READ);

    if (rv != CKR_OK)
        return rv;
    if ((rv = needs_filling(access, &needed)) == CKR_OK && needed) {
        if ((rv = transaction_end(access->store, rv)) != CKR_OK)
            return rv;
        if (lookup_fill(access) != CKR_OK)
            log_info("the index by subject stays incomplete, so this search reads more objects");
        if ((rv = record_begin_access(access, TRANSACTION_READ)) != CKR_OK)
            return rv;
    }
    if (rv == CKR_OK && (rv = lookup_is_complete(access->store, &complete)) == CKR_OK && complete)
        *plan = *lookup;
    return rv == CKR_OK ? CKR_OK : transaction_end(access->store, rv);
}

static CK_RV collect(const struct store_access *access, const struct plan *plan, uint64_t **ids,
                     size_t *found)
{
    struct sql *sql = &access->store->sql;
    size_t capacity = 0;
    sqlite3_stmt *row;

    /* Another token's key would silently match no private object. */
    CK_RV rv = access->key ? token_key_require(access->key, &access->token) : CKR_OK;
    if (rv != CKR_OK)
        return rv;

    for (rv = sql_query(sql, plan->text, (struct sql_values){ plan->values, plan->count }, &row); row;
         rv = sql_next(sql, &row)) {
        uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);
        if (id == 0 || id > STORE_MAX_OBJECT_ID)
            return transaction_damage(access->store, "object", id, "has an impossible id");
        if (*found == capacity) {
            capacity = capacity ? 2 * capacity : 16;
            uint64_t *grown = memory_resize_array(*ids, capacity, sizeof *grown);
            if (!grown)
                return fail(CKR_HOST_MEMORY, "no memory to list %zu objects", capacity);
            *ids = grown;
        }
        (*ids)[(*found)++] = id;
    }
    /* An object that left no trace may be the one that is wanted. The others can be found by name. */
    if (rv == CKR_OK && !(plan->by_name && *found > 0))
        rv = ledger_check_none_lost(access->store, access->token.slot);
    return rv;
}

CK_RV record_check_names(const struct store_access *access, uint64_t first_unseen, const struct attrs *list)
{
    static const CK_ATTRIBUTE_TYPE names[] = { CKA_LABEL, CKA_ID };
    CK_RV rv = CKR_OK;

    for (size_t i = 0; rv == CKR_OK && i < sizeof names / sizeof *names; i++) {
        const struct attr *name = attrs_find(list, names[i]);
        uint64_t *ids = NULL;
        size_t found = 0;
        struct plan plan;

        if (!name || name->size == 0)
            continue;
        if ((rv = plan_search(access, &(CK_ATTRIBUTE){ names[i], name->value, name->size }, 1, &plan)) ==
                CKR_OK &&
            (rv = collect(access, &plan, &ids, &found)) == CKR_OK && found > 0 &&
            ids[found - 1] >= first_unseen)
            rv = STORE_STALE;
        free(ids);
    }
    return rv;
}

/*
 * A stale login passes over later private objects, as a public session does, so that listing still works.
 * But if it asks by name and only such objects answer, "there is none" would be wrong.
 */
static CK_RV check_reachable(const struct store_access *access, const uint64_t *ids, size_t found)
{
    for (size_t i = 0; i < found; i++) {
        struct head head;
        struct body body;
        CK_RV rv = row_get_head(access->store, access->token.slot, ids[i], &head);

        if (rv == CKR_OK)
            rv = row_get_body(access->store, ids[i], &body);
        if (rv != CKR_OK) /* reading the object will report damage */
            return rv == CKR_OBJECT_HANDLE_INVALID || transaction_found_damage(access->store, rv) ? CKR_OK
                                                                                                  : rv;
        if (head.sealing != SEALING_WHOLE || keyring_sealing_key(access->key, envelope_epoch(&body)))
            return CKR_OK;
    }
    return fail(CKR_USER_NOT_LOGGED_IN, "the object sought was made after a change of PIN; log in again");
}

CK_RV store_object_find(const struct store_access *access, const CK_ATTRIBUTE *search, size_t count,
                        uint64_t **ids, size_t *found)
{
    struct plan plan, lookup = { 0 };
    CK_RV rv;

    *ids = NULL;
    *found = 0;
    if ((rv = plan_search(access, search, count, &plan)) != CKR_OK ||
        (!plan.by_name && (rv = plan_lookup(access, search, count, &lookup)) != CKR_OK) ||
        (rv = lookup.text ? begin_lookup(access, &lookup, &plan)
                          : record_begin_access(access, TRANSACTION_READ)) != CKR_OK)
        return rv;
    rv = collect(access, &plan, ids, found);
    if (rv == CKR_OK && plan.by_name && *found > 0 && access->key && access->key->stale)
        rv = check_reachable(access, *ids, *found);
    if ((rv = transaction_end(access->store, rv)) != CKR_OK) {
        free(*ids);
        *ids = NULL;
        *found = 0;
    }
    return rv;
}
