/*
 * A repair guesses what the damaged columns held, and the seal judges each guess: it covers the id, the whole
 * head, the format and the clear attributes, so an edited object never opens. An object with nothing sealed
 * has only its checksum for a judge.
 */
#include "store/check/salvage.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/sqlite/schema.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHECKSUM_SIZE = SHA256_DIGEST_LENGTH,
    /* The search for a flipped bit hashes the body once for each bit, with the store locked. */
    BIT_SEARCH_MAX_SIZE = 8192, /* an RSA key of 8192 bits fits */
    BIT_SEARCHES_MAX = 32,
    /* Among more damaged objects than this, a body is tried only under the heads that have its tags. */
    TRY_ALL_HEADS_MAX = 64,
};

static bool exists(const struct head *head)
{
    return head->slot != ROW_NO_SLOT;
}

/* ---- Guesses at one body */

/* Whatever its format column says. body->checksum.failed if there is no row. */
static CK_RV get_body(struct store *store, uint64_t id, struct body *body)
{
    struct sql *sql = &store->sql;
    sqlite3_stmt *row;
    CK_RV rv = sql_query(sql, "SELECT checksum, clear, sealed, format FROM objects WHERE id = ?",
                         SQL_VALUES(SQL_INT(id)), &row);

    *body =
        (struct body){ .format = row ? (uint32_t)sqlite3_column_int(row, 3) : 0, .checksum.failed = !row };
    if (row && (rv = sql_blob(sql, row, 0, &body->checksum)) == CKR_OK &&
        (rv = sql_blob(sql, row, 1, &body->clear)) == CKR_OK)
        rv = sql_blob(sql, row, 2, &body->sealed);
    return rv;
}

/* A changed object changes all of its hash. So if half of the bytes agree, the checksum itself was hit. */
static bool confirms(const struct reader *stored, const uint8_t computed[CHECKSUM_SIZE])
{
    size_t same = 0;

    for (size_t i = 0; i < stored->size && i < CHECKSUM_SIZE; i++)
        same += stored->data[i] == computed[i];
    return same >= CHECKSUM_SIZE / 2;
}

/* Sets the object's fate if the body opens under this head, or might. */
static CK_RV try_body(const struct store_access *access, const struct head *head, struct body body,
                      bool ask_seal, struct damaged *object)
{
    uint8_t checksum[CHECKSUM_SIZE];

    if (head->sealing == SEALING_WHOLE)
        body.clear.size = 0;
    if (head->sealing == SEALING_NONE)
        body.sealed.size = 0;
    CK_RV rv = envelope_checksum(&access->token, head, &body, checksum);
    if (rv != CKR_OK)
        return rv;
    bool confirmed = confirms(&body.checksum, checksum);
    if (!confirmed && (head->sealing == SEALING_NONE || !ask_seal))
        return CKR_OK;

    body.checksum = (struct reader){ .data = checksum, .size = sizeof checksum };
    rv = envelope_open(access, head, &body, &object->attrs);
    if (access->key ? rv == CKR_OK : confirmed && (rv == CKR_OK || rv == CKR_USER_NOT_LOGGED_IN)) {
        object->fate = FATE_WHOLE;
        object->head = *head;
        object->epoch = envelope_epoch(&body);
        return CKR_OK;
    }
    attrs_clear(&object->attrs);
    if (!access->key || (confirmed && rv == CKR_USER_NOT_LOGGED_IN))
        object->fate = FATE_UNOPENED;
    else if (confirmed && rv == CKR_DEVICE_ERROR && access->store->fault == envelope_unknown_epoch)
        object->fate = FATE_NO_EPOCH;
    return rv == CKR_USER_NOT_LOGGED_IN || transaction_found_damage(access->store, rv) ? CKR_OK : rv;
}

static bool goes_on(CK_RV rv, const struct damaged *object)
{
    return rv == CKR_OK && object->fate != FATE_WHOLE;
}

