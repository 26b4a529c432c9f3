#include "remote/client/operations.h"

#include "common/log.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_HELD = 240 }; /* bytes of a mechanism. A longer one is not worth sending twice */

static const struct {
    CK_FLAGS flag;
    enum wire_id init;
} kinds[OPERATIONS_KNOWN] = { { CKF_SIGN, WIRE_C_SignInit },
                              { CKF_VERIFY, WIRE_C_VerifyInit },
                              { CKF_DECRYPT, WIRE_C_DecryptInit },
                              { CKF_MESSAGE_SIGN, WIRE_C_MessageSignInit } };

struct remote_operation {
    CK_FLAGS flag;
    enum { OPERATION_NONE, OPERATION_HELD, OPERATION_IN_DAEMON /* as far as is known here */ } state;
    CK_SESSION_HANDLE session;
    struct buffer mechanism;
    struct wire_init init;
    uint64_t fingerprint;
    struct wire_approval approval;
    struct request request; /* for all its calls, so that their buffers are used again */

    const char *pending; /* the name of the step that is under way, or NULL */
    struct wire_call step;
    struct buffer inputs; /* the step's, in case it has to be sent again */
    CK_ULONG room;
    unsigned repeats;
};

void operations_init(struct operations *operations, struct approvals *approvals, CK_SLOT_ID slot,
                     bool asynchronous, operations_sender *send, void *context)
{
    *operations = (struct operations){ .approvals = approvals,
                                       .slot = slot,
                                       .asynchronous = asynchronous,
                                       .send = send,
                                       .context = context,
                                       .lock = PTHREAD_MUTEX_INITIALIZER };
}

void operations_clear(struct operations *operations)
{
    for (size_t i = 0; i < OPERATIONS_KNOWN; i++) {
        struct remote_operation *operation = operations->known[i];
        if (!operation)
            continue;
        request_clear(&operation->request);
        buffer_clear(&operation->mechanism);
        buffer_clear(&operation->inputs);
        free(operation);
    }
    pthread_mutex_destroy(&operations->lock);
}

/* A step that fails ends its operation, also when it is too large to be made. Returns the step's code. */
static CK_RV cancel_if_refused(struct operations *operations, const struct request *step, CK_RV rv)
{
    const struct wire_call *call = step->call;
    if (!step->refused || !(call->row->traits & WIRE_ADVANCES) || call->init.present)
        return rv;
    struct wire_call cancel;
    struct request request = { .call = &cancel };
    wire_call_make(&cancel, WIRE_C_SessionCancel, call->values[0].number, call->row->operation);
    bool cancelled = operations->send(operations->context, &request) == CKR_OK;
    request_clear(&request);
    return cancelled ? rv : CKR_DEVICE_ERROR;
}

static CK_RV send_request(struct operations *operations, struct request *request, struct wire_call *call,
                          bool detached)
{
    request->call = call;
    request->detached = detached;
    request->refused = false;
    return cancel_if_refused(operations, request, operations->send(operations->context, request));
}

static CK_RV send_call(struct operations *operations, struct wire_call *call)
{
    struct request request = { 0 };
    CK_RV rv = send_request(operations, &request, call, false);
    request_clear(&request);
    return rv;
}

static void end(struct remote_operation *operation)
{
    operation->state = OPERATION_NONE;
    operation->approval.room = 0;
    wire_frame_reset(&operation->mechanism);
}

/* ---- Inits */

/* False if the mechanism is too long to keep. */
static bool note_init(struct remote_operation *operation, const struct wire_call *call)
{
    end(operation);
    wire_put_mechanism(&operation->mechanism, call->values[1].data, NULL);
    operation->session = call->values[0].number;
    operation->init = (struct wire_init){ .present = true,
                                          .encoded = { .data = operation->mechanism.data,
                                                       .size = operation->mechanism.size },
                                          .key = call->values[2].number };
    return !operation->mechanism.failed && operation->mechanism.size <= LONGEST_HELD;
}

/* Whether the Init would succeed now. */
static CK_RV approve(struct operations *operations, struct remote_operation *operation,
                     struct wire_approval *approval)
{
    CK_FLAGS flag = operation->flag == CKF_MESSAGE_SIGN ? CKF_SIGN : operation->flag;
    operation->fingerprint =
        approvals_fingerprint(operations->approvals, operations->slot, flag, &operation->init);
    if (approvals_find(operations->approvals, operation->fingerprint, approval))
        return CKR_OK;
    struct wire_call check;
    wire_call_make(&check, WIRE_check_init, operation->session, flag, approval);
    check.init = operation->init;
    CK_RV rv = send_call(operations, &check);
    if (rv == CKR_OK && !approval->needs_pin)
        approvals_add(operations->approvals, operation->fingerprint, approval);
    return rv;
}

static CK_RV approve_first(struct operations *operations, struct remote_operation *operation)
{
    CK_RV rv = approve(operations, operation, &operation->approval);
    if (rv != CKR_OK || operation->approval.needs_pin)
        operation->approval.room = 0;
    operation->init.login = rv == CKR_OK ? operation->approval.login : 0;
    return rv;
}

