/* A batch on the GPU: workers fill, launch and read flights, several under way at once. */
#include "queue/batch/batch.h"

#include "common/secret.h"
#include "common/threads.h"
#include "queue/batch/plan.h"

enum { PREFETCH_DISTANCE = 4 };

static const uint64_t poll_intervals[GPU_BATCH_FLIGHT_KINDS] = {
    [GPU_FLIGHT_BULK] = 50 * MICROSECONDS, [GPU_FLIGHT_SHORT] = 20 * MICROSECONDS
};

/* For a worker that has no flight, and may not wait for one. */
#define RETRY_INTERVAL MILLISECONDS

struct run {
    struct engines *engines;
    const struct queue_batch *batch;
    struct fallback *fallback;
    pthread_t caller;
    struct plan plan;
};

/* A chunk in a flight. A place whose request has been dealt with otherwise counts as padding. */
struct chunk_in_flight {
    struct device *device;
    struct gpu_flight *flight;
    struct chunk chunk;
    const struct queue_key *held[PLAN_KEYS_IN_CHUNK];
    size_t held_count;
};

static void release_chunk(const struct run *run, struct chunk_in_flight *sent)
{
    while (sent->held_count)
        device_release_key(sent->device, sent->held[--sent->held_count]);
    flight_pool_return(&sent->device->pools[run->plan.kind], sent->flight);
}

static bool hold_keys(struct run *run, struct chunk_in_flight *sent)
{
    const struct chunk *chunk = &sent->chunk;
    const size_t step = gpu_kernel_run(chunk->kernel, lane_size(chunk->lane));
    const bool needs_release = lane_algorithm(chunk->lane)->key_release;
    const struct queue_key *last = NULL;
    for (size_t i = 0; i < chunk->count; i += step) {
        struct queue_key *key = run->batch->keys[chunk->indices[i]];
        if (key == last || (!needs_release && key->on[sent->device->number].form))
            continue;
        if (!device_hold_key(sent->device, key))
            return false;
        if (needs_release)
            sent->held[sent->held_count++] = key;
        last = key;
    }
    return true;
}

static void fill_flight(const struct queue_batch *batch, struct chunk_in_flight *sent)
{
    const struct chunk *chunk = &sent->chunk;
    const struct gpu_algorithm *algorithm = lane_algorithm(chunk->lane);
    const struct queue_key *key = batch->keys[chunk->indices[0]];
    const uint32_t device = sent->device->number, size = lane_size(chunk->lane);
    gpu_flight_begin(sent->flight, chunk->kernel, size);
    for (size_t i = 0; i < chunk->count; i++) {
        uint32_t *index = &chunk->indices[i];
        if (algorithm->key_prefetch && i + PREFETCH_DISTANCE < chunk->count)
            algorithm->key_prefetch(batch->keys[index[PREFETCH_DISTANCE]]->on[device].form, size);
        if (*index != PLAN_PADDING)
            key = batch->keys[*index];
        uint8_t *block = gpu_flight_add(sent->flight, key->on[device].form);
        const CK_RV rv = *index == PLAN_PADDING ? CKR_OK : batch->fill(batch->context, *index, block);
        if (rv != CKR_OK) {
            secret_wipe(block, key->request_bytes);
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
    struct chunk *chunk = &sent->chunk;
    const bool runs_lane = !device->retired && device_runs_lane(device, chunk->lane);
    if (runs_lane && (sent->flight || (sent->flight = gpu_flight_new(device->gpu, run->plan.kind))) &&
        hold_keys(run, sent)) {
        if (chunk->kernel == GPU_KERNELS || !gpu_runs(device->gpu, chunk->kernel, lane_size(chunk->lane)))
            chunk->kernel =
                engines_kernel_for(engines, device->gpu, chunk->lane, chunk->company, GPU_KERNELS);
        fill_flight(run->batch, sent);
        gpu_flight_launch(sent->flight);
        return true;
    }
    /* A sound GPU that has no safe kernel for the lane is as one whose kernels do not take the key. */
    const bool retired = engines_retire_if_faulty(engines, device);
    const CK_RV allowed = retired || runs_lane ? engines_allow_retry(engines) : CKR_OK;
    for (size_t i = 0; i < chunk->count; i++)
        if (chunk->indices[i] != PLAN_PADDING)
            fallback_add(run->fallback, chunk->indices[i], allowed);
    release_chunk(run, sent);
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
        fallback_add(run->fallback, index, allowed);
    }
    gpu_flight_end(sent->flight);
    engines_note_flight(run->engines, sent->device, sent->chunk.lane, sent->chunk.kernel, good, bad);
    release_chunk(run, sent);
    return true;
}

static void *run_worker(void *argument)
{
    struct run *run = argument;
    struct plan *plan = &run->plan;
    struct chunk_in_flight sent[DEVICE_BULK_FLIGHTS];
    /* If the many helpers of short flights waited for one too, each return would wake them all. */
    const bool may_wait = plan->kind == GPU_FLIGHT_BULK || pthread_equal(pthread_self(), run->caller);
    for (uint32_t count = 0; count || plan_has_more(plan);) {
        struct chunk_in_flight *next = &sent[count];
        if (count < plan->flights_each && plan_has_more(plan) &&
            (next->device =
                 engines_borrow_flight(run->engines, plan->kind, may_wait && !count, &next->flight))) {
            next->held_count = 0;
            if (plan_next_chunk(plan, &next->chunk))
                count += launch_chunk(run, next);
            else
                release_chunk(run, next);
            continue;
        }
        uint32_t i = 0;
        while (i < count && !finish_chunk(run, &sent[i]))
            i++;
        if (i == count)
            clock_sleep(count ? poll_intervals[plan->kind] : RETRY_INTERVAL);
        else if (i != --count)
            sent[i] = sent[count];
    }
    return NULL;
}

void gpu_batch_run(struct engines *engines, struct fallback *fallback, size_t first,
                   enum gpu_flight_kind kind, const size_t counts[QUEUE_LANES])
{
    const struct queue_batch *batch = fallback->batch;
    struct run run = { .engines = engines, .batch = batch, .fallback = fallback, .caller = pthread_self() };
    if (plan_make(&run.plan, engines, batch, first, kind, counts))
        threads_run_together(run.plan.workers, run_worker, &run);
    else
        for (size_t i = first; i < batch->count; i++)
            if (batch->keys[i] && some_kernel_takes(batch->keys[i]) && counts[batch->keys[i]->lane])
                fallback_add(fallback, (uint32_t)i, CKR_HOST_MEMORY);
    plan_free(&run.plan);
}
