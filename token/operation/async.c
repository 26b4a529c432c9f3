#include "token/operation/async.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/secret.h"
#include "queue/queue.h"
#include "token/mechanism/rsa.h"
#include "token/session.h"

#include <stdlib.h>
#include <string.h>

struct async_step {
    struct session *session;
    struct async_list *list;
    LIST_ENTRY(async_step) in_list; /* guarded by the list's lock */

    /* Guarded by the session's lock. */
    const char *name;
    void *output;
    CK_ULONG output_size;
    uint8_t *blocks; /* in secret memory: the block that the queue is given, then its result */
    size_t block_size, block_room;

    /* Guards the rest. Holding it with rsa set keeps the key alive, since its release has to pass here. */
    pthread_mutex_t lock;
    _Atomic(const struct rsa_material *) rsa; /* NULL unless the queue has the job; may be read unlocked */
    struct queue_job job;
    _Atomic CK_RV outcome; /* CKR_PENDING until the job is over */
};

static void note_outcome(struct queue_job *job, CK_RV rv)
{
    struct async_step *pending = (void *)((char *)job - offsetof(struct async_step, job));
    atomic_store_explicit(&pending->outcome, rv, memory_order_release);
}

bool async_can_take(const struct scheme_call *call)
{
    /* CKR_BUFFER_TOO_SMALL may not be deferred, and only decrypting tells whether a short buffer will do. */
    return call->operation->mechanism->scheme->padding && *call->output.length >= call->operation->max_output;
}

static struct async_step *async_new(struct session *session)
{
    struct async_list *list = &session->slot->application->async_steps;
    struct async_step *pending = malloc(sizeof *pending);
    if (!pending)
        return NULL;
    *pending = (struct async_step){ .session = session, .list = list, .lock = PTHREAD_MUTEX_INITIALIZER };
    pthread_mutex_lock(&list->lock);
    LIST_INSERT_HEAD(&list->all, pending, in_list);
    pthread_mutex_unlock(&list->lock);
    return pending;
}

void async_free(struct async_step *pending)
{
    if (!pending)
        return;
    pthread_mutex_lock(&pending->list->lock);
    LIST_REMOVE(pending, in_list);
    pthread_mutex_unlock(&pending->list->lock);
    secret_free(pending->blocks);
    pthread_mutex_destroy(&pending->lock);
    free(pending);
}

/* Ensures that the session has a spare with room for this size of block. */
static bool prepare_spare(struct session *session, size_t block_size)
{
    if (!session->spare_step && !(session->spare_step = async_new(session)))
        return false;
    struct async_step *spare = session->spare_step;
    if (spare->block_room < block_size) {
        secret_free(spare->blocks);
        spare->blocks = secret_alloc(2 * block_size);
        spare->block_room = spare->blocks ? block_size : 0;
    }
    spare->block_size = block_size;
    return spare->blocks != NULL;
}

static uint8_t *result_of(const struct async_step *pending)
{
    return pending->blocks + pending->block_size;
}

CK_RV async_begin(struct session *session, const char *name, const struct scheme_call *call,
                  struct async_step **begun)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct rsa_material *rsa = (struct rsa_material *)(uintptr_t)call->material;
    if (!prepare_spare(session, rsa_key_size(rsa->key)))
        return fail(CKR_HOST_MEMORY, "no memory for a pending step");
    struct async_step *pending = session->spare_step;
    CK_RV rv = rsa_fill_block(call, pending->blocks);
    if (rv != CKR_OK) {
        secret_wipe(pending->blocks, pending->block_size);
        return rv;
    }
    pending->name = name;
    pending->output = call->output.items;
    pending->output_size = *call->output.length;
    session->spare_step = NULL;
    *begun = pending;

    /* The pin keeps the key's release away, which is all that the lock is for. */
    if (!rsa->async_steps)
        rsa->async_steps = pending->list;
    atomic_store_explicit(&pending->outcome, CKR_PENDING, memory_order_relaxed);
    queue_submit(&pending->job, rsa->queued_private, pending->blocks, result_of(pending), note_outcome);
    pending->rsa = rsa;
    return CKR_PENDING;
}

