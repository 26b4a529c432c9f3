#include "daemon/dispatch.h"

#include "common/quota.h"
#include "daemon/audit/calls.h"
#include "daemon/invoke.h"
#include "pkcs11/call.h"

#define PAUSE_AFTER_WRONG_PINS (60 * SECONDS)

void dispatch_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

/* ---- Leases, for which see remote/client/session.h */

/* Comes before the Init. So whoever changes a key and then finds no lease knows
 * that the Init will see that. */
static void grant_lease(struct server *server)
{
    uint64_t end = clock_now() + WIRE_LEASE, known = server->leases_end;
    /* A little longer than needed, so that most calls only read. */
    while (known < end && !atomic_compare_exchange_weak(&server->leases_end, &known, end + MILLISECONDS))
        continue;
}

static void wait_out_leases(struct server *server)
{
    for (uint64_t end = server->leases_end, now; (now = clock_now()) < end;)
        clock_sleep(end - now);
}

/* Whether it may take from other clients a key that they could use. Each heeds its own changes itself. */
static bool revokes_for_others(const struct wire_call *call)
{
    return call->id == WIRE_C_DestroyObject || call->id == WIRE_C_SetAttributeValue ||
           call->id == WIRE_C_InitToken || call->id == WIRE_C_InitPIN || call->id == WIRE_restore_backup ||
           call->id == WIRE_check;
}

/* ---- One call */

static CK_RV invoke_with_room(const struct adapter_context *context, struct wire_call *call, char *reason)
{
    CK_RV rv = invoke(context, call);
    struct wire_value *last = &call->values[call->count - 1];
    if (rv != CKR_BUFFER_TOO_SMALL || !wire_widen_output(last, context->arena))
        return rv == CKR_BUFFER_TOO_SMALL && context->arena->exhausted ? CKR_HOST_MEMORY : rv;
    reason[0] = '\0';
    return invoke(context, call);
}

static CK_RV invoke_limited(sem_t *semaphore, const struct adapter_context *context,
                            const struct wire_call *call)
{
    dispatch_wait(semaphore);
    CK_RV rv = invoke(context, call);
    sem_post(semaphore);
    return rv;
}

/* A client that keeps giving a wrong PIN would lock the token for all, and keep them from logging in
 * meanwhile. */
static CK_RV stretch_inlock(const struct adapter_context *context, const struct wire_call *call)
{
    struct client *client = context->client;
    bool tries = call->row->traits & WIRE_TRIES_PIN;
    if (tries && client->wrong_pins >= client->server->config->client_wrong_pins &&
        clock_now() < client->last_wrong_at + PAUSE_AFTER_WRONG_PINS)
        return fail(CKR_PIN_LOCKED, "after %lu wrong PINs, the daemon gives this client one try a minute",
                    client->wrong_pins);
    uint64_t former_pins = client->application->former_pins;
    CK_RV rv = invoke_limited(&client->server->stretching, context, call);
    if (rv == CKR_PIN_INCORRECT && client->application->former_pins == former_pins) {
        client->wrong_pins++;
        client->last_wrong_at = clock_now();
        client->server->metrics.wrong_pins++;
    } else if (tries && rv == CKR_OK) {
        client->wrong_pins = 0;
    }
    return rv;
}

static CK_RV invoke_within_limits(const struct adapter_context *context, struct wire_call *call, char *reason)
{
    struct client *client = context->client;
    if (call->row->traits & WIRE_CPU_HEAVY)
        return invoke_limited(&client->cpu_heavy_calls, context, call);
    if (!(call->row->traits & WIRE_STRETCHES))
        return invoke_with_room(context, call, reason);
    pthread_mutex_lock(&client->pin_lock);
    CK_RV rv = stretch_inlock(context, call);
    pthread_mutex_unlock(&client->pin_lock);
    return rv;
}

static CK_RV run(const struct adapter_context *context, struct wire_call *call, char reason[WIRE_REASON_SIZE])
{
    struct client *client = context->client;
    struct server *server = client->server;
    uint64_t generation = revokes_for_others(call) ? store_generation(server->backend->store) : 0;
    uint64_t start = call->row->traits & WIRE_ENDS ? clock_now() : 0;
    struct audit_entry entry;
    audit_begin(&entry, client, call);

    reason[0] = '\0';
    log_capture(call->row->traits & WIRE_NO_REASON ? NULL : reason, WIRE_REASON_SIZE);
    quota_use(client->quota);
    CK_RV rv = invoke_within_limits(context, call, reason);
    quota_use(NULL);
    log_capture(NULL, 0);

    const struct wire_value *output = wire_call_find(call, &wire_kind_OUTPUT);
    metrics_count_call(&server->metrics, rv == CKR_HOST_MEMORY ? CKR_DEVICE_MEMORY : rv);
    if (start && rv == CKR_OK && (!output || output->data))
        metrics_count_latency(&server->metrics, clock_now() - start);
    audit_end(&entry, rv);
    if (generation && generation != store_generation(server->backend->store)) {
        client_refresh_all(server);
        wait_out_leases(server);
    }
    return rv == CKR_HOST_MEMORY ? CKR_DEVICE_MEMORY
                                 : rv; /* it is not the application's host that lacks it */
}

/* ---- Requests */

static void end_reply(const struct client *client, struct buffer *reply, const char *reason)
{
    wire_put_reason(reply, reason);
    buffer_put_u8(reply, server_has_cores_to_spare(client->server));
}

void dispatch_refuse(const struct client *client, struct buffer *reply)
{
    char reason[WIRE_REASON_SIZE] = "";
    log_capture(reason, sizeof reason);
    log_error("the call does not fit in the %lu MiB that the daemon gives client %ju",
              client->server->config->client_mebibytes, (uintmax_t)client->number);
    log_capture(NULL, 0);
    wire_put_answer(reply, NULL, CKR_DEVICE_MEMORY);
    end_reply(client, reply, reason);
}

enum dispatch_outcome dispatch(struct client *client, struct reader request, struct arena *arena,
                               struct buffer *reply)
{
    struct wire_call calls[WIRE_MAX_CALLS];
    char reason[WIRE_REASON_SIZE];
    quota_use(client->quota);
    size_t count = wire_get_request(request, arena, calls);
    quota_use(NULL);
    if (arena->exhausted) {
        dispatch_refuse(client, reply);
        return DISPATCH_ANSWERED;
    }
    if (count == 0)
        return DISPATCH_MALFORMED;

    CK_RV rv = CKR_OK;
    call_serve(client->application);
    for (size_t i = 0; i < count && rv == CKR_OK; i++) {
        if (i > 0 && (calls[i].row->traits & WIRE_REPEATS))
            grant_lease(client->server);
        rv = run(&(struct adapter_context){ client, arena }, &calls[i], reason);
        wire_put_answer(reply, &calls[i], rv);
    }
    call_serve(NULL);
    end_reply(client, reply, rv == CKR_OK ? "" : reason);

    const struct wire_value *part = wire_call_find(&calls[0], &wire_kind_BATCH);
    bool continues = part && ((const struct wire_batch *)part->data)->more &&
                     (rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED);
    return continues ? DISPATCH_CONTINUES : DISPATCH_ANSWERED;
}
