/*
 * A token's objects. One whose CKA_PRIVATE is true is sealed whole. Of any other, the attributes marked
 * secret are sealed, and the rest are readable without the key and authenticated when read with it.
 *
 * Besides the codes in store/store.h, these calls return:
 *   CKR_DEVICE_REMOVED         the token is gone or has been initialised again
 *   CKR_OBJECT_HANDLE_INVALID  the token has no such object (logged at debug level only)
 *   CKR_USER_NOT_LOGGED_IN     there is no key, and the call reads or deletes a private object, or writes
 *                              anything that is sealed; or the login is stale (store/token.h), and the call
 *                              reads a later private object, or writes
 */
#ifndef STORE_OBJECT_H
#define STORE_OBJECT_H

#include "store/attrs.h"
#include "store/token.h"

/* Ids count from 1 to this, are unique across the store's tokens, and are never used again. */
#define STORE_MAX_OBJECT_ID ((UINT64_C(1) << 40) - 1)

enum {
    STORE_MAX_OBJECT_SIZE = ATTRS_MAX_VALUE_SIZE + (1 << 20), /* encoded; past it, CKR_DEVICE_MEMORY */
    STORE_FIRST_REVISION = 1,
};

/* store_object_update's answer when the object has changed since it was read: read it again and retry. */
#define STORE_STALE (CKR_VENDOR_DEFINED | 0x5354UL)

/* Who is asking. The key unlocks private objects for either role; hiding them from the SO is policy. */
struct store_access {
    struct store *store;
    struct store_token_id token;
    struct store_key *key; /* NULL before login */
};

struct store_object {
    uint64_t id;
    uint64_t revision;
    bool withheld;      /* it has secrets and was read without their key: read it again after login */
    struct attrs attrs; /* the caller's, to attrs_clear */
};

/* Every object that is made from now on has this id or a higher one. */
MUST_CHECK CK_RV store_object_next_id(struct store *store, uint64_t *id);

/*
 * Stores all of lists[0..count), each at STORE_FIRST_REVISION, or none. Gives STORE_STALE if an object whose
 * id is first_unseen or higher may have the CKA_LABEL or CKA_ID of a new one. With first_unseen 0, that is
 * not checked.
 */
MUST_CHECK CK_RV store_object_create(const struct store_access *access, uint64_t first_unseen,
                                     const struct attrs *const *lists, size_t count, uint64_t *ids);

/* A damaged object, or one whose row has been lost, gives CKR_DEVICE_ERROR. */
MUST_CHECK CK_RV store_object_read(const struct store_access *access, uint64_t id,
                                   struct store_object *object);

/* Revalidates a cached copy, and its token, without unsealing anything or needing the key. */
MUST_CHECK CK_RV store_object_revision(const struct store_access *access, uint64_t id, uint64_t *revision);

/* Replaces all attributes if the object is still at `revision`, which then grows by one. */
MUST_CHECK CK_RV store_object_update(const struct store_access *access, uint64_t id, uint64_t revision,
                                     const struct attrs *attrs);

/* Also deletes a damaged object, given the key. */
MUST_CHECK CK_RV store_object_delete(const struct store_access *access, uint64_t id);

/*
 * Lists, in rising order, the ids of the objects that may match a search template's CKA_CLASS, CKA_ID,
 * CKA_LABEL, CKA_SUBJECT, or CKA_ISSUER with CKA_SERIAL_NUMBER; other attributes are ignored, and an empty
 * template lists all. Private objects need the key. The template's pointers must be valid. The caller frees
 * *ids.
 *
 * No match is left out, and with none of those attributes the list is exact; otherwise compare each
 * candidate. Damaged objects are listed too: when reading one fails with anything but
 * CKR_OBJECT_HANDLE_INVALID (deleted meanwhile), report the error or its handle, never just skip it.
 */
MUST_CHECK CK_RV store_object_find(const struct store_access *access, const CK_ATTRIBUTE *search,
                                   size_t count, uint64_t **ids, size_t *found);

#endif
