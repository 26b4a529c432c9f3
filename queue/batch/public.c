/*
 * The GPU is done with a request sooner than the host can read, copy and check it. So many workers work at
 * once, each on a flight of its own, and take the requests in their order, whatever their keys.
 */
#include "queue/batch/batch.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/threads.h"
#include "crypto/openssl/context.h"

#include <sys/param.h>

enum {
    MOST_WORKERS = DEVICE_PUBLIC_FLIGHTS / 2,
    REQUESTS_PER_WORKER = 512, /* enough to pay for its thread */
    FEWEST_FOR_GPU = 16,       /* a core needs longer for these than a flight does */
    PUBLIC_PER_PRIVATE = 16,   /* operations that cost a core the same */
    PREFETCH_DISTANCE = 4,
};

#define RETRY_INTERVAL MILLISECONDS

struct run {
    struct engines *engines;
    const struct queue_batch *batch;
    struct fallback fallback;
    pthread_t caller;
    size_t share; /* what a worker takes at a time */
    CACHE_ALIGNED _Atomic size_t next;
};

struct worker {
    struct run *run;
    struct device *device;
    struct gpu_public_flight *flight;
    size_t count;
    uint32_t indices[GPU_PUBLIC_ROOM]; /* of the requests in the flight */
    uint8_t block[4 * GPU_MAX_BLOCK_WORDS];
};

static void add_request(struct worker *worker, size_t index)
{
    const struct queue_batch *batch = worker->run->batch;
    const struct gpu_public_key *key = device_public_key(worker->device, batch->keys[index]);
    const CK_RV rv = key ? batch->fill(batch->context, index, worker->block)
                         : fail(CKR_HOST_MEMORY, "no memory for a public key");
    if (rv != CKR_OK) {
        batch->finish(batch->context, index, rv, NULL);
        return;
    }
    gpu_public_flight_add(worker->flight, key, worker->block);
    worker->indices[worker->count++] = (uint32_t)index;
}

static void run_flight(struct worker *worker)
{
    struct run *run = worker->run;
    size_t bad = 0;
    CK_RV allowed = CKR_OK;
    gpu_public_flight_run(worker->flight);
    for (size_t i = 0; i < worker->count; i++) {
        const uint8_t *result = gpu_public_flight_result(worker->flight, i);
        if (result) {
            run->batch->finish(run->batch->context, worker->indices[i], CKR_OK, result);
            continue;
        }
        if (!bad++)
            allowed = engines_allow_retry(run->engines);
        fallback_add(&run->fallback, worker->indices[i], allowed);
    }
    gpu_public_flight_end(worker->flight);
    engines_note_flight(run->engines, worker->device, GPU_KERNEL_PUBLIC, worker->count - bad, bad);
    worker->count = 0;
}

static void send_size(struct worker *worker, uint32_t size, size_t first, size_t end)
{
    struct queue_key *const *keys = worker->run->batch->keys;
    const size_t capacity = gpu_public_flight_begin(worker->flight, size);
    for (size_t i = first; i < end; i++) {
        if (!keys[i] || keys[i]->public_size != size)
            continue;
        if (i + PREFETCH_DISTANCE < end && keys[i + PREFETCH_DISTANCE])
            gpu_public_key_prefetch(keys[i + PREFETCH_DISTANCE]->on[worker->device->number].public_key, size);
        add_request(worker, i);
        if (worker->count == capacity)
            run_flight(worker);
    }
    if (worker->count)
        run_flight(worker);
}

/* Gives the worker a flight, unless the GPU has failed or memory is short. */
static bool prepare_flight(struct engines *engines, struct worker *worker)
{
    struct device *device = worker->device;
    if (device->retired)
        return false;
    if (!worker->flight) {
        crypto_context_enter();
        if (gpu_load_kernel(device->gpu, GPU_KERNEL_PUBLIC))
            worker->flight = gpu_public_flight_new(device->gpu, GPU_PUBLIC_ROOM);
        crypto_context_leave();
    }
    if (!worker->flight)
        engines_retire_if_faulty(engines, device);
    return worker->flight;
}

