#include "queue/gpu_batch.h"

#include "common/clock.h"
#include "common/secret.h"
#include "queue/cpu_batch.h"
#include "queue/plan.h"
#include "queue/threads.h"

enum {
    /* Below this many requests the narrow tile is done before the wide one has finished its first tiles. */
    FEWEST_FOR_WIDE = 4096,
    REQUESTS_PER_FEEDER = 16384,
    MOST_FEEDERS = 3,
};

#define POLL_INTERVAL (50 * MICROSECONDS)

struct run {
    struct engines *engines;
    struct flight_pool *flights;
    const struct queue_batch *batch;
    uint32_t flights_each;
    pthread_mutex_t plan_lock;
    struct plan plan;
    struct leftovers leftovers;
};

/* A parcel in a flight. A place whose request has been dealt with otherwise counts as a filler. */
struct shipment {
    struct gpu_flight *flight;
    struct parcel parcel;
    struct gpu_key *held[PLAN_KEYS_IN_PARCEL];
    size_t held_count;
};

static void release_shipment(struct run *run, struct shipment *shipment)
{
    while (shipment->held_count)
        gpu_key_release(shipment->held[--shipment->held_count]);
    flight_pool_return(run->flights, shipment->flight);
}

static bool hold_keys(struct run *run, struct shipment *shipment)
{
    const struct parcel *parcel = &shipment->parcel;
    const size_t step = gpu_kernel_run(parcel->kernel, parcel->size);
    const struct gpu_key *last = NULL;
    for (size_t i = 0; i < parcel->count; i += step) {
        struct gpu_key *key = run->batch->keys[parcel->indices[i]]->gpu;
        if (key == last)
            continue;
        if (!engines_hold_key(run->engines, key))
            return false;
        last = shipment->held[shipment->held_count++] = key;
    }
    return true;
}

static void fill_flight(const struct queue_batch *batch, struct shipment *shipment)
{
    const struct queue_key *key = batch->keys[shipment->parcel.indices[0]];
    gpu_flight_begin(shipment->flight, shipment->parcel.kernel, shipment->parcel.size);
    for (size_t i = 0; i < shipment->parcel.count; i++) {
        uint32_t *index = &shipment->parcel.indices[i];
        if (*index != PLAN_FILLER)
            key = batch->keys[*index];
        uint8_t *block = gpu_flight_add(shipment->flight, key->gpu);
        const CK_RV rv = *index == PLAN_FILLER ? CKR_OK : batch->fill(batch->context, *index, block);
        if (rv != CKR_OK) {
            secret_wipe(block, key->block_bytes);
            batch->finish(batch->context, *index, rv, NULL);
            *index = PLAN_FILLER;
        }
    }
}

/* Sends the shipment's parcel off, or else disposes of it and returns false. */
static bool ship(struct run *run, struct shipment *shipment)
{
    struct engines *engines = run->engines;
    const bool ready =
        engines->state == GPU_RUNNING &&
        (shipment->flight || (shipment->flight = gpu_flight_new(engines->gpu, GPU_FLIGHT_BULK))) &&
        hold_keys(run, shipment);
    if (ready) {
        fill_flight(run->batch, shipment);
        gpu_flight_launch(shipment->flight);
        return true;
    }
    const CK_RV allowed = engines_allow_retry(engines);
    for (size_t i = 0; i < shipment->parcel.count; i++)
        if (shipment->parcel.indices[i] != PLAN_FILLER)
            leftovers_add(&run->leftovers, shipment->parcel.indices[i], allowed);
    release_shipment(run, shipment);
    return false;
}

/* Finishes the shipment's requests if its flight is over. */
static bool receive(struct run *run, struct shipment *shipment)
{
    const enum gpu_flight_state state = gpu_flight_poll(shipment->flight);
    size_t good = 0, bad = 0;
    CK_RV allowed = CKR_OK;
    if (state == GPU_FLIGHT_UNDER_WAY)
        return false;
    for (size_t i = 0; i < shipment->parcel.count; i++) {
        const uint32_t index = shipment->parcel.indices[i];
        if (index == PLAN_FILLER)
            continue;
        const uint8_t *result = state == GPU_FLIGHT_LANDED ? gpu_flight_result(shipment->flight, i) : NULL;
        if (result) {
            run->batch->finish(run->batch->context, index, CKR_OK, result);
            good++;
            continue;
        }
        if (!bad++)
            allowed = engines_allow_retry(run->engines);
        leftovers_add(&run->leftovers, index, allowed);
    }
    gpu_flight_end(shipment->flight);
    engines_note_flight(run->engines, shipment->parcel.kernel, good, bad);
    release_shipment(run, shipment);
    return true;
}

static bool take_parcel(struct run *run, struct parcel *parcel)
{
    pthread_mutex_lock(&run->plan_lock);
    const bool taken = plan_next_parcel(&run->plan, parcel);
    pthread_mutex_unlock(&run->plan_lock);
    return taken;
}

static void *feed(void *argument)
{
    struct run *run = argument;
    struct shipment shipments[BULK_FLIGHTS];
    uint32_t count = 0;
    for (bool more = true; more || count;) {
        struct shipment *next = &shipments[count];
        void *flight;
        if (more && count < run->flights_each && flight_pool_borrow(run->flights, count == 0, &flight)) {
            next->flight = flight;
            next->held_count = 0;
            if ((more = take_parcel(run, &next->parcel)))
                count += ship(run, next);
            else
                release_shipment(run, next);
            continue;
        }
        uint32_t i = 0;
        while (i < count && !receive(run, &shipments[i]))
            i++;
        if (i == count)
            clock_sleep(POLL_INTERVAL);
        else if (i != --count)
            shipments[i] = shipments[count];
    }
    return NULL;
}

static enum plan_tiles choose_tiles(const struct engines *engines, size_t count)
{
    if (engines->kernel == CONFIG_KERNEL_WIDE)
        return PLAN_WIDE;
    const bool wide = engines->kernel == CONFIG_KERNEL_AUTO && gpu_has_kernel(engines->gpu, GPU_KERNEL_WIDE);
    return wide && count >= FEWEST_FOR_WIDE ? PLAN_FULL_TILES : PLAN_NARROW;
}

void gpu_batch_run(struct engines *engines, struct flight_pool *flights, const struct queue_batch *batch,
                   size_t first)
{
    const size_t count = batch->count - first;
    struct run run = { .engines = engines, .flights = flights, .batch = batch };
    const bool planned = leftovers_init(&run.leftovers, batch, count) &&
                         plan_make(&run.plan, engines, batch, first, choose_tiles(engines, count));
    for (size_t i = first; i < batch->count; i++)
        if (batch->keys[i] && !(planned && batch->keys[i]->gpu))
            leftovers_add(&run.leftovers, (uint32_t)i, planned ? CKR_OK : CKR_HOST_MEMORY);

    if (planned) {
        size_t feeders = engines->may_create_threads ? 1 + count / REQUESTS_PER_FEEDER : 1;
        feeders = feeders < MOST_FEEDERS ? feeders : MOST_FEEDERS;
        run.flights_each = BULK_FLIGHTS / (uint32_t)feeders;
        pthread_mutex_init(&run.plan_lock, NULL);
        threads_run_together((uint32_t)feeders, feed, &run);
        pthread_mutex_destroy(&run.plan_lock);
    }
    plan_free(&run.plan);
    leftovers_finish(&run.leftovers, engines);
}

void gpu_batch_free_flight(void *flight)
{
    gpu_flight_free(flight);
}
