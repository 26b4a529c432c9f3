/*
 * What the client remembers in order to outlive its daemon. The order of the locks is:
 *
 *   operations.lock or search.lock, remote.rebuilding, session.binding, remote.copying, remote.lock,
 *   the objects' lock
 *
 * A call that goes well takes only its own session's locks.
 */
#ifndef REMOTE_CLIENT_STATE_H
#define REMOTE_CLIENT_STATE_H

#include "remote/client/link.h"
#include "remote/client/objects.h"
#include "remote/client/operations.h"
#include "remote/client/replay.h"
#include "remote/client/servers.h"
#include "remote/wire/resumption.h"
#include "store/token.h"

/* A link, which is closed when the remote, its sessions and the calls without one have all let go of it. */
struct shared_link {
    struct link *link;
    uint32_t generation;
    atomic_size_t references;
};

struct remote_token {
    CK_SLOT_ID slot;
    _Atomic uint64_t logouts; /* grows both before and after each call that may end the login */

    /* The remote's lock guards the rest. */
    size_t sessions; /* never more than the daemon has */
    uint8_t identity[WIRE_IDENTITY_SIZE];
    uint32_t seen_in;         /* the last generation whose daemon had that token in the slot */
    struct buffer credential; /* with the resumption secret; empty unless the user is logged in */
    uint32_t logged_in;       /* the last generation whose daemon has had that login */
};

struct known_handle {
    CK_OBJECT_HANDLE ours;
    uint64_t theirs;
};

struct remote_session {
    struct remote *remote;
    struct remote_token *token;
    CK_SESSION_HANDLE ours;
    CK_FLAGS flags;
    atomic_bool closed;
    _Atomic uint32_t pin_tried_in; /* a generation */

    pthread_rwlock_t binding; /* read across each call. Guards the next four, as does remote.rebuilding */
    struct shared_link *link; /* NULL if the present daemon has refused the session */
    uint64_t theirs;
    CK_RV refusal;
    bool reopened;

    struct operations operations; /* its lock also guards the next two */
    struct known_handle last_key;
    struct saved_inits inits;
    struct saved_search search;
};

struct remote {
    struct config config;
    struct servers *servers;
    struct handles *sessions;
    struct objects *objects;
    _Atomic(struct remote_token *)
        tokens[STORE_MAX_TOKENS]; /* each is made by its first session, and stays */
    struct approvals approvals;

    pthread_mutex_t copying;    /* held while a copy of a key is made again, so that it is made once */
    pthread_mutex_t rebuilding; /* held while sessions are opened again */
    _Atomic uint32_t rebuilt;   /* the last generation for which that was done */

    pthread_mutex_t lock; /* guards the rest */
    struct shared_link *link;
    bool connecting; /* by one thread, for all */
    pthread_cond_t connected;
    struct wire_welcome failure; /* of the last try */
};

#endif