/* Tries each way to take every column from one of two heads, under the id of the second. */
static CK_RV try_heads(const struct store_access *access, const struct head *own, const struct head *listed,
                       const struct body *body, struct damaged *object)
{
    enum { COLUMNS = 2 + TAG_COLUMNS };
    struct body guess = *body;
    CK_RV rv = CKR_OK;

    for (unsigned choice = 0; goes_on(rv, object) && choice < 1U << COLUMNS; choice++) {
        struct head head = *listed;
        int64_t *const columns[COLUMNS] = { &head.revision, &head.sealing, &head.tags[TAG_CLASS],
                                            &head.tags[TAG_ID], &head.tags[TAG_LABEL] };
        const int64_t others[COLUMNS] = { own->revision, own->sealing, own->tags[TAG_CLASS],
                                          own->tags[TAG_ID], own->tags[TAG_LABEL] };
        bool tried = false;

        for (unsigned i = 0; i < COLUMNS; i++) {
            if (choice >> i & 1) {
                tried |= *columns[i] == others[i];
                *columns[i] = others[i];
            }
        }
        for (guess.format = 1; !tried && goes_on(rv, object) && guess.format <= SCHEMA_FORMAT; guess.format++)
            rv = try_body(access, &head, guess, true, object);
    }
    return rv;
}

