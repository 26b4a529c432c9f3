/*
 * A request takes one of two paths. Plain RSA requests go to the queue together, which calls back for the
 * padding. Everything else, every doubtful request included, runs as the two single calls would, spread over
 * the cores. So no rule and no return code is decided here.
 */
#include "token/operation/batch.h"

#include "common/log.h"
#include "common/secret.h"
#include "common/threads.h"
#include "queue/queue.h"
#include "token/backend.h"
#include "token/mechanism/rsa.h"
#include "token/operation/batch_keys.h"

#include <stdlib.h>

enum {
    LARGEST_REQUEST = 1024,
    SINGLES_PER_SHARE = 16, /* what a thread takes at a time: enough to pay for starting it */
    PREFETCH_DISTANCE = 32,
    SIGNATURES_AHEAD = 4,
    PUBLIC_PER_LOOK = 64, /* cheap requests share a look at the store, which reads the clock */
    /* Hashing more needs all the cores, not the few that feed the GPU a modest batch. */
    LONGEST_VERIFIED_IN_QUEUE = 8192,
};

/* Consecutive requests that one table of keys covers: as a rule, the whole batch. */
struct segment {
    struct batch_requests requests;
    size_t length; /* of the segment, which begins with the first request */
    struct batch_keys table;
    struct queue_key **keys; /* for each request that goes to the queue, and NULL for the others */
    uint16_t *entry_indices; /* likewise */
    uint32_t *singles;       /* the indices of the others */
    size_t single_count;
    _Atomic uint64_t generation; /* the store's, as last seen */
    _Atomic CK_RV store_failure; /* so that the requests do not each wait for a store that is stuck */
    _Atomic uint64_t mark;       /* see struct usage_state */
    alignas(64) atomic_size_t next_single;
    alignas(64) atomic_bool failed;
};

bool batch_has_unknown_members(const struct gpuhsm_request *request, size_t size)
{
    for (size_t at = sizeof *request; at < size; at++)
        if (((const uint8_t *)request)[at])
            return true;
    return false;
}

static void set_status(struct segment *segment, struct gpuhsm_request *request, CK_RV rv)
{
    request->status = rv;
    if (rv != CKR_OK && !segment->failed)
        segment->failed = true;
}

/* ---- As single calls */

static CK_RV run_single(struct segment *segment, struct gpuhsm_request *request)
{
    struct session *session = segment->table.session;
    struct operation operation = { .function = segment->table.function, .usage.mark = &segment->mark };
    if (batch_has_unknown_members(request, segment->requests.item_size))
        return fail(CKR_ARGUMENTS_BAD, "a request sets a member that this version does not know");
    if (!request->mechanism)
        return fail(CKR_ARGUMENTS_BAD, "a request has no mechanism");
    struct step step = { .type = STEP_WHOLE, .input = { request->input, request->input_size } };
    if (operation.function == FUNCTION_VERIFY)
        step.signature = (struct bytes){ request->signature, request->signature_size };
    else
        step.output = (struct output){ request->output, &request->output_size };

    CK_RV rv = session_check_open(session);
    if (rv == CKR_OK)
        rv = operation_set_up(session, &operation, request->mechanism, request->key);
    if (rv == CKR_OK && (!bytes_exist(step.input) || !bytes_exist(step.signature)))
        rv = fail(CKR_ARGUMENTS_BAD, "a request has a size for a null pointer");
    if (rv == CKR_OK)
        rv = operation_run_step(session, &operation, &step);
    operation_reset(&operation);
    return rv;
}

static void *run_shares(void *argument)
{
    struct segment *segment = argument;
    for (;;) {
        size_t first = atomic_fetch_add(&segment->next_single, SINGLES_PER_SHARE);
        if (first >= segment->single_count)
            return NULL;
        for (size_t i = first; i < first + SINGLES_PER_SHARE && i < segment->single_count; i++) {
            struct gpuhsm_request *request = batch_request_at(&segment->requests, segment->singles[i]);
            set_status(segment, request, run_single(segment, request));
        }
    }
}

static void run_singles(struct segment *segment, const struct backend *backend)
{
    size_t shares = segment->single_count / SINGLES_PER_SHARE;
    uint32_t cores = shares > 1 && backend->may_create_threads ? threads_count_cores() : 1;
    segment->next_single = 0;
    threads_run_together(shares < cores ? (uint32_t)shares : cores, run_shares, segment);
}

/* ---- Through the queue */

