#include "tests/gpu/workload.h"

#include "common/threads.h"
#include "crypto/openssl/context.h"
#include "tests/support/harness.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KEYS = 2 * GPU_SLOTS };

struct workload *workload_open(enum config_engine engine, enum config_kernel kernel, bool may_create_threads)
{
    return workload_open_with(&(struct config){ .engine = engine, .kernel = kernel }, may_create_threads);
}

struct workload *workload_open_with(const struct config *config, bool may_create_threads)
{
    struct workload *workload = test_alloc(sizeof *workload);
    workload->rsa = test_alloc(MOST_KEYS * sizeof(void *));
    workload->keys = test_alloc(MOST_KEYS * sizeof(void *));
    workload->public_keys = test_alloc(MOST_KEYS * sizeof(void *));
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(queue_open(config, may_create_threads, &workload->queue), CKR_OK);
    test_defer(workload_close, workload);
    return workload;
}

void workload_close(void *argument)
{
    struct workload *workload = argument;
    if (!workload->queue)
        return;
    workload_free_keys(workload);
    queue_close(workload->queue);
    workload->queue = NULL;
    crypto_context_close();
}

void workload_add_key(struct workload *workload, const struct rsa_key *rsa)
{
    CHECK(workload->key_count < MOST_KEYS);
    const size_t at = workload->key_count;
    CHECK_EQ(queue_key_new(workload->queue, QUEUE_RSA_PRIVATE, rsa, &workload->keys[at]), CKR_OK);
    CHECK_EQ(queue_key_new(workload->queue, QUEUE_RSA_PUBLIC, rsa, &workload->public_keys[at]), CKR_OK);
    workload->rsa[workload->key_count++] = rsa;
}

void workload_free_keys(struct workload *workload)
{
    while (workload->key_count) {
        queue_key_free(workload->keys[--workload->key_count]);
        queue_key_free(workload->public_keys[workload->key_count]);
    }
    workload->next_sample = 0;
}

struct queue_status workload_status(struct workload *workload)
{
    struct queue_status status;
    queue_get_status(workload->queue, false, &status);
    return status;
}

/* A request's number decides its key and its block. */
static struct queue_key *key_of(const struct workload *workload, uint64_t number)
{
    return (workload->public_operations ? workload->public_keys
                                        : workload->keys)[number % workload->key_count];
}

static struct queue_key *prepare(const struct workload *workload, uint64_t number, uint8_t *block)
{
    sample_block(workload->rsa[number % workload->key_count], number / workload->key_count, block);
    return key_of(workload, number);
}

static void judge(struct workload *workload, uint64_t number, CK_RV rv, const uint8_t *result)
{
    const struct rsa_key *rsa = workload->rsa[number % workload->key_count];
    uint8_t block[RSA_MAX_BYTES];
    if (rv != CKR_OK) {
        CHECK_EQ(rv, workload->tolerated);
        workload->errors++;
        return;
    }
    prepare(workload, number, block);
    CHECK_MSG(workload->public_operations ? sample_is_right(rsa, result, block)
                                          : sample_is_right(rsa, block, result),
              "request %ju, with %zu bits, has a wrong result", (uintmax_t)number, rsa_key_bits(rsa));
}

/* ---- Blocking calls */

struct callers {
    struct workload *workload;
    size_t each;
};

static void *call(void *argument)
{
    const struct callers *callers = argument;
    uint8_t block[RSA_MAX_BYTES];
    for (size_t i = 0; i < callers->each; i++) {
        const uint64_t number = callers->workload->next_sample++;
        struct queue_key *key = prepare(callers->workload, number, block);
        judge(callers->workload, number, queue_run(key, block, block), block);
    }
    return NULL;
}

void workload_run_blocking(struct workload *workload, size_t threads, size_t each)
{
    threads_run_together((uint32_t)threads, call, &(struct callers){ workload, each });
}

/* ---- Polled jobs */

struct polled {
    struct queue_job job;
    uint64_t number;
    size_t started;
    bool pending;
    _Atomic CK_RV outcome;
    uint8_t block[RSA_MAX_BYTES];
};

static void note_outcome(struct queue_job *job, CK_RV rv)
{
    ((struct polled *)job)->outcome = rv;
}

void workload_run_polled(struct workload *workload, size_t in_flight, size_t rounds)
{
    struct polled *jobs = calloc(in_flight, sizeof *jobs);
    CHECK(jobs);
    for (size_t left = in_flight * rounds; left; sched_yield())
        for (struct polled *p = jobs; p < jobs + in_flight; p++) {
            if (p->pending)
                queue_poll(&p->job);
            const CK_RV rv = p->pending ? p->outcome : CKR_PENDING;
            if (rv != CKR_PENDING) {
                judge(workload, p->number, rv, p->block);
                p->pending = false;
                left--;
            }
            if (!p->pending && p->started < rounds) {
                p->number = workload->next_sample++;
                p->outcome = CKR_PENDING;
                queue_submit(&p->job, prepare(workload, p->number, p->block), p->block, p->block,
                             note_outcome);
                p->pending = true;
                p->started++;
            }
        }
    free(jobs);
}

/* ---- Batches. Results are judged afterwards, on all cores. */

struct outcome {
    CK_RV rv;
    _Atomic unsigned finishes;
};

struct batch {
    struct workload *workload;
    uint64_t first;
    size_t count, stride;
    struct outcome *outcomes;
    uint8_t *results;
    _Atomic size_t judged;
};

static CK_RV fill(void *context, size_t index, uint8_t *block)
{
    const struct batch *batch = context;
    prepare(batch->workload, batch->first + index, block);
    return CKR_OK;
}

static void finish(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    const struct batch *batch = context;
    const struct rsa_key *rsa = batch->workload->rsa[(batch->first + index) % batch->workload->key_count];
    batch->outcomes[index].rv = rv;
    batch->outcomes[index].finishes++;
    if (rv == CKR_OK)
        memcpy(batch->results + index * batch->stride, block, rsa_key_size(rsa));
}

static void *judge_batch(void *argument)
{
    struct batch *batch = argument;
    for (size_t i; (i = batch->judged++) < batch->count;) {
        CHECK_EQ(batch->outcomes[i].finishes, 1);
        judge(batch->workload, batch->first + i, batch->outcomes[i].rv, batch->results + i * batch->stride);
    }
    return NULL;
}

void workload_run_batch(struct workload *workload, size_t count)
{
    struct batch batch = { workload, atomic_fetch_add(&workload->next_sample, count), count, .stride = 1 };
    for (size_t i = 0; i < workload->key_count; i++)
        if (batch.stride < rsa_key_size(workload->rsa[i]))
            batch.stride = rsa_key_size(workload->rsa[i]);
    CHECK(workload->key_count > 0);
    struct queue_key **keys = calloc(count, sizeof(void *));
    batch.outcomes = calloc(count, sizeof *batch.outcomes);
    batch.results = calloc(count, batch.stride);
    CHECK(keys && batch.outcomes && batch.results);
    for (size_t i = 0; i < count; i++)
        keys[i] = key_of(workload, batch.first + i);

    queue_run_batch(workload->queue, &(struct queue_batch){ count, keys, fill, finish, &batch });
    threads_run_together(threads_count_cores(), judge_batch, &batch);
    free(batch.results);
    free(batch.outcomes);
    free(keys);
}
