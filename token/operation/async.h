/*
 * The last step of an RSA operation, left to the queue while an asynchronous session goes on (PKCS#11 3.2).
 *
 * The queue works on memory of ours, and the application's buffer is written only in async_complete. A
 * pending step does not keep its key alive: the key's release ends the steps that use it, whether anyone
 * polls or not.
 */
#ifndef TOKEN_OPERATION_ASYNC_H
#define TOKEN_OPERATION_ASYNC_H

#include "common/cryptoki.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

struct scheme_call;
struct async_step;
struct rsa_material;
struct session;

/* All of an application's, idle ones too, so that beginning and ending a step leave the list alone. */
struct async_list {
    pthread_mutex_t lock;
    LIST_HEAD(, async_step) all;
};

/* Whether a call that signs or decrypts can be deferred. Any other is done at once. */
bool async_can_take(const struct scheme_call *call);

/*
 * Gives CKR_PENDING and sets *pending, or else an error. The session is locked and the call's key pinned.
 * name is the entry point's, and must last.
 */
MUST_CHECK CK_RV async_begin(struct session *session, const char *name, const struct scheme_call *call,
                             struct async_step **pending);

/* Cancels the step if it is not over. The session is locked, or has no user left. NULL is ignored. */
void async_end(struct async_step *pending);

/* For a session's spare. NULL is ignored. */
void async_free(struct async_step *pending);

/* Takes the key's jobs out of the queue. Nothing may have the key pinned. */
void async_abandon_key(const struct rsa_material *rsa);

/* C_AsyncComplete. */
MUST_CHECK CK_RV async_complete(struct session *session, const char *name, CK_ASYNC_DATA *result);

/* CKR_OK if that entry point has a step pending. */
MUST_CHECK CK_RV async_check(struct session *session, const char *name);

#endif
