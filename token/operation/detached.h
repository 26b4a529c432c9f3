/*
 * The last step of a private RSA operation, taken out of its session so that no thread has to wait for it.
 *
 * It stands for a blocking call that is still in progress: the session's operation is over, the key stays
 * pinned, and the call's output is written in detached_finish. The daemon uses it, in any kind of session.
 */
#ifndef TOKEN_OPERATION_DETACHED_H
#define TOKEN_OPERATION_DETACHED_H

#include "queue/queue.h"
#include "token/operation/operation.h"

struct application;

/* Start from { 0 }. It can be used again after detached_finish. */
struct detached_step {
    bool takes_any_room; /* its owner's: the operation need not survive CKR_BUFFER_TOO_SMALL */
    struct queue_job job;
    struct slot *slot;
    const struct key *key; /* pinned */
    uint64_t revocations;  /* the application's, when the grant was last found to hold */
    struct operation operation;
    struct scheme_call call;
    struct buffer blocks; /* the queue's request, and then its result */
};

/*
 * The family of a key on which an operation can begin without waiting for the store or the session. Otherwise
 * NULL. With no key, that of the session's message-based signing.
 */
const struct key_family *detached_find_ready(struct application *application, CK_SESSION_HANDLE session,
                                             CK_OBJECT_HANDLE key);

bool detached_can_take(const struct detached_step *step, const struct scheme_call *call);

/* Gives CKR_PENDING, which calls for detached_finish, or else an error. */
MUST_CHECK CK_RV detached_begin(struct detached_step *step, struct session *session,
                                const struct scheme_call *call);

/* Gives step->job to the queue and returns CKR_PENDING, unless the key may no longer be used. */
MUST_CHECK CK_RV detached_submit(struct detached_step *step, queue_callback *done);

/*
 * Takes the job's outcome, or an error if it was never submitted, and returns the call's. There is no result
 * if the key has been given up meanwhile.
 */
MUST_CHECK CK_RV detached_finish(struct detached_step *step, CK_RV rv);

void detached_clear(struct detached_step *step);

#endif
