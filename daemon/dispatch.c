#include "daemon/dispatch.h"

#include "common/clock.h"
#include "common/quota.h"
#include "daemon/invoke.h"
#include "daemon/resumption/objects.h"
#include "pkcs11/call.h"
#include "token/mechanism/rsa.h"

#define PAUSE_AFTER_WRONG_PINS (60 * SECONDS)

/* ---- Before the call */

enum dispatch_verdict dispatch_read(struct dispatch *dispatch)
{
    if (dispatch->frame.failed)
        return DISPATCH_NO_MEMORY;
    struct reader body = wire_frame_body(&dispatch->frame);
    reader_get_u32(&body);
    quota_use(dispatch->client->quota);
    enum wire_verdict verdict = wire_get_request(body, &dispatch->arena, &dispatch->call);
    quota_use(NULL);
    if (dispatch->arena.exhausted) {
        arena_clear(&dispatch->arena);
        return DISPATCH_NO_MEMORY;
    }
    return verdict == WIRE_VALID          ? DISPATCH_READY
           : verdict == WIRE_INCOMPATIBLE ? DISPATCH_UNKNOWN
                                          : DISPATCH_MALFORMED;
}

/* Whether it takes microseconds, since its key is at hand and the queue will do the rest. */
static bool is_brief(struct dispatch *dispatch)
{
    const struct wire_call *call = &dispatch->call;
    bool signs_message = call->id == WIRE_C_SignMessage;
    bool detaches =
        dispatch->may_detach &&
        (signs_message || (call->init.key && (call->id == WIRE_C_Sign || call->id == WIRE_C_Decrypt)));
    if (!detaches && call->id != WIRE_check_init)
        return false;
    const struct key_family *family =
        detached_find_ready(dispatch->client->application, call->values[0].number, call->init.key);
    return detaches ? family == &rsa_family : family != NULL;
}

enum work_class dispatch_plan(struct dispatch *dispatch, bool loaded)
{
    const struct wire_call *call = &dispatch->call;
    bool waits = audit_may_wait(dispatch->client, call);
    dispatch->may_detach = loaded;
    if (call->row->traits & WIRE_STRETCHES || call->row->traits & WIRE_TRIES_PIN)
        return WORK_PIN;
    if (call->row->traits & WIRE_CPU_HEAVY)
        return WORK_GENERATION;
    if (call->id == WIRE_batch || dispatch->frame.size > WIRE_SMALL_FRAME)
        return WORK_BULK;
    if (waits)
        return WORK_WRITE;
    if (!call->row->operation && call->id != WIRE_check_init)
        return WORK_READ;
    return is_brief(dispatch) ? WORK_BRIEF : WORK_CALL;
}

/* ---- The call */

static CK_RV invoke_with_room(struct dispatch *dispatch, const struct adapter_context *context)
{
    struct wire_call *call = &dispatch->call;
    CK_RV rv = invoke(context, call);
    struct wire_value *output = rv == CKR_BUFFER_TOO_SMALL ? wire_call_find(call, &wire_kind_OUTPUT) : NULL;
    if (!output || !wire_widen_output(output, context->arena))
        return rv == CKR_BUFFER_TOO_SMALL && context->arena->exhausted ? CKR_HOST_MEMORY : rv;
    return invoke(context, call);
}

/* An operation that the step has neither ended nor taken further stays with the client. */
static CK_RV invoke_with_init(struct dispatch *dispatch, const struct adapter_context *context)
{
    struct wire_call *call = &dispatch->call;
    CK_RV rv = invoke_init(call);
    if (rv != CKR_OK)
        return rv;
    rv = invoke_with_room(dispatch, context);
    if (rv == CKR_HOST_MEMORY || ((call->row->traits & WIRE_ENDS) && wire_call_goes_on(call, rv)))
        invoke_cancel(call);
    return rv;
}

/*
 * A client that keeps giving a wrong PIN would lock the token for all, and keep them from logging in
 * meanwhile. Its calls of this class run one at a time.
 */
static CK_RV invoke_with_pin(const struct adapter_context *context, const struct wire_call *call)
{
    struct client *client = context->client;
    if (client->wrong_pins >= client->server->config->client_wrong_pins &&
        clock_now() < client->last_wrong_at + PAUSE_AFTER_WRONG_PINS)
        return fail(CKR_PIN_LOCKED, "after %lu wrong PINs, the daemon gives this client one try a minute",
                    client->wrong_pins);
    uint64_t former_pins = client->application->former_pins;
    CK_RV rv = invoke(context, call);
    if (rv == CKR_PIN_INCORRECT && client->application->former_pins == former_pins) {
        client->wrong_pins++;
        client->last_wrong_at = clock_now();
        client->server->metrics.wrong_pins++;
    } else if (rv == CKR_OK) {
        client->wrong_pins = 0;
    }
    return rv;
}

