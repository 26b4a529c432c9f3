#include "queue/batch/gpu.h"

#include "common/clock.h"
#include "common/secret.h"
#include "common/threads.h"
#include "queue/batch/batch.h"
#include "queue/batch/plan.h"

#include <sys/param.h>

enum {
    /* Below this many requests the narrow tile is done before the wide one has finished its first tiles. */
    FEWEST_FOR_WIDE = 4096,
    REQUESTS_PER_FEEDER = 16384,
    MOST_FEEDERS = 3, /* to a GPU */
};

#define POLL_INTERVAL (50 * MICROSECONDS)

struct run {
    struct engines *engines;
    const struct queue_batch *batch;
    uint32_t flights_each;
    pthread_mutex_t plan_lock;
    struct plan plan;
    struct leftovers leftovers;
};

/* A parcel in a flight. A place whose request has been dealt with otherwise counts as a filler. */
struct shipment {
    struct unit *unit;
    struct gpu_flight *flight;
    struct parcel parcel;
    struct gpu_key *held[PLAN_KEYS_IN_PARCEL];
    size_t held_count;
};

static void release_shipment(struct shipment *shipment)
{
    while (shipment->held_count)
        gpu_key_release(shipment->held[--shipment->held_count]);
    flight_pool_return(&shipment->unit->pools[UNIT_BULK], shipment->flight);
}

static bool hold_keys(struct run *run, struct shipment *shipment)
{
    const struct parcel *parcel = &shipment->parcel;
    const size_t step = gpu_kernel_run(parcel->kernel, parcel->size);
    const struct queue_key *last = NULL;
    for (size_t i = 0; i < parcel->count; i += step) {
        struct queue_key *key = run->batch->keys[parcel->indices[i]];
        if (key == last)
            continue;
        if (!(shipment->held[shipment->held_count] = unit_hold_key(shipment->unit, key)))
            return false;
        shipment->held_count++;
        last = key;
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
        uint8_t *block = gpu_flight_add(shipment->flight, key->on[shipment->unit->number].private_key);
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
    struct unit *unit = shipment->unit;
    const bool ready =
        !unit->retired &&
        (shipment->flight || (shipment->flight = gpu_flight_new(unit->gpu, GPU_FLIGHT_BULK))) &&
        hold_keys(run, shipment);
    if (ready) {
        fill_flight(run->batch, shipment);
        gpu_flight_launch(shipment->flight);
        return true;
    }
    engines_retire_if_unsound(engines, unit);
    const CK_RV allowed = engines_allow_retry(engines);
    for (size_t i = 0; i < shipment->parcel.count; i++)
        if (shipment->parcel.indices[i] != PLAN_FILLER)
            leftovers_add(&run->leftovers, shipment->parcel.indices[i], allowed);
    release_shipment(shipment);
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
    engines_note_flight(run->engines, shipment->unit, shipment->parcel.kernel, good, bad);
    release_shipment(shipment);
    return true;
}

static bool take_parcel(struct run *run, struct parcel *parcel, bool *more)
{
    pthread_mutex_lock(&run->plan_lock);
    const bool taken = plan_next_parcel(&run->plan, parcel);
    *more = run->plan.next < run->plan.ends[PLAN_SECTIONS - 1];
    pthread_mutex_unlock(&run->plan_lock);
    return taken;
}

static void *feed(void *argument)
{
    struct run *run = argument;
    struct shipment shipments[UNIT_BULK_FLIGHTS];
    uint32_t count = 0;
    for (bool more = true; more || count;) {
        struct shipment *next = &shipments[count];
        void *flight;
        if (more && count < run->flights_each &&
            (next->unit = engines_borrow_flight(run->engines, UNIT_BULK, count == 0, &flight))) {
            next->flight = flight;
            next->held_count = 0;
            if (take_parcel(run, &next->parcel, &more))
                count += ship(run, next);
            else
                release_shipment(next);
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

static bool has_wide_tile(const struct gpu *gpu)
{
    return gpu_has_kernel(gpu, GPU_KERNEL_WIDE);
}

static enum plan_tiles choose_tiles(const struct engines *engines, size_t count)
{
    if (engines->kernel == CONFIG_KERNEL_WIDE)
        return PLAN_WIDE;
    const bool wide = engines->kernel == CONFIG_KERNEL_AUTO && engines_all_have(engines, has_wide_tile);
    return wide && count >= FEWEST_FOR_WIDE ? PLAN_FULL_TILES : PLAN_NARROW;
}

void gpu_batch_run(struct engines *engines, const struct queue_batch *batch, size_t first)
{
    const size_t count = batch->count - first;
    struct run run = { .engines = engines, .batch = batch };
    const bool planned = leftovers_init(&run.leftovers, batch, count) &&
                         plan_make(&run.plan, engines, batch, first, choose_tiles(engines, count));
    for (size_t i = first; i < batch->count; i++)
        if (batch->keys[i] && !(planned && batch->keys[i]->size < GPU_SIZES))
            leftovers_add(&run.leftovers, (uint32_t)i, planned ? CKR_OK : CKR_HOST_MEMORY);

    if (planned) {
        const uint32_t most_helpers =
            engines->may_create_threads ? MOST_FEEDERS * engines->unit_count - 1 : 0;
        const uint32_t feeders = 1 + (uint8_t)MIN(count / REQUESTS_PER_FEEDER, most_helpers);
        run.flights_each = MIN(UNIT_BULK_FLIGHTS * engines->unit_count / feeders, UNIT_BULK_FLIGHTS);
        pthread_mutex_init(&run.plan_lock, NULL);
        threads_run_together(feeders, feed, &run);
        pthread_mutex_destroy(&run.plan_lock);
    }
    plan_free(&run.plan);
    leftovers_finish(&run.leftovers, engines);
}
