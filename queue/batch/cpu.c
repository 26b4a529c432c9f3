/* A batch on the CPU, spread over the cores. */
#include "queue/batch/batch.h"

#include "common/secret.h"
#include "common/threads.h"

#include <stdlib.h>
#include <sys/param.h>

struct work {
    struct engines *engines;
    const struct queue_batch *batch;
    const uint32_t *indices; /* NULL for all */
    size_t count;
    size_t share; /* what a worker takes at a time: enough to pay for starting its thread */
    bool until_gpu;
    _Atomic size_t next;
};

static void run_request(struct engines *engines, const struct queue_batch *batch, size_t index)
{
    const struct queue_key *key = batch->keys[index];
    uint8_t block[QUEUE_MOST_BYTES];
    if (!key)
        return;
    CK_RV rv = batch->fill(batch->context, index, block);
    if (rv == CKR_OK)
        rv = engines_run_on_cpu(engines, key, block, block);
    batch->finish(batch->context, index, rv, rv == CKR_OK ? block : NULL);
    secret_wipe(block, MAX(key->request_bytes, key->result_bytes));
}

static void *run_shares(void *argument)
{
    struct work *work = argument;
    for (;;) {
        if (work->until_gpu)
            engines_wait_for_turn(work->engines);
        if (work->until_gpu && work->engines->state == GPU_RUNNING)
            return NULL;
        const size_t first = atomic_fetch_add(&work->next, work->share);
        if (first >= work->count)
            return NULL;
        for (size_t i = first; i < first + work->share && i < work->count; i++)
            run_request(work->engines, work->batch, work->indices ? work->indices[i] : i);
    }
}

static size_t spread(struct work *work)
{
    const struct queue_key *example = NULL;
    for (size_t i = 0; !example && i < work->count; i++)
        example = work->batch->keys[work->indices ? work->indices[i] : i];
    work->share = example ? costs_share(example->nominal_time) : work->count + 1;
    const size_t shares = work->count / work->share;
    const uint32_t cores = work->engines->may_create_threads ? work->engines->cores : 1;
    threads_run_together(shares < cores ? (uint32_t)shares : cores, run_shares, work);
    return work->next < work->count ? work->next : work->count;
}

size_t cpu_batch_run_all(struct engines *engines, const struct queue_batch *batch, bool until_gpu)
{
    return spread(
        &(struct work){ .engines = engines, .batch = batch, .count = batch->count, .until_gpu = until_gpu });
}

bool fallback_init(struct fallback *fallback, const struct queue_batch *batch, size_t room)
{
    *fallback = (struct fallback){ .batch = batch, .indices = malloc(room * sizeof *fallback->indices) };
    return fallback->indices;
}

void fallback_add(struct fallback *fallback, uint32_t index, CK_RV allowed)
{
    if (allowed == CKR_OK)
        fallback->indices[fallback->count++] = index;
    else
        fallback->batch->finish(fallback->batch->context, index, allowed, NULL);
}

void fallback_finish(struct fallback *fallback, struct engines *engines)
{
    spread(&(struct work){ .engines = engines,
                           .batch = fallback->batch,
                           .indices = fallback->indices,
                           .count = fallback->count });
    free(fallback->indices);
}
