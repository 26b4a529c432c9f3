/*
 * What the client knows of a session: where pending results go, and the Init that it may send ahead.
 *
 * An application that repeats an Init would pay two round trips for each operation. So the step that ends one
 * operation takes the same Init along, and the daemon really begins the next. If the application asks for
 * just that within WIRE_LEASE, it is done already. Any other use of the session's operations cancels it
 * first. No answer changes: the daemon acknowledges a change to a key only when the leases from before it are
 * over.
 */
#ifndef REMOTE_CLIENT_SESSION_H
#define REMOTE_CLIENT_SESSION_H

#include "remote/client/request.h"

#include <pthread.h>
#include <stdatomic.h>

enum { REMOTE_DEFERRABLE = 6 }; /* the entry points that can answer CKR_PENDING */

struct remote_session {
    CK_SESSION_HANDLE ours;
    _Atomic CK_SESSION_HANDLE theirs; /* 0 while it is being opened */
    CK_SLOT_ID slot;
    _Atomic uint64_t serial; /* in the order of opening */

    pthread_mutex_t lock;    /* guards the rest, and is held across the calls that touch operations */
    struct buffer last_init; /* as it travelled; empty unless it can be repeated */
    CK_FLAGS operation;      /* that it began */
    bool repeated;           /* it was the same as the one before */
    bool ahead;              /* the daemon has run it once more than the application has */
    uint64_t lease_end, revocations;
    struct deferred {
        const char *name;
        void *output;
        CK_ULONG room;
    } deferred[REMOTE_DEFERRABLE];
};

/* For the handle table. */
void remote_session_destroy(void *item);

/* Makes a call with WIRE_TOUCHES. revocations counts the application's finished calls with WIRE_REVOKES. */
MUST_CHECK CK_RV remote_session_call(struct remote_session *session, struct pool *pool,
                                     struct wire_call *call, uint64_t revocations);

#endif