/* Whether a single call would go straight on to the padding. */
static bool is_plain(const struct batch_key *entry, const struct gpuhsm_request *request)
{
    const struct operation *operation = &entry->operation;
    if (!entry->queued || (!request->input && request->input_size > 0) ||
        (!operation->mechanism->hash && request->input_size > operation->max_input))
        return false;
    if (operation->function == FUNCTION_VERIFY)
        return request->signature && request->input_size <= LONGEST_VERIFIED_IN_QUEUE;
    return request->output &&
           (operation->function == FUNCTION_DECRYPT || request->output_size >= operation->max_output);
}

static struct scheme_call call_of(const struct batch_key *entry, struct gpuhsm_request *request)
{
    struct scheme_call call = { .operation = &entry->operation,
                                .material = entry->key->material,
                                .input = { request->input ? request->input : (const uint8_t *)"",
                                           request->input_size },
                                .signature = { request->signature, request->signature_size },
                                .output = { request->output, &request->output_size } };
    return call;
}

static CK_RV hash_input(struct scheme_call *call, uint8_t digest[DIGEST_MAX_SIZE])
{
    const struct digest_algorithm *hash = call->operation->mechanism->hash;
    if (!hash)
        return CKR_OK;
    CK_RV rv = digest_once(hash, call->input.data, call->input.size, digest);
    call->input = (struct bytes){ digest, hash->size };
    return rv;
}

/* Verifications come in their order, and are so cheap that waiting for memory would be most of them. */
static void prefetch_request(const struct segment *segment, size_t index)
{
    if (index >= segment->length || !segment->keys[index])
        return;
    const struct gpuhsm_request *request = batch_request_at(&segment->requests, index);
    __builtin_prefetch(&segment->table.items[segment->entry_indices[index]]);
    __builtin_prefetch(request->input);
    for (size_t at = 0; at < request->signature_size && at < RSA_MAX_BYTES; at += 64)
        __builtin_prefetch(request->signature + at);
}

/* A batch may run for minutes, and must not go on with a key that has been given up meanwhile. */
static CK_RV check_still_allowed(struct segment *segment, size_t index, struct grant *grant)
{
    struct slot *slot = segment->table.session->slot;
    uint64_t generation = segment->generation;
    if (!rsa_is_public(segment->table.function) || index % PUBLIC_PER_LOOK == 0) {
        uint64_t seen = generation;
        if ((generation = store_generation(slot->store)) != seen)
            segment->generation = generation;
    }
    CK_RV rv = segment->store_failure;
    if (rv == CKR_OK && (rv = session_check_open(segment->table.session)) == CKR_OK &&
        (rv = grant_check_at(slot, grant, generation)) == CKR_DEVICE_ERROR)
        segment->store_failure = rv;
    return rv;
}

static CK_RV fill(void *context, size_t index, uint8_t *block)
{
    struct segment *segment = context;
    struct batch_key *entry = &segment->table.items[segment->entry_indices[index]];
    struct scheme_call call = call_of(entry, batch_request_at(&segment->requests, index));
    uint8_t digest[DIGEST_MAX_SIZE];

    CK_RV rv = check_still_allowed(segment, index, &entry->operation.grant);
    if (rv != CKR_OK)
        return rv;
    if (segment->table.function == FUNCTION_VERIFY)
        prefetch_request(segment, index + SIGNATURES_AHEAD);
    else
        rv = hash_input(&call, digest);
    return rv == CKR_OK ? rsa_fill_block(&call, block) : rv;
}

static void finish(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    struct segment *segment = context;
    struct gpuhsm_request *request = batch_request_at(&segment->requests, index);
    struct scheme_call call = call_of(&segment->table.items[segment->entry_indices[index]], request);
    uint8_t digest[DIGEST_MAX_SIZE];
    if (rv == CKR_OK && segment->table.function == FUNCTION_VERIFY)
        rv = hash_input(&call, digest);
    set_status(segment, request, rv == CKR_OK ? rsa_finish_block(&call, block) : rv);
}

/* Before the queue runs, since an output may overwrite its input. A batch's lines are confirmed at its end.
 */
static bool log_queued(struct segment *segment, const struct batch_key *entry,
                       const struct gpuhsm_request *request)
{
    struct slot *slot = segment->table.session->slot;
    return !slot->logs_each ||
           usage_log(slot, entry->key, entry->operation.mechanism,
                     &(struct usage_state){ .use = entry->operation.usage.use, .mark = &segment->mark },
                     (struct bytes){ request->input, request->input_size }) == CKR_OK;
}

