/*
 * One application in the sense of PKCS#11: its sessions, logins and handles. token/ has no other state.
 *
 * Sessions, objects and prepared keys are reached through lock-free handle tables, so signing takes only
 * its own session's lock. Where locks nest, the order is:
 *
 *   session.lock, object.loading, slot.lock, object.lock, async_list.lock, async_step.lock
 *
 * Only a session's lock and its pending steps' are ever held across a private-key operation, only the former
 * across the stretching of a PIN, none across key generation, and only the first two across a call to the
 * store.
 */
#ifndef TOKEN_APPLICATION_H
#define TOKEN_APPLICATION_H

#include "common/cryptoki.h"
#include "store/token.h"
#include "token/limits.h"
#include "token/operation/async.h"

struct backend;
struct supervisor;

enum permission {
    PERMIT_NOTHING,
    PERMIT_USE, /* to use the token's keys and read its objects, but to change nothing and take no key out */
    PERMIT_ALL,
};

/* What the daemon sets for each of its clients. */
struct application_limits {
    size_t sessions; /* open at once */
    /*
     * What it may do to the token with this padded label, or with a null one, to any. After a change, call
     * store_invalidate. Without this function it may do all, also to the blank token.
     */
    enum permission (*permission)(void *context, const uint8_t *label);
    const struct supervisor *supervisor;
    void *context;
};

struct application {
    struct backend *backend;
    struct application_limits limits;
    struct handles *sessions;
    struct handles *objects;
    struct handles *keys;
    _Atomic uint64_t revocations; /* grows after a key has lost its handle or a use */
    /* The first grows after operations may have lapsed that hold an expanded key. See session_wipe_lapsed. */
    _Atomic uint64_t wipes_due, wipes_begun;
    struct async_list async_steps;
    _Atomic CK_OBJECT_HANDLE last_loaded[LIMIT_IDLE_OBJECTS]; /* a ring */
    _Atomic size_t loads;
    _Atomic uint64_t former_pins; /* how many of its wrong PINs were ones that had been replaced */
    _Atomic(struct slot *) slots[STORE_MAX_TOKENS]; /* each is made on first use, and then stays */
};

/* limits is NULL for the one application of a process. */
MUST_CHECK CK_RV application_new(struct backend *backend, const struct application_limits *limits,
                                 struct application **application);

/* Does what its next calls would: notices keys and logins that others have ended, and wipes them. */
void application_refresh(struct application *application);

/* Closes its sessions and wipes its keys. No call on it may be in progress. */
void application_free(struct application *application);

#endif