static void put_held_mechanism(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, true);
    buffer_put(out, value->data, value->number);
}

/* For a call that needs the operation to be in the daemon. If that fails, the operation had lapsed. */
static void hand_over(struct operations *operations, size_t kind)
{
    static const struct wire_kind held_mechanism = { .put_argument = put_held_mechanism };
    struct remote_operation *operation = operations->known[kind];
    struct wire_call init;
    if (!operation || operation->state != OPERATION_HELD)
        return;
    wire_call_make(&init, kinds[kind].init, operation->session, NULL, operation->init.key);
    init.values[1] = (struct wire_value){ .kind = &held_mechanism,
                                          .data = operation->mechanism.data,
                                          .number = operation->mechanism.size };
    if (send_call(operations, &init) == CKR_OK)
        operation->state = OPERATION_IN_DAEMON;
    else
        end(operation);
}

static CK_RV begin(struct operations *operations, size_t kind, struct wire_call *call)
{
    struct remote_operation *operation = operations->known[kind];
    bool has_mechanism = call->values[1].data;
    hand_over(operations, kind);
    if (operation->state == OPERATION_NONE && has_mechanism && operation->flag != CKF_MESSAGE_SIGN &&
        note_init(operation, call)) {
        CK_RV rv = approve_first(operations, operation);
        if (rv == CKR_OK && !operation->approval.needs_pin)
            operation->state = OPERATION_HELD;
        if (rv != CKR_OK || operation->state == OPERATION_HELD)
            return rv;
    }
    CK_RV rv = send_request(operations, &operation->request, call, false);
    if (rv != CKR_OPERATION_ACTIVE)
        end(operation);
    if (rv == CKR_OK && has_mechanism) {
        if (operations->asynchronous && note_init(operation, call))
            (void)approve_first(operations, operation); /* without it, the steps are not deferred */
        operation->state = OPERATION_IN_DAEMON;
    }
    return rv;
}

/* ---- Steps */

static void note_answer(struct operations *operations, struct remote_operation *operation,
                        struct wire_call *call, CK_RV rv)
{
    bool goes_on = wire_call_goes_on(call, rv);
    if (rv != CKR_OK && !goes_on)
        approvals_remove(operations->approvals, operation->fingerprint);
    if (operation->flag == CKF_MESSAGE_SIGN) {
        if (call->id == WIRE_C_MessageSignFinal)
            end(operation);
    } else if (!goes_on) {
        end(operation);
    } else if (call->init.present && !(call->row->traits & WIRE_ENDS)) {
        operation->state = OPERATION_IN_DAEMON;
    }
}

/* Copies the step, unless it is one that the token would answer at once. */
static bool prepare_deferred(struct remote_operation *operation, const struct wire_call *call)
{
    struct wire_call *step = &operation->step;
    memcpy(step, call, (size_t)((const char *)(call->values + call->count) - (const char *)call));
    struct wire_value *output = wire_call_find(step, &wire_kind_OUTPUT);
    if (!((call->row->traits & WIRE_ENDS) || call->id == WIRE_C_SignMessageNext) || !output ||
        !output->data || !output->length || *output->length < operation->approval.room)
        return false;
    operation->room = *output->length;
    output->length = &operation->room;
    size_t size = 0;
    for (const struct wire_value *value = step->values; value < output; value++) {
        if (value->kind == &wire_kind_BYTES && value->number > (value->data ? WIRE_MAX_DATA : 0))
            return false;
        size += value->kind == &wire_kind_BYTES ? value->number : 0;
    }
    if (!buffer_reserve(&operation->inputs, size)) {
        buffer_clear(&operation->inputs);
        return false;
    }
    for (struct wire_value *value = step->values; value < output; value++) {
        if (value->kind == &wire_kind_BYTES && value->data) {
            buffer_put(&operation->inputs, value->data, value->number);
            value->data = operation->inputs.data + operation->inputs.size - value->number;
        }
    }
    return true;
}

static CK_RV send_deferred(struct operations *operations, struct remote_operation *operation)
{
    return send_request(operations, &operation->request, &operation->step, true);
}

static void end_deferred(struct operations *operations, struct remote_operation *operation, CK_RV rv)
{
    request_abandon(&operation->request);
    wire_frame_reset(&operation->inputs);
    operation->pending = NULL;
    operation->repeats = 0;
    note_answer(operations, operation, &operation->step, rv);
}

static CK_RV take_step(struct operations *operations, struct remote_operation *operation,
                       struct wire_call *call)
{
    CK_RV rv;
    if (operation->state == OPERATION_HELD)
        call->init = operation->init;
    if (operations->asynchronous && operation->approval.room && prepare_deferred(operation, call)) {
        if ((rv = send_deferred(operations, operation)) == CKR_PENDING)
            operation->pending = call->row->name;
        else
            end_deferred(operations, operation, rv);
        return rv;
    }
    rv = send_request(operations, &operation->request, call, false);
    if (rv == CKR_OK && call->init.present)
        approvals_add(operations->approvals, operation->fingerprint, &operation->approval);
    note_answer(operations, operation, call, rv);
    return rv;
}