static CK_RV try_bits(const struct store_access *access, const struct body *body, struct damaged *object)
{
    struct buffer bytes = { 0 };
    struct body guess = *body;
    CK_RV rv = CKR_OK;

    buffer_put(&bytes, body->clear.data, body->clear.size);
    buffer_put(&bytes, body->sealed.data, body->sealed.size);
    if (bytes.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to mend an object");
    for (size_t bit = 0; goes_on(rv, object) && bit < CHAR_BIT * bytes.size; bit++) {
        uint8_t mask = (uint8_t)(1U << bit % CHAR_BIT);

        guess.clear.data = bytes.data;
        guess.sealed.data = bytes.data + guess.clear.size;
        bytes.data[bit / CHAR_BIT] ^= mask;
        rv = try_body(access, row_best_head(object->heads), guess, false, object);
        bytes.data[bit / CHAR_BIT] ^= mask;
    }
    buffer_clear(&bytes);
    return rv;
}

static CK_RV try_own_body(const struct store_access *access, struct salvage *salvage, struct damaged *object)
{
    const struct head *listed = row_best_head(object->heads), *own = &object->heads[ROW_OBJECTS];
    struct body body;
    CK_RV rv = get_body(access->store, object->id, &body);

    if (rv != CKR_OK || body.checksum.failed)
        return rv;
    rv = try_heads(access, exists(own) ? own : listed, listed, &body, object);
    if (rv == CKR_OK && object->fate != FATE_WHOLE && object->fate != FATE_NO_EPOCH &&
        memcmp(own, &object->heads[ROW_CATALOG], sizeof *own) == 0 &&
        body.clear.size + body.sealed.size <= BIT_SEARCH_MAX_SIZE &&
        salvage->bit_searches++ < BIT_SEARCHES_MAX)
        rv = try_bits(access, &body, object);
    object->own_body_opens = object->fate == FATE_WHOLE;
    return rv;
}

/* ---- Rows under the wrong id */

static bool same_tags(const struct head *one, const struct head *other)
{
    return memcmp(one->tags, other->tags, sizeof one->tags) == 0;
}

/* Gives the body in source's row to the damaged object that it was sealed for, if there is one. */
static CK_RV find_owner(const struct store_access *access, struct salvage *salvage, struct damaged *source)
{
    const struct head *own = &source->heads[ROW_OBJECTS];
    bool alone = !exists(&source->heads[ROW_CATALOG]), few = salvage->count <= TRY_ALL_HEADS_MAX;
    struct body body;

    if (!exists(own) || source->own_body_opens || !(alone || few))
        return CKR_OK;
    CK_RV rv = get_body(access->store, source->id, &body);
    for (size_t i = 0; rv == CKR_OK && i < salvage->count; i++) {
        struct damaged *owner = &salvage->objects[i], guess = { 0 };
        const struct head *listed = &owner->heads[ROW_CATALOG];

        if (owner == source || owner->fate == FATE_WHOLE || !exists(listed) ||
            !(few || same_tags(own, listed)))
            continue;
        if ((rv = try_heads(access, own, listed, &body, &guess)) == CKR_OK && guess.fate == FATE_WHOLE) {
            owner->fate = FATE_WHOLE;
            owner->head = guess.head;
            owner->epoch = guess.epoch;
            owner->attrs = guess.attrs;
            if (alone)
                source->fate = FATE_STRAY;
            break;
        }
    }
    return rv;
}

/* Whether its one row is the catalog row that a whole object lacks. */
static bool is_stray_catalog_row(const struct salvage *salvage, const struct damaged *object)
{
    if (exists(&object->heads[ROW_OBJECTS]) || salvage->count > TRY_ALL_HEADS_MAX)
        return false;
    for (const struct damaged *other = salvage->objects; other < salvage->objects + salvage->count; other++)
        if (other->fate == FATE_WHOLE && !exists(&other->heads[ROW_CATALOG]) &&
            same_tags(&other->head, &object->heads[ROW_CATALOG]))
            return true;
    return false;
}

/* ---- Old rows that have been put back */

/* What a later revision may have taken away is not known, so all of it is taken. The key itself is kept. */
static CK_RV restrict_key(struct attrs *attrs)
{
    static const CK_ATTRIBUTE_TYPE rights[] = { CKA_SIGN,           CKA_SIGN_RECOVER, CKA_VERIFY,
                                                CKA_VERIFY_RECOVER, CKA_ENCRYPT,      CKA_DECRYPT,
                                                CKA_WRAP,           CKA_UNWRAP,       CKA_DERIVE,
                                                CKA_TRUSTED,        CKA_EXTRACTABLE };
    CK_RV rv = attrs_set_bool(attrs, CKA_SENSITIVE, true);

    for (size_t i = 0; rv == CKR_OK && i < sizeof rights / sizeof *rights; i++)
        if (attrs_find(attrs, rights[i]))
            rv = attrs_set_bool(attrs, rights[i], false);
    return rv;
}

static CK_RV mark_outdated(struct damaged *object)
{
    CK_OBJECT_CLASS class = attrs_get_ulong(&object->attrs, CKA_CLASS, CKO_DATA);

    if (class != CKO_PRIVATE_KEY && class != CKO_SECRET_KEY) {
        object->fate = object->attrs.count > 0 ? FATE_LOST : FATE_UNOPENED;
        return CKR_OK;
    }
    object->fate = FATE_OUTDATED;
    object->head.revision = object->heads[ROW_CATALOG].revision;
    return restrict_key(&object->attrs);
}

static int compare_ids(const void *id, const void *object)
{
    int64_t wanted = *(const int64_t *)id, found = (int64_t)((const struct damaged *)object)->id;

    return (wanted > found) - (wanted < found);
}

static CK_RV mark_destroyed(struct store *store, struct salvage *salvage)
{
    sqlite3_stmt *row;
    CK_RV rv;

    for (rv = sql_query(&store->sql, "SELECT object FROM removals", SQL_NO_VALUES, &row); row;
         rv = sql_next(&store->sql, &row)) {
        int64_t id = sqlite3_column_int64(row, 0);
        struct damaged *object = bsearch(&id, salvage->objects, salvage->count, sizeof *object, compare_ids);

        if (object && object->fate == FATE_WHOLE && !exists(&object->heads[ROW_CATALOG]))
            object->fate = FATE_DESTROYED;
    }
    return rv;
}

/* A body that is older than the catalog says, or unknown to it, is believed if the ledger agrees with it. */
static CK_RV find_old_rows(const struct store_access *access, struct salvage *salvage)
{
    bool current;
    CK_RV rv = ledger_confirms_objects(access->store, access->token.slot, &current);

    if (rv != CKR_OK || current)
        return rv;
    for (size_t i = 0; rv == CKR_OK && i < salvage->count; i++) {
        struct damaged *object = &salvage->objects[i];
        if (object->fate == FATE_WHOLE && object->head.revision < object->heads[ROW_CATALOG].revision)
            rv = mark_outdated(object);
    }
    return rv == CKR_OK ? mark_destroyed(access->store, salvage) : rv;
}

/* ---- The whole token */

static bool may_be_another_tokens(const struct store_access *access, const struct head heads[ROW_TABLES])
{
    return exists(&heads[ROW_OBJECTS]) && exists(&heads[ROW_CATALOG]) &&
           (heads[ROW_OBJECTS].slot != access->token.slot || heads[ROW_CATALOG].slot != access->token.slot);
}

static CK_RV decide_fates(const struct store_access *access, struct salvage *salvage)
{
    struct damaged *const first = salvage->objects, *const end = first + salvage->count;
    CK_RV rv = CKR_OK;

    for (struct damaged *object = first; rv == CKR_OK && object < end; object++)
        rv = try_own_body(access, salvage, object);
    for (struct damaged *object = first; rv == CKR_OK && object < end; object++)
        rv = find_owner(access, salvage, object);
    for (struct damaged *object = first; rv == CKR_OK && object < end; object++) {
        if (object->fate != FATE_WHOLE && may_be_another_tokens(access, object->heads))
            object->fate = FATE_FOREIGN;
        else if (object->fate == FATE_LOST && is_stray_catalog_row(salvage, object))
            object->fate = FATE_STRAY;
    }
    return rv == CKR_OK ? find_old_rows(access, salvage) : rv;
}

static CK_RV add_damaged(struct store *store, struct salvage *salvage, uint64_t id)
{
    if ((salvage->count & (salvage->count - 1)) == 0) {
        struct damaged *grown = realloc(salvage->objects, (2 * salvage->count + 1) * sizeof *grown);
        if (!grown)
            return fail(CKR_HOST_MEMORY, "no memory to list %zu damaged objects", salvage->count + 1);
        salvage->objects = grown;
    }
    struct damaged *object = &salvage->objects[salvage->count];
    *object = (struct damaged){ .id = id, .fault = store->fault };
    CK_RV rv = row_get_heads(store, id, object->heads);
    salvage->count += rv == CKR_OK;
    return rv;
}

static CK_RV read_object(const struct store_access *access, const struct salvage_visitor *visitor,
                         struct salvage *salvage, uint64_t id)
{
    struct attrs attrs = { 0 };
    struct head head;
    CK_RV rv = envelope_get(access, id, &head, &attrs);

    if (rv == CKR_OK || rv == CKR_USER_NOT_LOGGED_IN)
        rv = visitor->visit(visitor->context, &head, rv == CKR_OK ? &attrs : NULL);
    else if (rv == CKR_OBJECT_HANDLE_INVALID) /* only an index lists it, which the file's check reports */
        rv = CKR_OK;
    else if (transaction_found_damage(access->store, rv))
        rv = add_damaged(access->store, salvage, id);
    attrs_clear(&attrs);
    return rv;
}

static CK_RV excuse(const struct salvage_visitor *visitor, uint64_t id, CK_RV rv)
{
    return rv == CKR_DEVICE_ERROR && visitor->unreadable ? visitor->unreadable(visitor->context, id) : rv;
}

CK_RV salvage_token(const struct store_access *access, const struct salvage_visitor *visitor,
                    struct salvage *salvage)
{
    struct buffer ids = { 0 };
    sqlite3_stmt *row;
    CK_RV rv;

    /* The ids are gathered first, so that a page which cannot be read ends only the list. */
    for (rv = row_list(access->store, access->token.slot, &row); row;
         rv = sql_next(&access->store->sql, &row))
        buffer_put_u64(&ids, (uint64_t)sqlite3_column_int64(row, 0));
    rv = ids.failed ? fail(CKR_HOST_MEMORY, "no memory to list the objects") : excuse(visitor, 0, rv);
    for (struct reader next = { .data = ids.data, .size = ids.size }; rv == CKR_OK && next.size > 0;) {
        uint64_t id = reader_get_u64(&next);
        rv = excuse(visitor, id, read_object(access, visitor, salvage, id));
    }
    buffer_clear(&ids);
    return rv == CKR_OK && salvage->count > 0 ? excuse(visitor, 0, decide_fates(access, salvage)) : rv;
}

void salvage_clear(struct salvage *salvage)
{
    for (size_t i = 0; i < salvage->count; i++)
        attrs_clear(&salvage->objects[i].attrs);
    free(salvage->objects);
    *salvage = (struct salvage){ 0 };
}
