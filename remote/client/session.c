#include "remote/client/session.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_REPEATED_INIT = 240 };

void remote_session_destroy(void *item)
{
    struct remote_session *session = item;
    buffer_clear(&session->last_init);
    pthread_mutex_destroy(&session->lock);
    free(session);
}

static void collect(struct wire_call *call, enum wire_id id, ...)
{
    va_list parameters;
    va_start(parameters, id);
    wire_call_collect(call, id, parameters);
    va_end(parameters);
}

static bool ends_repeated_operation(const struct remote_session *session, struct wire_call *call)
{
    const struct wire_value *output = wire_call_find(call, &wire_kind_OUTPUT);
    return session->repeated && (call->row->traits & WIRE_ENDS) &&
           call->row->operation == session->operation && (!output || output->data);
}

static CK_RV send_inlock(struct remote_session *session, struct pool *pool, struct wire_call *call,
                         uint64_t revocations)
{
    struct request request = { .call = call };
    struct wire_call cancel;
    if (session->ahead) {
        collect(&cancel, WIRE_C_SessionCancel, session->theirs, session->operation);
        request.before = &cancel;
    }
    if (ends_repeated_operation(session, call))
        request.after = &session->last_init;

    uint64_t lease_end = clock_now() + WIRE_LEASE;
    CK_RV rv = request_send(pool, &request);
    session->ahead = request.after_done || (session->ahead && !request.before_done);
    session->lease_end = request.after_done ? lease_end : 0;
    session->revocations = revocations;

    /* A step that fails ends its operation, also when it is too large to be made. */
    if (request.refused && (call->row->traits & WIRE_ADVANCES)) {
        collect(&cancel, WIRE_C_SessionCancel, session->theirs, call->row->operation);
        if (request_send(pool, &(struct request){ .call = &cancel }) != CKR_OK)
            return CKR_DEVICE_ERROR;
    }
    return rv;
}

static CK_RV begin_inlock(struct remote_session *session, struct pool *pool, struct wire_call *call,
                          uint64_t revocations)
{
    struct buffer init = { 0 };
    wire_put_call(&init, call);
    bool repeatable = !init.failed && init.size <= LONGEST_REPEATED_INIT && call->values[1].data;
    bool same = repeatable && init.size == session->last_init.size &&
                memcmp(init.data, session->last_init.data, init.size) == 0;
    CK_RV rv = CKR_OK;
    if (same && session->ahead && revocations == session->revocations && clock_now() < session->lease_end) {
        session->ahead = false;
    } else if ((rv = send_inlock(session, pool, call, revocations)) == CKR_OK) {
        session->repeated = same;
        session->operation = call->row->operation;
        buffer_rewind(&session->last_init);
        if (repeatable)
            buffer_put(&session->last_init, init.data, init.size);
    }
    buffer_clear(&init);
    return rv;
}

/* The entry with that name, or else a free one. */
static struct deferred *find_deferred(struct remote_session *session, const char *name)
{
    for (struct deferred *each = session->deferred; each < session->deferred + REMOTE_DEFERRABLE; each++)
        if (!each->name || strcmp(each->name, name) == 0)
            return each;
    return NULL;
}

static void note_deferred(struct remote_session *session, struct wire_call *call)
{
    const struct wire_value *output = wire_call_find(call, &wire_kind_OUTPUT);
    struct deferred *deferred = find_deferred(session, call->row->name);
    if (deferred && output && output->length)
        *deferred = (struct deferred){ call->row->name, output->data, *output->length };
}

/*
 * The OUTPUT comes holding the application's CK_ASYNC_DATA, and travels as the buffer of the deferred call.
 * The entry of a call that was cancelled stays, and does no harm: the daemon has no result for it.
 */
static CK_RV complete_inlock(struct remote_session *session, struct pool *pool, struct wire_call *call,
                             uint64_t revocations)
{
    const char *name = wire_call_find(call, &wire_kind_NAME)->data;
    struct wire_value *output = wire_call_find(call, &wire_kind_OUTPUT);
    CK_ASYNC_DATA *result = output->data;
    struct deferred *deferred = name ? find_deferred(session, name) : NULL;
    CK_ULONG size = deferred ? deferred->room : 0;
    output->data = deferred ? deferred->output : NULL;
    output->length = result ? &size : NULL;
    CK_RV rv = send_inlock(session, pool, call, revocations);
    output->length = NULL;
    if (result && output->data && rv != CKR_PENDING && rv != CKR_OPERATION_NOT_INITIALIZED) {
        *result = (CK_ASYNC_DATA){ .pValue = output->data, .ulValueLen = rv == CKR_OK ? size : 0 };
        deferred->output = NULL;
    }
    return rv;
}

CK_RV remote_session_call(struct remote_session *session, struct pool *pool, struct wire_call *call,
                          uint64_t revocations)
{
    CK_RV rv;
    pthread_mutex_lock(&session->lock);
    if (call->row->traits & WIRE_REPEATS)
        rv = begin_inlock(session, pool, call, revocations);
    else if (call->id == WIRE_async_complete)
        rv = complete_inlock(session, pool, call, revocations);
    else if ((rv = send_inlock(session, pool, call, revocations)) == CKR_PENDING)
        note_deferred(session, call);
    pthread_mutex_unlock(&session->lock);
    return rv;
}
