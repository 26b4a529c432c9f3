/* A batch on the CPU, spread over the cores. */
#include "queue/batch/batch.h"

#include "common/secret.h"
#include "common/threads.h"

#include <stdlib.h>

/* What a worker takes at a time: enough to pay for starting its thread. */
enum { PRIVATE_SHARE = 1, PUBLIC_SHARE = 16 };

struct work {
    struct engines *engines;
    const struct queue_batch *batch;
    const uint32_t *indices; /* NULL for all */
    size_t count, share;
    bool until_gpu;
    _Atomic size_t next;
};

static void run_request(struct engines *engines, const struct queue_batch *batch, size_t index)
{
    const struct queue_key *key = batch->keys[index];
    uint8_t block[RSA_MAX_BYTES];
    if (!key)
        return;
    CK_RV rv = batch->fill(batch->context, index, block);
    if (rv == CKR_OK)
        rv = batch->public_operation ? engines_run_public_on_cpu(engines, key, block, block)
                                     : engines_run_on_cpu(engines, key, block, block);
    batch->finish(batch->context, index, rv, rv == CKR_OK ? block : NULL);
    secret_wipe(block, key->block_bytes);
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
    work->share = work->batch->public_operation ? PUBLIC_SHARE : PRIVATE_SHARE;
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

void batch_refuse(const struct queue_batch *batch, size_t first, CK_RV rv)
{
    for (size_t i = first; i < batch->count; i++)
        if (batch->keys[i])
            batch->finish(batch->context, i, rv, NULL);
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