static void send_share(struct worker *worker, size_t first, size_t end)
{
    struct run *run = worker->run;
    const bool ready = prepare_flight(run->engines, worker);
    const CK_RV allowed = ready ? CKR_OK : engines_allow_retry(run->engines);
    for (size_t i = first; i < end; i++) {
        const struct queue_key *key = run->batch->keys[i];
        if (key && (!ready || key->public_size == GPU_SIZES))
            fallback_add(&run->fallback, (uint32_t)i, allowed);
    }
    for (uint32_t size = 0; ready && size < GPU_SIZES; size++)
        send_size(worker, size, first, end);
}

/* Only the batch's caller waits for a flight. With helpers there too, each would wake them all. */
static void *run_worker(void *argument)
{
    struct run *run = argument;
    struct worker worker = { .run = run };
    const size_t count = run->batch->count;
    const bool waits = pthread_equal(pthread_self(), run->caller);
    while (run->next < count) {
        void *flight;
        if (!(worker.device = engines_borrow_flight(run->engines, DEVICE_PUBLIC, waits, &flight))) {
            clock_sleep(RETRY_INTERVAL);
            continue;
        }
        const size_t first = atomic_fetch_add(&run->next, run->share);
        worker.flight = flight;
        if (first < count)
            send_share(&worker, first, MIN(first + run->share, count));
        flight_pool_return(&worker.device->pools[DEVICE_PUBLIC], worker.flight);
    }
    secret_wipe(worker.block, sizeof worker.block);
    return NULL;
}

static void run_on_gpu(struct engines *engines, const struct queue_batch *batch, size_t first)
{
    const size_t count = batch->count - first;
    const uint32_t most = engines->may_create_threads ? MIN(engines->cores, MOST_WORKERS) : 1;
    const size_t workers = MIN(howmany(count, REQUESTS_PER_WORKER), most);
    struct run run = { .engines = engines,
                       .batch = batch,
                       .caller = pthread_self(),
                       .share = MIN(howmany(count, workers), GPU_PUBLIC_ROOM),
                       .next = first };
    if (fallback_init(&run.fallback, batch, count))
        threads_run_together((uint32_t)workers, run_worker, &run);
    else
        batch_refuse(batch, first, fail(CKR_HOST_MEMORY, "no memory for a batch of %zu requests", count));
    fallback_finish(&run.fallback, engines);
}

/* Counts the requests whose keys the kernel takes, but no further than the limit. */
static size_t count_eligible(const struct queue_batch *batch, size_t limit)
{
    size_t eligible = 0;
    for (size_t i = 0; i < batch->count && eligible < limit; i++)
        eligible += batch->keys[i] && batch->keys[i]->public_size < GPU_SIZES;
    return eligible;
}

/* Works on the CPU unless the GPU gains, or until it runs. Returns how many requests it has done. */
static size_t begin_on_cpu(struct engines *engines, const struct queue_batch *batch)
{
    const size_t eligible = count_eligible(batch, engines->state == GPU_DORMANT ? SIZE_MAX : FEWEST_FOR_GPU);
    if (engines->engine != CONFIG_ENGINE_AUTO || eligible < FEWEST_FOR_GPU)
        return cpu_batch_run_all(engines, batch, false);
    const size_t work = eligible / PUBLIC_PER_PRIVATE;
    engines_note_demand(engines, 0, work, work > engines->cores);
    if (engines->state != GPU_RUNNING)
        return cpu_batch_run_all(engines, batch, true);
    return engines_all_have(engines, gpu_public_is_fast) ? 0 : cpu_batch_run_all(engines, batch, false);
}

void public_batch_run(struct engines *engines, const struct queue_batch *batch)
{
    const bool forced = engines->engine == CONFIG_ENGINE_CUDA;
    const CK_RV rv = forced || engines_may_use_cpu(engines) ? engines_require(engines) : CKR_OK;
    const size_t done = forced ? 0 : begin_on_cpu(engines, batch);
    if (rv != CKR_OK)
        batch_refuse(batch, 0, rv);
    else if (done < batch->count)
        run_on_gpu(engines, batch, done);
}
