#include "store/object.h"

#include "store/records/envelope.h"
#include "store/records/record.h"
#include "store/records/token_key.h"
#include "store/removals.h"

#include <string.h>

CK_RV store_object_next_id(struct store *store, uint64_t *id)
{
    struct counters counters = { 0 };
    CK_RV rv = transaction_begin(store, TRANSACTION_READ);

    if (rv == CKR_OK)
        rv = transaction_end(store, record_get_counters(store, &counters));
    *id = rv == CKR_OK ? counters.last_object + 1 : 0;
    return rv;
}

static CK_RV create_all(const struct store_access *access, uint64_t first_unseen,
                        const struct attrs *const *lists, size_t count, uint64_t *ids)
{
    struct counters counters;
    CK_RV rv = record_get_counters(access->store, &counters);

    uint64_t id = counters.last_object;
    for (size_t i = 0; rv == CKR_OK && first_unseen > 0 && first_unseen <= id && i < count; i++)
        rv = record_check_names(access, first_unseen, lists[i]);
    if (rv == CKR_OK)
        rv = record_take_ids(access->store, &counters, count);
    for (size_t i = 0; rv == CKR_OK && i < count; i++) {
        ids[i] = ++id;
        rv = envelope_put(access, ids[i], STORE_FIRST_REVISION, lists[i]);
    }
    return rv == CKR_OK ? record_put_counters(access->store, &counters) : rv;
}

CK_RV store_object_create(const struct store_access *access, uint64_t first_unseen,
                          const struct attrs *const *lists, size_t count, uint64_t *ids)
{
    CK_RV rv = record_begin_access(access, TRANSACTION_WRITE);

    if (rv == CKR_OK)
        rv = transaction_end(access->store, create_all(access, first_unseen, lists, count, ids));
    if (rv != CKR_OK && count)
        memset(ids, 0, count * sizeof *ids);
    return rv;
}

CK_RV store_object_read(const struct store_access *access, uint64_t id, struct store_object *object)
{
    struct attrs attrs = { 0 };
    struct store_access opener = *access;
    struct head head;
    struct body body;
    CK_RV rv = record_begin_access(access, TRANSACTION_READ);

    *object = (struct store_object){ 0 };
    if (rv != CKR_OK)
        return rv;
    if ((rv = row_get_head(access->store, access->token.slot, id, &head)) == CKR_OK &&
        (rv = row_get_body(access->store, id, &body)) == CKR_OK) {
        /* A stale login sees as much of a later object as anyone does. */
        if (head.sealing == SEALING_SECRETS && access->key && access->key->stale &&
            !keyring_sealing_key(access->key, envelope_epoch(&body)))
            opener.key = NULL;
        rv = envelope_open(&opener, &head, &body, &attrs);
    }
    if ((rv = transaction_end(access->store, rv)) != CKR_OK) {
        attrs_clear(&attrs);
        return rv;
    }
    object->id = id;
    object->revision = (uint64_t)head.revision;
    object->withheld = head.sealing == SEALING_SECRETS && !opener.key;
    object->attrs = attrs;
    return CKR_OK;
}

CK_RV store_object_revision(const struct store_access *access, uint64_t id, uint64_t *revision)
{
    struct head head = { 0 };
    CK_RV rv = record_begin_access(access, TRANSACTION_READ);

    if (rv == CKR_OK)
        rv = transaction_end(access->store, row_get_head(access->store, access->token.slot, id, &head));
    *revision = rv == CKR_OK ? (uint64_t)head.revision : 0;
    return rv;
}

static CK_RV update(const struct store_access *access, uint64_t id, uint64_t revision,
                    const struct attrs *attrs)
{
    struct head head;
    CK_RV rv = row_get_head(access->store, access->token.slot, id, &head);

    if (rv != CKR_OK)
        return rv;
    if ((uint64_t)head.revision != revision)
        return STORE_STALE;
    uint64_t epoch = access->key ? keyring_newest_epoch(access->key) : KEYRING_FIRST_EPOCH;
    if (head.sealing != SEALING_NONE) {
        struct body body;
        if ((rv = token_key_require(access->key, &access->token)) != CKR_OK ||
            (rv = row_get_body(access->store, id, &body)) != CKR_OK)
            return rv;
        /* Older logins keep a key that is renamed. Only a data object's value can change. */
        if (attrs_get_ulong(attrs, CKA_CLASS, CKO_DATA) != CKO_DATA)
            epoch = envelope_epoch(&body);
    }
    rv = row_delete(access->store, access->token.slot, id);
    return rv == CKR_OK ? envelope_put_in(access, epoch, id, revision + 1, attrs) : rv;
}

CK_RV store_object_update(const struct store_access *access, uint64_t id, uint64_t revision,
                          const struct attrs *attrs)
{
    CK_RV rv = record_begin_access(access, TRANSACTION_WRITE);

    return rv == CKR_OK ? transaction_end(access->store, update(access, id, revision, attrs)) : rv;
}

CK_RV store_object_delete(const struct store_access *access, uint64_t id)
{
    struct store *store = access->store;
    struct head head;
    CK_RV rv = record_begin_access(access, TRANSACTION_WRITE);

    if (rv != CKR_OK)
        return rv;
    rv = row_get_head(store, access->token.slot, id, &head);
    /* A damaged object may have been private. One whose body lies in another slot may be another token's. */
    bool damaged = transaction_found_damage(store, rv);
    if ((damaged && (head.slot == access->token.slot || head.slot == ROW_NO_SLOT)) ||
        (rv == CKR_OK && head.sealing == SEALING_WHOLE))
        rv = token_key_require(access->key, &access->token);
    if (rv == CKR_OK && (rv = removals_note(store, id)) == CKR_OK)
        rv = row_delete(store, access->token.slot, id);
    return transaction_end(store, rv);
}
