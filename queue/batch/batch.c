#include "queue/batch/batch.h"

#include "common/log.h"

/* A batch's requests by lane. The last entries are for those that no kernel takes. */
struct survey {
    size_t counts[QUEUE_LANES + 1];
    double nominal_times[QUEUE_LANES + 1]; /* of each lane's first request */
};

static struct survey survey_from(const struct queue_batch *batch, size_t first)
{
    struct survey survey = { 0 };
    for (size_t i = first; i < batch->count; i++) {
        const struct queue_key *key = batch->keys[i];
        if (!key || survey.counts[key->lane]++)
            continue;
        survey.nominal_times[key->lane] = key->nominal_time;
    }
    return survey;
}

static bool needs_engine(const struct queue_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->keys[i] && batch->keys[i]->needs_engine)
            return true;
    return false;
}

static struct load load_of(const struct engines *engines, const struct survey *survey, uint32_t lane)
{
    const struct flight_pool *pool = &engines->devices->pools[lane_algorithm(lane)->batch_flights];
    return (struct load){ .lane = lane,
                          .callers = engines->batches,
                          .flights = pool->size * engines->device_count,
                          .requests = survey->counts[lane],
                          .nominal_time = survey->nominal_times[lane] };
}

/* Returns a bit for each lane that is for the GPU. */
static uint32_t choose_lanes(struct engines *engines, const struct survey *survey)
{
    uint32_t lanes = 0;
    for (uint32_t lane = 0; lane < QUEUE_LANES; lane++)
        if (survey->counts[lane]) {
            const struct load load = load_of(engines, survey, lane);
            lanes |= engines_choose_gpu(engines, &load) || !engines_may_use_cpu(engines) ? 1U << lane : 0;
        }
    return lanes;
}

static void refuse(const struct queue_batch *batch, size_t first, CK_RV rv)
{
    for (size_t i = first; i < batch->count; i++)
        if (batch->keys[i])
            batch->finish(batch->context, i, rv, NULL);
}

/* Runs the chosen lanes that use one kind of flight. The time of a lane that runs alone tells what it costs.
 */
static void run_kind(struct engines *engines, struct fallback *fallback, size_t first,
                     const struct survey *survey, uint32_t lanes, enum gpu_flight_kind kind)
{
    size_t counts[QUEUE_LANES] = { 0 }, used = 0;
    struct load load;
    for (uint32_t lane = 0; lane < QUEUE_LANES; lane++)
        if (lanes >> lane & 1 && lane_algorithm(lane)->batch_flights == kind) {
            counts[lane] = survey->counts[lane];
            load = load_of(engines, survey, lane);
            used++;
        }
    if (!used)
        return;
    const size_t left_before = fallback->count;
    const uint64_t begun = clock_now();
    gpu_batch_run(engines, fallback, first, kind, counts);
    if (used == 1 && fallback->count == left_before)
        costs_note_gpu(&engines->costs, &load, clock_now() - begun);
}

static void run_on_both(struct engines *engines, const struct queue_batch *batch, size_t first,
                        const struct survey *survey, uint32_t lanes)
{
    struct fallback fallback;
    size_t for_cpu = 0;
    if (!fallback_init(&fallback, batch, batch->count - first)) {
        refuse(batch, first, fail(CKR_HOST_MEMORY, "no memory for a batch of %zu requests", batch->count));
        return;
    }
    for (uint32_t lane = 0; lane <= QUEUE_LANES; lane++)
        for_cpu += lanes >> lane & 1 ? 0 : survey->counts[lane];
    for (size_t i = first; fallback.count < for_cpu; i++)
        if (batch->keys[i] && !(lanes >> batch->keys[i]->lane & 1))
            fallback_add(&fallback, (uint32_t)i, CKR_OK);
    for (enum gpu_flight_kind kind = 0; kind < GPU_BATCH_FLIGHT_KINDS; kind++)
        run_kind(engines, &fallback, first, survey, lanes, kind);
    fallback_finish(&fallback, engines);
}

void batch_run_on_engines(struct engines *engines, const struct queue_batch *batch)
{
    struct survey survey = survey_from(batch, 0);
    const CK_RV rv = needs_engine(batch) ? engines_require(engines) : CKR_OK;
    if (rv != CKR_OK) {
        refuse(batch, 0, rv);
        return;
    }
    engines->batches++;
    const bool was_running = engines->state == GPU_RUNNING;
    const uint32_t lanes = choose_lanes(engines, &survey);
    if (lanes) {
        run_on_both(engines, batch, 0, &survey, lanes);
    } else {
        const size_t done = cpu_batch_run_all(engines, batch, !was_running);
        if (done < batch->count) {
            survey = survey_from(batch, done);
            run_on_both(engines, batch, done, &survey, choose_lanes(engines, &survey));
        }
    }
    engines->batches--;
}
