/*
 * A key made ready for use. Objects own it, and copies of an object share it. An operation keeps only its
 * handle and pins it for each step, so the key is wiped as soon as its last owner and its last step are gone.
 */
#ifndef TOKEN_OBJECT_KEY_H
#define TOKEN_OBJECT_KEY_H

#include "store/attrs.h"
#include "token/application.h"

#include <stdatomic.h>

struct object_kind;

/* What all the keys of one CKA_KEY_TYPE have in common. */
struct key_family {
    CK_KEY_TYPE type;
    CK_ULONG min_size, max_size;          /* as C_GetMechanismInfo gives them */
    bool (*is_offered)(CK_KEY_TYPE type); /* NULL if every libcrypto has it */
    CK_RV (*prepare)(struct backend *backend, const struct attrs *attrs, void **material);
    void (*release)(void *material);
};

struct key {
    const struct key_family *family;
    void *material;
    struct usage *usage; /* NULL without a supervisor */
    CK_ULONG handle;
    atomic_size_t owners;
};

/* The caller becomes the first owner. */
MUST_CHECK CK_RV key_new(struct application *application, const struct store_token *token,
                         const struct object_kind *kind, const struct attrs *attrs, CK_ULONG *handle);

/* Tells the supervisor that the key's label or id may have changed. 0 is ignored. */
void key_rename(struct application *application, CK_ULONG handle, const struct object_kind *kind,
                const struct attrs *attrs);

/* Adds an owner, unless the key has lost its last one. Returns the handle, or else 0. */
CK_ULONG key_share(struct application *application, CK_ULONG handle);

/* Takes an owner away. 0 is ignored. */
void key_disown(struct application *application, CK_ULONG handle);

/* For the handle table. */
void key_destroy(void *item);

#endif
