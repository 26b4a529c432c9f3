/* Sessions. Opening and closing one takes no lock unless it is the first or the last, or owns objects. */
#ifndef TOKEN_SESSION_H
#define TOKEN_SESSION_H

#include "token/operation/operation.h"
#include "token/slot.h"

/*
 * The places of a session's operations. The first are named by their functions. A message-based process has
 * two: the message in hand, and the model of which each message starts as a copy.
 */
enum { PLACE_SIGN_MESSAGE = FUNCTIONS, PLACE_SIGN_MODEL, PLACE_VERIFY_MESSAGE, PLACE_VERIFY_MODEL, PLACES };

struct session {
    struct slot *slot;
    CK_SESSION_HANDLE handle;
    bool read_only;
    bool asynchronous;
    uint64_t first_unseen; /* for store_object_create */
    atomic_bool closed;
    atomic_bool made_objects;
    _Atomic uint64_t wipes_done; /* the application's wipes_due when its operations were last looked at */
    struct object_list objects;  /* guarded by the slot's lock */

    pthread_mutex_t lock;                 /* guards the rest; contended only if threads share the session */
    struct operation *operations[PLACES]; /* each is made on first use, and kept for the next */
    struct async_step *spare_step;        /* likewise */
    struct search *search;
};

MUST_CHECK CK_RV session_open(struct application *application, CK_SLOT_ID id, CK_FLAGS flags,
                              CK_SESSION_HANDLE *handle);

/* Calls in progress on the session end normally; its memory goes with the last of them. */
MUST_CHECK CK_RV session_close(struct session *session);
MUST_CHECK CK_RV session_close_all(struct application *application, CK_SLOT_ID id);

/*
 * Wipes the expanded keys of the application's operations that have lapsed. It waits for no session: one that
 * is busy does this itself, in session_wipe_if_due. The caller holds no lock.
 */
void session_wipe_lapsed(struct slot *slot);

/* The same if any may have lapsed, for the end of every call. session is the call's, or NULL. */
void session_wipe_if_due(struct application *application, struct session *session);

/* NULL for a handle that is not open. Every other function that takes a session needs it pinned. */
struct session *session_pin(struct application *application, CK_SESSION_HANDLE handle);
void session_unpin(struct session *session);

/* For the handle table. */
void session_destroy(void *item);

MUST_CHECK CK_RV session_get_info(struct session *session, CK_SESSION_INFO *info);

/* Ends the operations that flags names, such as CKF_SIGN and CKF_FIND_OBJECTS. */
void session_cancel(struct session *session, CK_FLAGS flags);

/* CKR_SESSION_CLOSED if another thread has closed it. */
MUST_CHECK CK_RV session_check_open(struct session *session);
MUST_CHECK CK_RV session_check_writable(const struct session *session);

#endif
