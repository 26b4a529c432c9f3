/*
 * An object that has a handle. A session object holds its attributes. A token object is a cache: it is loaded
 * on first use, and checked against the store whenever that has changed. It may be unloaded at any time
 * unless it has a prepared key.
 */
#ifndef TOKEN_OBJECT_OBJECT_H
#define TOKEN_OBJECT_OBJECT_H

#include "token/object/rules.h"
#include "token/session.h"

/* A policy holds the CKF_ flags of the functions that a key allows, and these two. */
enum { POLICY_ALWAYS_AUTHENTICATE = 1, POLICY_SOME_MECHANISMS = 2 };

enum { OBJECT_UNIQUE_ID_SIZE = 32 };

struct object {
    struct slot *slot;
    CK_OBJECT_HANDLE handle;
    uint64_t id; /* in the store; 0 for a session object */
    bool is_private;
    uint8_t unique_id[OBJECT_UNIQUE_ID_SIZE]; /* its CKA_UNIQUE_ID, known even while it is not loaded */

    /* Written under one of the two locks below, and read without by the signing path. */
    _Atomic(const struct object_kind *) kind; /* NULL until first loaded */
    _Atomic uint64_t revision;                /* 0 while not loaded */
    _Atomic uint64_t checked;                 /* the store's generation at which revision was current */
    _Atomic CK_FLAGS policy;                  /* a summary of the attributes that govern use */
    _Atomic CK_ULONG key;                     /* the prepared key, or 0 */
    atomic_bool gone;                         /* it has lost its handle */
    atomic_bool masked; /* loaded for a use-only application, to which no token's key is extractable */

    atomic_int kept_grants; /* see grant_keep */

    pthread_mutex_t loading; /* lets one thread load or prepare for all */
    pthread_rwlock_t lock;   /* guards the next two */
    struct attrs attrs;
    bool withheld; /* loaded without its secrets */

    LIST_ENTRY(object) in_slot; /* these three are guarded by the slot's lock */
    LIST_ENTRY(object) in_session;
    struct object *next_in_index;
};

/* NULL if memory runs out. */
struct object *object_new(struct slot *slot, bool is_private);

/* For the handle table. */
void object_destroy(void *item);

void object_unpin(struct object *object);

/* Pins an object, brings it up to date and locks it for reading. On success, pair with object_close. */
MUST_CHECK CK_RV object_open(struct session *session, CK_OBJECT_HANDLE handle, struct object **object);
void object_close(struct object *object);

/* Moves attrs into the object, and the former ones out. Needs the write lock, or an object not yet shared. */
void object_install_inlock(struct object *object, const struct object_kind *kind, struct attrs *attrs,
                           uint64_t revision);

/* Wipes the attributes and gives up the prepared key. */
void object_unload(struct object *object);

/* After a key has lost its handle or a use: has the operations that were begun check their grants again. */
void object_announce_revocation(const struct object *object);

/* The handle of a pinned key object's prepared key, which is made on first use. */
MUST_CHECK CK_RV object_prepare_key(struct object *object, CK_ULONG *key);

/* Checks that a key may do this with this mechanism. The usual case takes no lock. */
MUST_CHECK CK_RV object_grant(struct session *session, CK_OBJECT_HANDLE handle, enum function function,
                              const struct mechanism *mechanism, struct grant *grant);

/* Brings a key up to date with the store. One that is gone is no error. */
MUST_CHECK CK_RV object_refresh_key(struct slot *slot, CK_OBJECT_HANDLE handle);

/* A key's policy as last seen, and false if it is gone. Takes no lock. */
bool object_get_policy(struct slot *slot, CK_OBJECT_HANDLE handle, CK_FLAGS *policy);

#endif