/* The daemon must be done with the step before the session's next one arrives, on whatever connection. */
static void cancel_deferred(struct operations *operations, struct remote_operation *operation)
{
    connection_wait(&operation->request.exchange);
    end_deferred(operations, operation, CKR_OK);
}

/* ---- Calls */

static CK_RV call_for_kind(struct operations *operations, size_t kind, struct wire_call *call)
{
    struct remote_operation *operation = operations->known[kind];
    bool is_init = call->id == kinds[kind].init;
    if (!operation && !(operation = operations->known[kind] = calloc(1, sizeof *operation)))
        return fail(CKR_HOST_MEMORY, "no memory for an operation");
    operation->flag = kinds[kind].flag;
    if (operation->pending) {
        if (!is_init ||
            (call->values[1].data && approve(operations, operation, &(struct wire_approval){ 0 }) == CKR_OK))
            return fail(CKR_OPERATION_ACTIVE, "the operation is waiting for C_AsyncComplete");
        cancel_deferred(operations, operation);
        if (!call->values[1].data && operation->state == OPERATION_NONE)
            return CKR_OK;
    }
    return is_init ? begin(operations, kind, call) : take_step(operations, operation, call);
}

static CK_RV call_inlock(struct operations *operations, struct wire_call *call)
{
    for (size_t kind = 0; kind < OPERATIONS_KNOWN; kind++) {
        struct remote_operation *operation = operations->known[kind];
        if (call->row->operation == kinds[kind].flag)
            return call_for_kind(operations, kind, call);
        if (call->id == WIRE_C_SessionCancel) {
            if (!operation || !(call->values[1].number & operation->flag))
                continue;
            if (operation->pending)
                cancel_deferred(operations, operation);
            end(operation);
        } else if (!call->row->operation && operation && !operation->pending) {
            hand_over(operations, kind);
        }
    }
    return send_call(operations, call);
}

CK_RV operations_call(struct operations *operations, struct wire_call *call)
{
    pthread_mutex_lock(&operations->lock);
    CK_RV rv = call_inlock(operations, call);
    pthread_mutex_unlock(&operations->lock);
    return rv;
}

/* ---- Polls */

static CK_RV find_pending(struct operations *operations, const char *name, struct remote_operation **found)
{
    for (size_t kind = 0; kind < OPERATIONS_KNOWN; kind++) {
        *found = operations->known[kind];
        if (*found && (*found)->pending && strcmp((*found)->pending, name) == 0)
            return CKR_OK;
    }
    return fail(CKR_OPERATION_NOT_INITIALIZED, "no call of %.64s is pending in this session", name);
}

/* As in process, a result is withheld if its key has been given up while it waited to be collected. */
static CK_RV collect(struct operations *operations, struct remote_operation *operation)
{
    struct request *request = &operation->request;
    struct wire_approval approval = { 0 };
    if (!connection_poll(&request->exchange))
        return CKR_PENDING;
    CK_RV rv = request->exchange.reply.size > 0 ? approve(operations, operation, &approval) : CKR_OK;
    if (rv == CKR_OK && approval.needs_pin)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "the key has been given CKA_ALWAYS_AUTHENTICATE");
    if (rv != CKR_OK)
        return rv;
    rv = request_finish(request);
    if (request->delivery == DELIVERY_ANSWERED)
        return cancel_if_refused(operations, request, rv);
    if (request->delivery == DELIVERY_UNKNOWN && operation->repeats++ == OPERATIONS_MOST_REPEATS)
        return fail(rv, "%s: the daemon keeps going away", operation->pending);
    return send_deferred(operations, operation);
}

CK_RV operations_complete(struct operations *operations, const char *name, CK_ASYNC_DATA *result)
{
    struct remote_operation *operation = NULL;
    pthread_mutex_lock(&operations->lock);
    CK_RV rv = find_pending(operations, name, &operation);
    if (rv == CKR_OK && !result) {
        rv = fail(CKR_ARGUMENTS_BAD, "%s has a result, which needs a CK_ASYNC_DATA", name);
    } else if (rv == CKR_OK && (rv = collect(operations, operation)) != CKR_PENDING) {
        *result = (CK_ASYNC_DATA){ .pValue = wire_call_find(&operation->step, &wire_kind_OUTPUT)->data,
                                   .ulValueLen = rv == CKR_OK ? operation->room : 0 };
        end_deferred(operations, operation, rv);
    }
    pthread_mutex_unlock(&operations->lock);
    return rv;
}

CK_RV operations_check_pending(struct operations *operations, const char *name)
{
    pthread_mutex_lock(&operations->lock);
    CK_RV rv = find_pending(operations, name, &(struct remote_operation *){ NULL });
    pthread_mutex_unlock(&operations->lock);
    return rv;
}
