/*
 * An operation's permission to use a key. It keeps nothing alive. It lapses when the key's object is gone or
 * no longer allows the use, and with the login if it needs one, whichever process brought that about.
 */
#ifndef TOKEN_OPERATION_GRANT_H
#define TOKEN_OPERATION_GRANT_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stdint.h>

struct handles;
struct slot;
struct lapse;

/* All zero for an operation that has no key. The threads of a batch share one. */
struct grant {
    CK_OBJECT_HANDLE object;
    CK_ULONG key; /* in application.keys */
    CK_FLAGS use; /* such as CKF_SIGN */
    uint64_t login;
    /* The store's generation plus the application's revocations, when it was last found to hold. */
    _Atomic uint64_t checked;
    const struct lapse *lapse;  /* set once it has ended for good */
    struct handles *counted_in; /* the objects, from grant_keep until grant_drop */
    bool is_expanded;           /* the operation's state is as good as the key */
    bool needs_login;
    bool pin_for_each_use;
    bool needs_pin; /* until a login as CKU_CONTEXT_SPECIFIC */
};

/* Comes before the key is looked at, so that no later change is missed. object_grant fills in the rest. */
void grant_start(struct slot *slot, struct grant *grant, uint64_t generation);

/*
 * For an operation that outlasts its call. Only a secret key that has such operations is worth a search of
 * all sessions for state to wipe, when it is revoked.
 */
void grant_keep(struct slot *slot, struct grant *grant);
void grant_drop(struct grant *grant);

/*
 * CKR_OK until the grant lapses. While nothing has changed this takes no lock. Otherwise it may read the
 * store and release keys, so the caller may hold no lock but a session's.
 */
MUST_CHECK CK_RV grant_check(struct slot *slot, struct grant *grant);

/* The same, but sure to see only the changes to the store up to this generation. It reads no clock. */
MUST_CHECK CK_RV grant_check_at(struct slot *slot, struct grant *grant, uint64_t generation);

/*
 * The same, but only from what the application knows already, so it never waits. It keeps the application's
 * count of revocations in seen, which starts as UINT64_MAX.
 */
MUST_CHECK CK_RV grant_check_known(struct slot *slot, const struct grant *grant, uint64_t *seen);

/* The error for a grant whose prepared key has been released. Takes no lock. */
MUST_CHECK CK_RV grant_lost_key(struct slot *slot, const struct grant *grant);

/* If it is already known to have lapsed, makes that final and returns true. Takes no lock. */
bool grant_end_if_lapsed(struct slot *slot, struct grant *grant);

#endif