/* Once for each key, so that the threads which feed the queue count nothing. */
static void count_queued(struct segment *segment)
{
    struct batch_keys *table = &segment->table;
    const bool any_failed = segment->failed;
    if (!table->session->slot->application->limits.supervisor)
        return;
    for (size_t i = 0; i < segment->length; i++) {
        if (!segment->keys[i])
            continue;
        struct batch_key *entry = &table->items[segment->entry_indices[i]];
        if (any_failed && batch_request_at(&segment->requests, i)->status != CKR_OK)
            entry->failed++;
        else
            entry->done++;
    }
    for (const struct batch_key *entry = table->items; entry < table->items + table->count; entry++)
        if (entry->done + entry->failed > 0)
            usage_count(entry->key, entry->operation.usage.use, entry->done, entry->failed);
}

/* Chooses each request's path until the table of keys is full, and returns how many it got through. */
static size_t sort_requests(struct segment *segment)
{
    const struct batch_requests requests = segment->requests;
    segment->single_count = 0;
    for (size_t i = 0; i < requests.count; i++) {
        const struct gpuhsm_request *request = batch_request_at(&requests, i);
        const struct batch_key *entry = NULL;
        if (segment->table.count == BATCH_KEYS_MAX)
            return i;
        if (i + PREFETCH_DISTANCE < requests.count)
            __builtin_prefetch(batch_request_at(&requests, i + PREFETCH_DISTANCE));
        if (request->mechanism && !batch_has_unknown_members(request, requests.item_size))
            entry = batch_keys_find(&segment->table, request->key, request->mechanism);
        if (entry && is_plain(entry, request) && log_queued(segment, entry, request)) {
            segment->keys[i] = entry->queued;
            segment->entry_indices[i] = (uint16_t)(entry - segment->table.items);
        } else {
            segment->keys[i] = NULL;
            segment->singles[segment->single_count++] = (uint32_t)i;
        }
    }
    return requests.count;
}

static void run_segments(struct segment *segment)
{
    const struct backend *backend = segment->table.session->slot->application->backend;
    while (segment->requests.count > 0) {
        segment->generation = store_generation(backend->store);
        segment->length = sort_requests(segment);
        struct queue_batch batch = { .count = segment->length,
                                     .keys = segment->keys,
                                     .fill = fill,
                                     .finish = finish,
                                     .context = segment };
        if (segment->single_count < batch.count) {
            queue_run_batch(backend->queue, &batch);
            count_queued(segment);
        }
        batch_keys_clear(&segment->table);
        run_singles(segment, backend);
        segment->requests.first = batch_request_at(&segment->requests, batch.count);
        segment->requests.count -= batch.count;
    }
}

/* No result leaves that the audit log should have, and may lack. */
static void withhold_unless_logged(struct segment *segment, const struct batch_requests *requests)
{
    CK_RV rv = usage_confirm(segment->table.session->slot, segment->mark);
    for (size_t i = 0; rv != CKR_OK && i < requests->count; i++) {
        struct gpuhsm_request *request = batch_request_at(requests, i);
        if (request->status == CKR_OK && request->output && segment->table.function != FUNCTION_VERIFY)
            secret_wipe(request->output, request->output_size);
        set_status(segment, request, rv);
    }
}

CK_RV batch_check(struct batch_requests requests)
{
    if (requests.count > GPUHSM_MAX_BATCH)
        return fail(CKR_ARGUMENTS_BAD, "a batch has at most %lu requests, not %zu", GPUHSM_MAX_BATCH,
                    requests.count);
    if (requests.item_size < sizeof *requests.first || requests.item_size > LARGEST_REQUEST ||
        requests.item_size % alignof(struct gpuhsm_request) != 0)
        return fail(CKR_ARGUMENTS_BAD, "%zu is not the size of a struct gpuhsm_request", requests.item_size);
    return CKR_OK;
}

CK_RV batch_run(struct session *session, enum function function, struct batch_requests requests)
{
    CK_RV rv = batch_check(requests);
    if (rv != CKR_OK || requests.count == 0)
        return rv;

    struct segment segment = { .requests = requests,
                               .table = { .session = session, .function = function },
                               .keys = malloc(requests.count * sizeof(struct queue_key *)),
                               .entry_indices = malloc(requests.count * sizeof *segment.entry_indices),
                               .singles = malloc(requests.count * sizeof *segment.singles) };
    if (segment.keys && segment.entry_indices && segment.singles)
        run_segments(&segment);
    else
        rv = fail(CKR_HOST_MEMORY, "no memory for a batch of %zu requests", requests.count);
    withhold_unless_logged(&segment, &requests);
    free((void *)segment.keys);
    free(segment.entry_indices);
    free(segment.singles);
    return segment.failed ? GPUHSM_REQUEST_FAILED : rv;
}