/* Takes the job out of the queue, if it is there with this key. */
static void withdraw(struct async_step *pending, const struct rsa_material *rsa)
{
    if (!rsa || pending->rsa != rsa)
        return;
    pthread_mutex_lock(&pending->lock);
    if (pending->rsa == rsa) {
        for (queue_cancel(&pending->job); pending->outcome == CKR_PENDING; queue_cancel(&pending->job))
            clock_sleep(20 * MICROSECONDS);
        secret_wipe(result_of(pending), pending->block_size);
        pending->rsa = NULL;
    }
    pthread_mutex_unlock(&pending->lock);
}

void async_end(struct async_step *pending)
{
    if (!pending)
        return;
    withdraw(pending, pending->rsa);
    secret_wipe(pending->blocks, 2 * pending->block_size);
    if (pending->session->spare_step)
        async_free(pending);
    else
        pending->session->spare_step = pending;
}

void async_abandon_key(const struct rsa_material *rsa)
{
    struct async_list *list = rsa->async_steps;
    if (!list)
        return;
    pthread_mutex_lock(&list->lock);
    for (struct async_step *pending = LIST_FIRST(&list->all); pending; pending = LIST_NEXT(pending, in_list))
        withdraw(pending, rsa);
    pthread_mutex_unlock(&list->lock);
}

static CK_RV poll_inlock(struct async_step *pending, const struct operation *operation)
{
    const struct rsa_material *rsa = pending->rsa;
    if (!rsa)
        return grant_lost_key(pending->session->slot, &operation->grant);
    if (pending->outcome == CKR_PENDING)
        queue_poll(&pending->job);
    CK_RV rv = pending->outcome;
    if (rv == CKR_PENDING)
        return rv;
    /* Only decrypting looks at the input again, and its input is the block. */
    struct scheme_call call = { .operation = operation,
                                .material = rsa,
                                .input = { pending->blocks, pending->block_size },
                                .output = { pending->output, &pending->output_size } };
    if (rv == CKR_OK)
        rv = rsa_finish_block(&call, result_of(pending));
    pending->rsa = NULL;
    return rv;
}

static CK_RV complete_inlock(struct operation *operation, CK_ASYNC_DATA *result)
{
    struct async_step *pending = operation->pending;
    if (!result)
        return fail(CKR_ARGUMENTS_BAD, "%s has a result, which needs a CK_ASYNC_DATA", pending->name);
    CK_RV rv = grant_check(pending->session->slot, &operation->grant);
    if (rv == CKR_OK) {
        pthread_mutex_lock(&pending->lock);
        rv = poll_inlock(pending, operation);
        pthread_mutex_unlock(&pending->lock);
    }
    if (rv != CKR_PENDING) {
        *result = (CK_ASYNC_DATA){ .pValue = pending->output,
                                   .ulValueLen = rv == CKR_OK ? pending->output_size : 0 };
        operation_reset(operation);
    }
    return rv;
}

static CK_RV find_inlock(struct session *session, const char *name, struct operation **operation)
{
    for (size_t place = 0; place < PLACES; place++) {
        *operation = session->operations[place];
        if (*operation && (*operation)->pending && strcmp((*operation)->pending->name, name) == 0)
            return CKR_OK;
    }
    return fail(CKR_OPERATION_NOT_INITIALIZED, "no call of %.64s is pending in this session", name);
}

CK_RV async_complete(struct session *session, const char *name, CK_ASYNC_DATA *result)
{
    struct operation *operation = NULL;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = find_inlock(session, name, &operation);
    if (rv == CKR_OK)
        rv = complete_inlock(operation, result);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

CK_RV async_check(struct session *session, const char *name)
{
    struct operation *operation = NULL;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = find_inlock(session, name, &operation);
    pthread_mutex_unlock(&session->lock);
    return rv;
}