/* Whether it may take from other clients a key that they hold. Each heeds its own changes itself. */
static bool revokes_for_others(const struct wire_call *call)
{
    return call->id == WIRE_C_DestroyObject || call->id == WIRE_C_SetAttributeValue ||
           call->id == WIRE_C_InitToken || call->id == WIRE_C_InitPIN || call->id == WIRE_restore_backup ||
           call->id == WIRE_check;
}

static void write_reply(struct dispatch *dispatch, CK_RV rv, bool ran)
{
    dispatch->answer.rv = rv;
    dispatch->answer.ran = ran;
    dispatch->answer.spins = server_has_cores_to_spare(dispatch->client->server);
    wire_frame_begin(&dispatch->reply);
    buffer_put_u32(&dispatch->reply, dispatch->id);
    struct object_describer describer = resumption_describer(dispatch->client->application);
    dispatch->call.translator = &describer.translator;
    wire_put_reply(&dispatch->reply, &dispatch->call, &dispatch->answer);
    dispatch->call.translator = NULL;
    dispatch->reply.failed = !wire_frame_end(&dispatch->reply);
}

/* The thread's calls, allocations and errors are the request's from here to leave. */
static void enter(struct dispatch *dispatch)
{
    dispatch->answer.reason[0] = '\0';
    log_capture(dispatch->call.row->traits & WIRE_NO_REASON ? NULL : dispatch->answer.reason,
                WIRE_REASON_SIZE);
    quota_use(dispatch->client->quota);
}

static void leave(void)
{
    quota_use(NULL);
    log_capture(NULL, 0);
}

static void complete(struct dispatch *dispatch, CK_RV rv)
{
    struct metrics *metrics = &dispatch->client->server->metrics;
    if (rv == CKR_HOST_MEMORY) /* it is not the application's host that lacks it */
        rv = CKR_DEVICE_MEMORY;
    metrics_count_call(metrics, rv);
    if (dispatch->started_at && rv == CKR_OK && !wire_call_goes_on(&dispatch->call, rv))
        metrics_count_latency(metrics, clock_now() - dispatch->started_at);
    audit_end(&dispatch->audit, rv);
    write_reply(dispatch, rv, true);
}

void dispatch_run(struct dispatch *dispatch)
{
    struct client *client = dispatch->client;
    struct wire_call *call = &dispatch->call;
    const struct adapter_context context = { client, &dispatch->arena, &call->init };
    uint64_t generation = revokes_for_others(call) ? store_generation(client->server->backend->store) : 0;
    dispatch->started_at = call->row->traits & WIRE_ENDS ? clock_now() : 0;
    dispatch->step.takes_any_room = call->init.present;
    call_serve(client->application, dispatch->may_detach ? &dispatch->step : NULL);
    audit_begin(&dispatch->audit, client, call);

    CK_RV rv;
    enter(dispatch);
    if (call->row->traits & WIRE_TRIES_PIN)
        rv = invoke_with_pin(&context, call);
    else if (call->init.present && call->id != WIRE_check_init)
        rv = invoke_with_init(dispatch, &context);
    else
        rv = invoke_with_room(dispatch, &context);
    leave();

    if (!(dispatch->detached = rv == CKR_PENDING))
        complete(dispatch, rv);
    call_serve(NULL, NULL);
    if (generation && generation != store_generation(client->server->backend->store))
        client_refresh_if_due(client->server);
}

void dispatch_finish(struct dispatch *dispatch, CK_RV rv)
{
    dispatch->detached = false;
    enter(dispatch);
    rv = detached_finish(&dispatch->step, rv);
    leave();
    complete(dispatch, rv);
}

void dispatch_refuse(struct dispatch *dispatch, enum dispatch_verdict verdict)
{
    const struct client *client = dispatch->client;
    dispatch->answer.reason[0] = '\0';
    log_capture(dispatch->answer.reason, WIRE_REASON_SIZE);
    CK_RV rv =
        verdict == DISPATCH_UNKNOWN
            ? fail(CKR_FUNCTION_NOT_SUPPORTED, "the daemon is older than the module, and lacks this call")
            : fail(CKR_DEVICE_MEMORY, "the call does not fit in the %lu MiB that the daemon gives client %ju",
                   client->server->config->client_mebibytes, (uintmax_t)client->number);
    log_capture(NULL, 0);
    metrics_count_call(&client->server->metrics, rv);
    write_reply(dispatch, rv, false);
}

void dispatch_interrupt(const struct dispatch *dispatch)
{
    if (dispatch->call.id != WIRE_batch)
        return;
    call_serve(dispatch->client->application, NULL);
    C_CloseSession(dispatch->call.values[0].number);
    call_serve(NULL, NULL);
}

void dispatch_reset(struct dispatch *dispatch)
{
    wire_frame_reset(&dispatch->frame);
    wire_frame_reset(&dispatch->reply);
    arena_reset(&dispatch->arena);
}

void dispatch_clear(struct dispatch *dispatch)
{
    buffer_clear(&dispatch->frame);
    buffer_clear(&dispatch->reply);
    arena_clear(&dispatch->arena);
    detached_clear(&dispatch->step);
}
