/*
 * A request takes one of two ways. Plain RSA requests go to the queue together, which calls back for the
 * padding. Everything else, every doubtful request included, runs as the two single calls would, spread over
 * the cores. So no rule and no return code is decided here.
 */
#include "token/operation/batch.h"

#include "common/log.h"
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
    /* Hashing more needs all the cores, not the few that feed the GPU a modest batch. */
    LONGEST_VERIFIED_IN_QUEUE = 8192,
};

/* Consecutive requests that one table of uses covers: as a rule, the whole batch. */
struct stretch {
    struct batch_requests requests;
    size_t length; /* of the stretch, which begins with the first request */
    struct uses uses;
    struct queue_key **keys; /* for each request that goes to the queue, and NULL for the others */
    uint16_t *use_indices;   /* likewise */
    uint32_t *singles;       /* the indices of the others */
    size_t single_count;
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

static void set_status(struct stretch *stretch, struct gpuhsm_request *request, CK_RV rv)
{
    request->status = rv;
    if (rv != CKR_OK && !stretch->failed)
        stretch->failed = true;
}

/* ---- As single calls */

static CK_RV take_only_step(struct session *session, struct operation *operation,
                            struct gpuhsm_request *request)
{
    struct step step = { .type = STEP_WHOLE, .input = { request->input, request->input_size } };
    if (operation->function == FUNCTION_VERIFY)
        step.signature = (struct bytes){ request->signature, request->signature_size };
    else
        step.output = (struct output){ request->output, &request->output_size };
    if (!bytes_exist(step.input) || !bytes_exist(step.signature))
        return fail(CKR_ARGUMENTS_BAD, "a request has a size for a null pointer");
    return operation_advance(session, operation, &step);
}

static CK_RV run_single(const struct stretch *stretch, struct gpuhsm_request *request)
{
    struct session *session = stretch->uses.session;
    struct operation operation = { .function = stretch->uses.function };
    if (batch_has_unknown_members(request, stretch->requests.item_size))
        return fail(CKR_ARGUMENTS_BAD, "a request sets a member that this version does not know");
    if (!request->mechanism)
        return fail(CKR_ARGUMENTS_BAD, "a request has no mechanism");
    CK_RV rv = session_check_open(session);
    if (rv == CKR_OK)
        rv = operation_set_up(session, &operation, request->mechanism, request->key);
    if (rv == CKR_OK)
        rv = take_only_step(session, &operation, request);
    operation_reset(&operation);
    return rv;
}

static void *run_shares(void *argument)
{
    struct stretch *stretch = argument;
    for (;;) {
        size_t first = atomic_fetch_add(&stretch->next_single, SINGLES_PER_SHARE);
        if (first >= stretch->single_count)
            return NULL;
        for (size_t i = first; i < first + SINGLES_PER_SHARE && i < stretch->single_count; i++) {
            struct gpuhsm_request *request = batch_request_at(&stretch->requests, stretch->singles[i]);
            set_status(stretch, request, run_single(stretch, request));
        }
    }
}

static void run_singles(struct stretch *stretch, const struct backend *backend)
{
    size_t shares = stretch->single_count / SINGLES_PER_SHARE;
    uint32_t cores = shares > 1 && backend->may_create_threads ? threads_count_cores() : 1;
    stretch->next_single = 0;
    threads_run_together(shares < cores ? (uint32_t)shares : cores, run_shares, stretch);
}

/* ---- Through the queue */

/* Whether a single call would go straight on to the padding. */
static bool is_plain(const struct use *use, const struct gpuhsm_request *request)
{
    const struct operation *operation = &use->operation;
    if (!use->queued || (!request->input && request->input_size > 0) ||
        (!operation->mechanism->hash && request->input_size > operation->max_input))
        return false;
    if (operation->function == FUNCTION_VERIFY)
        return request->signature && request->input_size <= LONGEST_VERIFIED_IN_QUEUE;
    return request->output &&
           (operation->function == FUNCTION_DECRYPT || request->output_size >= operation->max_output);
}

static struct job job_of(const struct use *use, struct gpuhsm_request *request)
{
    return (
        struct job){ .operation = &use->operation,
                     .material = use->key->material,
                     .input = { request->input ? request->input : (const uint8_t *)"", request->input_size },
                     .signature = { request->signature, request->signature_size },
                     .output = { request->output, &request->output_size } };
}

static void hash_input(struct job *job, uint8_t digest[DIGEST_MAX_SIZE])
{
    const struct digest_algorithm *hash = job->operation->mechanism->hash;
    if (hash) {
        digest_once(hash, job->input.data, job->input.size, digest);
        job->input = (struct bytes){ digest, hash->size };
    }
}

/* Verifications come in their order, and are so cheap that waiting for memory would be most of them. */
static void prefetch_request(const struct stretch *stretch, size_t index)
{
    if (index >= stretch->length || !stretch->keys[index])
        return;
    const struct gpuhsm_request *request = batch_request_at(&stretch->requests, index);
    __builtin_prefetch(&stretch->uses.items[stretch->use_indices[index]]);
    __builtin_prefetch(request->input);
    for (size_t at = 0; at < request->signature_size && at < RSA_MAX_BYTES; at += 64)
        __builtin_prefetch(request->signature + at);
}

static CK_RV fill(void *context, size_t index, uint8_t *block)
{
    const struct stretch *stretch = context;
    const struct use *use = &stretch->uses.items[stretch->use_indices[index]];
    struct job job = job_of(use, batch_request_at(&stretch->requests, index));
    uint8_t digest[DIGEST_MAX_SIZE];

    /* A batch may run for minutes, and must not go on with a key that the application has given up. */
    CK_RV rv = session_check_open(stretch->uses.session);
    if (rv == CKR_OK)
        rv = grant_check(stretch->uses.session->slot, &use->operation.grant, use->key->owners > 0);
    if (rv != CKR_OK)
        return rv;
    if (stretch->uses.function == FUNCTION_VERIFY)
        prefetch_request(stretch, index + SIGNATURES_AHEAD);
    else
        hash_input(&job, digest);
    return rsa_job_fill(&job, block);
}

static void finish(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    struct stretch *stretch = context;
    struct gpuhsm_request *request = batch_request_at(&stretch->requests, index);
    struct job job = job_of(&stretch->uses.items[stretch->use_indices[index]], request);
    uint8_t digest[DIGEST_MAX_SIZE];
    if (rv == CKR_OK && stretch->uses.function == FUNCTION_VERIFY)
        hash_input(&job, digest);
    set_status(stretch, request, rv == CKR_OK ? rsa_job_conclude(&job, block) : rv);
}

/* Chooses each request's way until the table of uses is full, and returns how many it got through. */
static size_t sort_requests(struct stretch *stretch)
{
    const struct batch_requests requests = stretch->requests;
    stretch->single_count = 0;
    for (size_t i = 0; i < requests.count; i++) {
        const struct gpuhsm_request *request = batch_request_at(&requests, i);
        const struct use *use = NULL;
        if (stretch->uses.count == USES_MAX)
            return i;
        if (i + PREFETCH_DISTANCE < requests.count)
            __builtin_prefetch(batch_request_at(&requests, i + PREFETCH_DISTANCE));
        if (request->mechanism && !batch_has_unknown_members(request, requests.item_size))
            use = uses_find(&stretch->uses, request->key, request->mechanism);
        if (use && is_plain(use, request)) {
            stretch->keys[i] = use->queued;
            stretch->use_indices[i] = (uint16_t)(use - stretch->uses.items);
        } else {
            stretch->keys[i] = NULL;
            stretch->singles[stretch->single_count++] = (uint32_t)i;
        }
    }
    return requests.count;
}

static void run_stretches(struct stretch *stretch)
{
    const struct backend *backend = stretch->uses.session->slot->application->backend;
    while (stretch->requests.count > 0) {
        stretch->length = sort_requests(stretch);
        struct queue_batch batch = { .count = stretch->length,
                                     .keys = stretch->keys,
                                     .public_operation = rsa_is_public(stretch->uses.function),
                                     .fill = fill,
                                     .finish = finish,
                                     .context = stretch };
        if (stretch->single_count < batch.count)
            queue_run_batch(backend->queue, &batch);
        uses_clear(&stretch->uses);
        run_singles(stretch, backend);
        stretch->requests.first = batch_request_at(&stretch->requests, batch.count);
        stretch->requests.count -= batch.count;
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

    struct stretch stretch = { .requests = requests,
                               .uses = { .session = session, .function = function },
                               .keys = malloc(requests.count * sizeof(struct queue_key *)),
                               .use_indices = malloc(requests.count * sizeof *stretch.use_indices),
                               .singles = malloc(requests.count * sizeof *stretch.singles) };
    if (stretch.keys && stretch.use_indices && stretch.singles)
        run_stretches(&stretch);
    else
        rv = fail(CKR_HOST_MEMORY, "no memory for a batch of %zu requests", requests.count);
    free((void *)stretch.keys);
    free(stretch.use_indices);
    free(stretch.singles);
    return stretch.failed ? GPUHSM_REQUEST_FAILED : rv;
}
