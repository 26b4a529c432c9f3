/* A batch on the GPU: a few workers fill, launch and read large flights, several under way at once. */
#include "queue/batch/batch.h"

#include "common/clock.h"
#include "common/secret.h"
#include "common/threads.h"
#include "queue/batch/plan.h"

#include <sys/param.h>

enum { MOST_WORKERS = 3 }; /* to a GPU */

#define POLL_INTERVAL (50 * MICROSECONDS)

struct run {
    struct engines *engines;
    const struct queue_batch *batch;
    uint32_t flights_each;
    struct plan plan;
    struct fallback fallback;
};

/* A chunk in a flight. A place whose request has been dealt with otherwise counts as padding. */
struct chunk_in_flight {
    struct device *device;
    struct gpu_flight *flight;
    struct chunk chunk;
    struct gpu_key *held[PLAN_KEYS_IN_CHUNK];
    size_t held_count;
};

static void release_chunk(struct chunk_in_flight *sent)
{
    while (sent->held_count)
        gpu_key_release(sent->held[--sent->held_count]);
    flight_pool_return(&sent->device->pools[DEVICE_BULK], sent->flight);
}

static bool hold_keys(struct run *run, struct chunk_in_flight *sent)
{
    const struct chunk *chunk = &sent->chunk;
    const size_t step = gpu_kernel_run(chunk->kernel, chunk->size);
    const struct queue_key *last = NULL;
    for (size_t i = 0; i < chunk->count; i += step) {
        struct queue_key *key = run->batch->keys[chunk->indices[i]];
        if (key == last)
            continue;
        if (!(sent->held[sent->held_count] = device_hold_key(sent->device, key)))
            return false;
        sent->held_count++;
        last = key;
    }
    return true;
}

static void fill_flight(const struct queue_batch *batch, struct chunk_in_flight *sent)
{
    const struct queue_key *key = batch->keys[sent->chunk.indices[0]];
    gpu_flight_begin(sent->flight, sent->chunk.kernel, sent->chunk.size);
    for (size_t i = 0; i < sent->chunk.count; i++) {
        uint32_t *index = &sent->chunk.indices[i];
        if (*index != PLAN_PADDING)
            key = batch->keys[*index];
        uint8_t *block = gpu_flight_add(sent->flight, key->on[sent->device->number].private_key);
        const CK_RV rv = *index == PLAN_PADDING ? CKR_OK : batch->fill(batch->context, *index, block);
        if (rv != CKR_OK) {
            secret_wipe(block, key->block_bytes);
            batch->finish(batch->context, *index, rv, NULL);
            *index = PLAN_PADDING;
        }
    }
}

/* Launches the chunk, or else leaves its requests to the fallback and returns false. */
static bool launch_chunk(struct run *run, struct chunk_in_flight *sent)
{
    struct engines *engines = run->engines;
    struct device *device = sent->device;
    const bool usable = !device->retired,
               safe = usable && gpu_runs(device->gpu, GPU_KERNEL_NARROW, sent->chunk.size);
    const bool ready = safe &&
                       (sent->flight || (sent->flight = gpu_flight_new(device->gpu, GPU_FLIGHT_BULK))) &&
                       hold_keys(run, sent);
    if (ready) {
        if (!gpu_runs(device->gpu, sent->chunk.kernel, sent->chunk.size))
            sent->chunk.kernel = GPU_KERNEL_NARROW;
        fill_flight(run->batch, sent);
        gpu_flight_launch(sent->flight);
        return true;
    }
    engines_retire_if_faulty(engines, device);
    const CK_RV allowed = usable && !safe ? CKR_OK : engines_allow_retry(engines);
    for (size_t i = 0; i < sent->chunk.count; i++)
        if (sent->chunk.indices[i] != PLAN_PADDING)
            fallback_add(&run->fallback, sent->chunk.indices[i], allowed);
    release_chunk(sent);
    return false;
}

/* Finishes the chunk's requests if its flight is over. */
static bool finish_chunk(struct run *run, struct chunk_in_flight *sent)
{
    const enum gpu_flight_state state = gpu_flight_poll(sent->flight);
    size_t good = 0, bad = 0;
    CK_RV allowed = CKR_OK;
    if (state == GPU_FLIGHT_UNDER_WAY)
        return false;
    for (size_t i = 0; i < sent->chunk.count; i++) {
        const uint32_t index = sent->chunk.indices[i];
        if (index == PLAN_PADDING)
            continue;
        const uint8_t *result = state == GPU_FLIGHT_COMPLETE ? gpu_flight_result(sent->flight, i) : NULL;
        if (result) {
            run->batch->finish(run->batch->context, index, CKR_OK, result);
            good++;
            continue;
        }
        if (!bad++)
            allowed = engines_allow_retry(run->engines);
        fallback_add(&run->fallback, index, allowed);
    }
    gpu_flight_end(sent->flight);
    engines_note_flight(run->engines, sent->device, sent->chunk.kernel, good, bad);
    release_chunk(sent);
    return true;
}

static void *run_worker(void *argument)
{
    struct run *run = argument;
    struct chunk_in_flight sent[DEVICE_BULK_FLIGHTS];
    uint32_t count = 0;
    for (bool more = true; more || count;) {
        struct chunk_in_flight *next = &sent[count];
        void *flight;
        if (more && count < run->flights_each &&
            (next->device = engines_borrow_flight(run->engines, DEVICE_BULK, count == 0, &flight))) {
            next->flight = flight;
            next->held_count = 0;
            if (plan_next_chunk(&run->plan, &next->chunk, &more))
                count += launch_chunk(run, next);
            else
                release_chunk(next);
            continue;
        }
        uint32_t i = 0;
        while (i < count && !finish_chunk(run, &sent[i]))
            i++;
        if (i == count)
            clock_sleep(POLL_INTERVAL);
        else if (i != --count)
            sent[i] = sent[count];
    }
    return NULL;
}

void gpu_batch_run(struct engines *engines, const struct queue_batch *batch, size_t first)
{
    const size_t count = batch->count - first;
    struct run run = { .engines = engines, .batch = batch };
    const bool planned =
        fallback_init(&run.fallback, batch, count) && plan_make(&run.plan, engines, batch, first);
    for (size_t i = first; i < batch->count; i++)
        if (batch->keys[i] && !(planned && some_kernel_takes(batch->keys[i])))
            fallback_add(&run.fallback, (uint32_t)i, planned ? CKR_OK : CKR_HOST_MEMORY);

    if (planned) {
        const uint32_t most = engines->may_create_threads ? MOST_WORKERS * engines->device_count : 1;
        const uint32_t workers = (uint32_t)MAX(1, MIN(run.plan.workers, most));
        const uint32_t flights = DEVICE_BULK_FLIGHTS * engines->device_count;
        run.flights_each = MIN((flights + workers - 1) / workers, DEVICE_BULK_FLIGHTS);
        threads_run_together(workers, run_worker, &run);
    }
    plan_free(&run.plan);
    fallback_finish(&run.fallback, engines);
}
