/* A slot as one application sees it: the token in it, who is logged in, and how many sessions are open. */
#ifndef TOKEN_SLOT_H
#define TOKEN_SLOT_H

#include "store/check/check.h"
#include "store/object.h"
#include "token/application.h"
#include "token/object/index.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum role { ROLE_PUBLIC, ROLE_USER, ROLE_SO, ROLES };

LIST_HEAD(object_list, object);

struct slot {
    /* Read on the signing path and rarely written, under the lock. */
    struct application *application;
    struct store *store;
    CK_SLOT_ID id;
    _Atomic uint64_t login;    /* a count of logins and logouts, times ROLES, plus the role; never 0 */
    _Atomic uint64_t checked;  /* the store's generation at which `token` was read */
    _Atomic uint64_t removals; /* how far the store's list of them has been followed */
    atomic_bool use_only;      /* the application has PERMIT_USE */
    atomic_bool logs_each;     /* see token/supervisor.h */

    alignas(64) atomic_long sessions; /* reaches and leaves 0 only under the lock */
    atomic_long read_only_sessions;   /* -1 while the SO is logged in, which bars them */

    pthread_mutex_t lock; /* guards the rest */
    bool blank;
    struct store_token token;
    struct store_key *key; /* NULL unless someone is logged in */
    struct object_list session_objects;
    struct object_list profiles;      /* among the session objects, once they have been searched for */
    struct object_list token_objects; /* those that have a handle */
    struct index objects_by_id;       /* the same */
};

/* The slot at one moment, for work that goes on without its lock. */
struct view {
    struct store_access access;
    struct store_key *key;
    uint64_t login;
    bool blank;
};

static inline enum role role_of(uint64_t login)
{
    return (enum role)(login % ROLES);
}

/* The number of slots: one for each token, and one that is blank. */
MUST_CHECK CK_RV slot_count(struct application *application, size_t *count);

/* Whether the application's limits let it use the slot. If not, the slot is invalid for it. */
bool slot_is_allowed(struct application *application, CK_SLOT_ID id);

/*
 * A use-only application is refused by slot_get, by session_check_writable and as the SO, and every change to
 * a token needs one of those three. slot_get_to_use is for the calls that are known to change nothing.
 */
MUST_CHECK CK_RV slot_get(struct application *application, CK_SLOT_ID id, struct slot **slot);
MUST_CHECK CK_RV slot_get_to_use(struct application *application, CK_SLOT_ID id, struct slot **slot);

/* CKR_TOKEN_WRITE_PROTECTED if the application was use-only at the slot's last refresh. */
MUST_CHECK CK_RV slot_check_permission(const struct slot *slot);

/* NULL is ignored. */
void slot_free(struct slot *slot);

/*
 * Notices what any process has done. A token that was initialised anew ends the login and all object handles,
 * and a reset of the user's PIN ends the user's login.
 */
MUST_CHECK CK_RV slot_refresh(struct slot *slot);

/* Refreshes the slot and takes a view of it. Pair with view_end, whatever this returns. */
MUST_CHECK CK_RV view_begin(struct slot *slot, struct view *view);
void view_end(struct view *view);

MUST_CHECK CK_RV slot_add_session(struct slot *slot, bool read_only);

/* The last session takes the login with it. */
void slot_remove_session(struct slot *slot, bool read_only);

/* Whether a login in this role could succeed now, so that a hopeless one costs no try of the PIN. */
MUST_CHECK CK_RV slot_may_log_in(struct slot *slot, enum role role);

/* Takes its own reference to the key. */
MUST_CHECK CK_RV slot_log_in_inlock(struct slot *slot, enum role role, struct store_key *key);

/* After the login has got later keys: reads again the objects whose secrets it could not open. */
void slot_renew_login(struct slot *slot);

/* Returns whether anyone was logged in. */
bool slot_log_out(struct slot *slot);

/* Checks the slot's token (store/check/check.h). Opens sealed objects if either role is logged in, as a
 * repair requires. */
MUST_CHECK CK_RV slot_check(struct application *application, CK_SLOT_ID id, struct store_check *check);

#endif
