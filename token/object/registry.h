/* How objects get their handles and lose them. */
#ifndef TOKEN_OBJECT_REGISTRY_H
#define TOKEN_OBJECT_REGISTRY_H

#include "token/object/object.h"

enum { REGISTRY_MAX_DRAFTS = 256 };

/* An object that is being created. */
struct draft {
    const struct object_kind *kind;
    struct attrs attrs;
    CK_ULONG key; /* a prepared key to share, or 0 */
};

/* Whether the session may add, change or destroy a token object of this kind. */
MUST_CHECK CK_RV registry_may_write(struct session *session, const struct object_kind *kind);

/* Whether the session may make this object. Called early, it spares a costly step that would be in vain. */
MUST_CHECK CK_RV registry_may_add(struct session *session, const struct draft *draft);

/* Adds all the drafts or none; those for the token in one transaction.
 * The caller still clears their attrs. */
MUST_CHECK CK_RV registry_add(struct session *session, struct draft *drafts, size_t count,
                              CK_OBJECT_HANDLE *handles);

/* Gives a handle to an object that is in no store and belongs to no session. */
MUST_CHECK CK_RV registry_add_profile_inlock(struct slot *slot, struct draft *draft);

/* The handle of a token object, or 0 if it has none yet. */
CK_OBJECT_HANDLE registry_find(struct slot *slot, uint64_t id);

/* Gives a token object a handle if it has none. CKR_USER_NOT_LOGGED_IN if it is private and not visible. */
MUST_CHECK CK_RV registry_adopt(struct slot *slot, const struct view *view, uint64_t id,
                                const struct attrs *attrs, CK_OBJECT_HANDLE *handle);

/* Takes away a pinned object's handle and wipes it from memory. False if that had already been done. */
bool registry_forget(struct object *object);

/* Forgets the sealed objects that other processes have destroyed. If it fails, each goes at its next use. */
void registry_forget_removed(struct slot *slot, const struct store_token_id *token);

void registry_forget_owned(struct session *session);
void registry_forget_all_inlock(struct slot *slot);

/* For a login or logout: forgets the private objects, and unloads the other token objects with secrets. */
void registry_drop_secrets_inlock(struct slot *slot);

#endif
