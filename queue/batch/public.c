/*
 * The GPU is done with a request sooner than the host can read, copy and judge it. So many feeders work at
 * once, each on a flight of its own, and take the requests in their order, whatever their keys.
 */
#include "queue/batch/public.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/threads.h"
#include "crypto/openssl/context.h"
#include "queue/batch/batch.h"

#include <sys/param.h>

enum {
    MOST_FEEDERS = UNIT_PUBLIC_FLIGHTS / 2,
    REQUESTS_PER_FEEDER = 512, /* enough to pay for its thread */
    FEWEST_FOR_GPU = 16,       /* a core needs longer for these than a flight does */
    PUBLIC_PER_PRIVATE = 16,   /* operations that cost a core the same */
    PREFETCH_DISTANCE = 4,
};

#define HELPERS_NAP MILLISECONDS

struct run {
    struct engines *engines;
    const struct queue_batch *batch;
    struct leftovers leftovers;
    pthread_t caller;
    size_t share; /* what a feeder takes at a time */
    CACHE_ALIGNED _Atomic size_t next;
};

struct feeder {
    struct run *run;
    struct unit *unit;
    struct gpu_public_flight *flight;
    size_t count;
    uint32_t indices[GPU_PUBLIC_ROOM]; /* of the requests aboard */
    uint8_t block[4 * GPU_MAX_BLOCK_WORDS];
};

static void board(struct feeder *feeder, size_t index)
{
    const struct queue_batch *batch = feeder->run->batch;
    const struct gpu_public_key *key = unit_public_key(feeder->unit, batch->keys[index]);
    const CK_RV rv = key ? batch->fill(batch->context, index, feeder->block)
                         : fail(CKR_HOST_MEMORY, "no memory for a public key");
    if (rv != CKR_OK) {
        batch->finish(batch->context, index, rv, NULL);
        return;
    }
    gpu_public_flight_add(feeder->flight, key, feeder->block);
    feeder->indices[feeder->count++] = (uint32_t)index;
}

static void fly(struct feeder *feeder)
{
    struct run *run = feeder->run;
    size_t bad = 0;
    CK_RV allowed = CKR_OK;
    gpu_public_flight_fly(feeder->flight);
    for (size_t i = 0; i < feeder->count; i++) {
        const uint8_t *result = gpu_public_flight_result(feeder->flight, i);
        if (result) {
            run->batch->finish(run->batch->context, feeder->indices[i], CKR_OK, result);
            continue;
        }
        if (!bad++)
            allowed = engines_allow_retry(run->engines);
        leftovers_add(&run->leftovers, feeder->indices[i], allowed);
    }
    gpu_public_flight_end(feeder->flight);
    engines_note_flight(run->engines, feeder->unit, GPU_KERNEL_PUBLIC, feeder->count - bad, bad);
    feeder->count = 0;
}

static void send_size(struct feeder *feeder, uint32_t size, size_t first, size_t end)
{
    struct queue_key *const *keys = feeder->run->batch->keys;
    const size_t capacity = gpu_public_flight_begin(feeder->flight, size);
    for (size_t i = first; i < end; i++) {
        if (!keys[i] || keys[i]->public_size != size)
            continue;
        if (i + PREFETCH_DISTANCE < end && keys[i + PREFETCH_DISTANCE])
            gpu_public_key_prefetch(keys[i + PREFETCH_DISTANCE]->on[feeder->unit->number].public_key, size);
        board(feeder, i);
        if (feeder->count == capacity)
            fly(feeder);
    }
    if (feeder->count)
        fly(feeder);
}

/* Gives the feeder a flight, unless the GPU has failed or memory is short. */
static bool make_ready(struct engines *engines, struct feeder *feeder)
{
    struct unit *unit = feeder->unit;
    if (unit->retired)
        return false;
    if (!feeder->flight) {
        crypto_library_enter();
        if (gpu_load_kernel(unit->gpu, GPU_KERNEL_PUBLIC))
            feeder->flight = gpu_public_flight_new(unit->gpu, GPU_PUBLIC_ROOM);
        crypto_library_leave();
    }
    if (!feeder->flight)
        engines_retire_if_unsound(engines, unit);
    return feeder->flight;
}

static void send_share(struct feeder *feeder, size_t first, size_t end)
{
    struct run *run = feeder->run;
    const bool ready = make_ready(run->engines, feeder);
    const CK_RV allowed = ready ? CKR_OK : engines_allow_retry(run->engines);
    for (size_t i = first; i < end; i++) {
        const struct queue_key *key = run->batch->keys[i];
        if (key && (!ready || key->public_size == GPU_SIZES))
            leftovers_add(&run->leftovers, (uint32_t)i, allowed);
    }
    for (uint32_t size = 0; ready && size < GPU_SIZES; size++)
        send_size(feeder, size, first, end);
}

/* Only the batch's caller stands in line for a flight. With helpers there too, each would wake them all. */
static void *feed(void *argument)
{
    struct run *run = argument;
    struct feeder feeder = { .run = run };
    const size_t count = run->batch->count;
    const bool waits = pthread_equal(pthread_self(), run->caller);
    while (run->next < count) {
        void *flight;
        if (!(feeder.unit = engines_borrow_flight(run->engines, UNIT_PUBLIC, waits, &flight))) {
            clock_sleep(HELPERS_NAP);
            continue;
        }
        const size_t first = atomic_fetch_add(&run->next, run->share);
        feeder.flight = flight;
        if (first < count)
            send_share(&feeder, first, MIN(first + run->share, count));
        flight_pool_return(&feeder.unit->pools[UNIT_PUBLIC], feeder.flight);
    }
    secret_wipe(feeder.block, sizeof feeder.block);
    return NULL;
}

static void run_on_gpu(struct engines *engines, const struct queue_batch *batch, size_t first)
{
    const size_t count = batch->count - first;
    const uint32_t most = engines->may_create_threads ? MIN(engines->cores, MOST_FEEDERS) : 1;
    const size_t feeders = MIN(howmany(count, REQUESTS_PER_FEEDER), most);
    struct run run = { .engines = engines,
                       .batch = batch,
                       .caller = pthread_self(),
                       .share = MIN(howmany(count, feeders), GPU_PUBLIC_ROOM),
                       .next = first };
    if (leftovers_init(&run.leftovers, batch, count))
        threads_run_together((uint32_t)feeders, feed, &run);
    else
        batch_refuse(batch, first, fail(CKR_HOST_MEMORY, "no memory for a batch of %zu requests", count));
    leftovers_finish(&run.leftovers, engines);
}

/* Counts the requests whose keys the kernel takes, but no further than the limit. */
static size_t count_takers(const struct queue_batch *batch, size_t limit)
{
    size_t takers = 0;
    for (size_t i = 0; i < batch->count && takers < limit; i++)
        takers += batch->keys[i] && batch->keys[i]->public_size < GPU_SIZES;
    return takers;
}

/* Works on the CPU unless the GPU gains, or until it runs. Returns how many requests it has done. */
static size_t begin_on_cpu(struct engines *engines, const struct queue_batch *batch)
{
    const size_t takers = count_takers(batch, engines->state == GPU_DORMANT ? SIZE_MAX : FEWEST_FOR_GPU);
    if (engines->engine != CONFIG_ENGINE_AUTO || takers < FEWEST_FOR_GPU)
        return cpu_batch_run_all(engines, batch, false);
    const size_t work = takers / PUBLIC_PER_PRIVATE;
    engines_note_demand(engines, 0, work, work > engines->cores);
    if (engines->state != GPU_RUNNING)
        return cpu_batch_run_all(engines, batch, true);
    return engines_all_have(engines, gpu_public_is_fast) ? 0 : cpu_batch_run_all(engines, batch, false);
}

void public_batch_run(struct engines *engines, const struct queue_batch *batch)
{
    const bool forced = engines->engine == CONFIG_ENGINE_CUDA;
    const CK_RV rv = forced ? engines_require(engines) : CKR_OK;
    const size_t done = forced ? 0 : begin_on_cpu(engines, batch);
    if (rv != CKR_OK)
        batch_refuse(batch, 0, rv);
    else if (done < batch->count)
        run_on_gpu(engines, batch, done);
}
