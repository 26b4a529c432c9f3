#include "queue/engines.h"

#include "common/threads.h"

#include <stdio.h>

void engines_init(struct engines *engines, const struct config *config, uint32_t most_devices,
                  bool may_create_threads)
{
    *engines = (struct engines){ .engine = config->engine,
                                 .kernel = config->kernel,
                                 .may_create_threads = may_create_threads,
                                 .cores = threads_count_cores(),
                                 .most_devices = most_devices,
                                 .hangs_before = gpu_count_hangs(),
                                 .state = config->engine == CONFIG_ENGINE_CPU ? GPU_UNUSABLE : GPU_DORMANT };
    if (config->engine == CONFIG_ENGINE_AUTO && !may_create_threads) {
        engines->state = GPU_UNUSABLE;
        engines->report =
            (struct gpu_report){ .problem =
                                     "the application forbids threads, which a GPU's driver would start" };
    }
    engines->running_engine = config->engine == CONFIG_ENGINE_OPENCL ? GPU_ENGINE_OPENCL : GPU_ENGINE_CUDA;
    costs_init(&engines->costs, engines->cores);
    for (uint32_t i = 0; i < most_devices; i++)
        device_init(&engines->devices[i], i);
    pthread_mutex_init(&engines->lock, NULL);
    pthread_cond_init(&engines->changed, NULL);
}

void engines_destroy(struct engines *engines)
{
    if (engines->has_starter)
        pthread_join(engines->starter, NULL);
    for (uint32_t i = 0; i < engines->most_devices; i++)
        device_destroy(&engines->devices[i]);
    pthread_cond_destroy(&engines->changed);
    pthread_mutex_destroy(&engines->lock);
}

bool engines_may_use_cpu(const struct engines *engines)
{
    return engines->engine == CONFIG_ENGINE_AUTO || engines->engine == CONFIG_ENGINE_CPU;
}

/* ---- The CPU */

void engines_wait_for_turn(struct engines *engines)
{
    if (engines->state != GPU_STARTING)
        return;
    pthread_mutex_lock(&engines->lock);
    while (engines->state == GPU_STARTING && engines->cpu_busy && engines->cpu_busy + 1 >= engines->cores)
        pthread_cond_wait(&engines->changed, &engines->lock);
    /* A batch's worker may find nothing left to do, and would then wake nobody. */
    if (!engines->cpu_busy)
        pthread_cond_signal(&engines->changed);
    pthread_mutex_unlock(&engines->lock);
}

CK_RV engines_run_on_cpu(struct engines *engines, const struct queue_key *key, const uint8_t *in,
                         uint8_t *out)
{
    const bool has_a_core = ++engines->cpu_busy <= engines->cores;
    const bool matters =
        engines->engine == CONFIG_ENGINE_AUTO && engines->state != GPU_UNUSABLE && some_kernel_takes(key);
    const uint64_t begun = matters ? clock_now() : 0;
    const CK_RV rv = algorithms[key->algorithm].run_on_cpu(key->material, in, out);
    const bool kept_it = engines->cpu_busy-- <= engines->cores;
    engines->cpu_operations[key->algorithm]++;
    if (matters && has_a_core && kept_it && rv == CKR_OK &&
        (costs_samples(begun) || !costs_is_brief(&engines->costs, key)))
        costs_note_cpu(&engines->costs, key, clock_now() - begun);
    if (engines->state == GPU_STARTING) {
        pthread_mutex_lock(&engines->lock);
        pthread_cond_signal(&engines->changed);
        pthread_mutex_unlock(&engines->lock);
    }
    return rv;
}

/* ---- GPUs that have started */

bool engines_all_have(struct engines *engines, bool (*predicate)(const struct gpu *gpu))
{
    bool all = true;
    for (struct device *device = engines->devices; device < engines->devices + engines->device_count;
         device++)
        if (device_enter(device)) {
            all = all && predicate(device->gpu);
            device_leave(device);
        }
    return all;
}

static uint32_t next_turn(struct engines *engines, uint32_t count)
{
    return count > 1 ? engines->turn++ : 0;
}

struct device *engines_least_busy(struct engines *engines)
{
    const uint32_t count = engines->device_count, turn = next_turn(engines, count);
    struct device *best = &engines->devices[turn % count];
    for (uint32_t i = 1; i < count; i++) {
        struct device *device = &engines->devices[(turn + i) % count];
        if (!device->retired && (best->retired || device->users < best->users))
            best = device;
    }
    return best;
}

/* A faster GPU returns its flights sooner, and so gets more of the work. */
struct device *engines_borrow_flight(struct engines *engines, enum gpu_flight_kind kind, bool wait,
                                     struct gpu_flight **flight)
{
    const uint32_t count = engines->device_count, turn = next_turn(engines, count);
    struct device *last_resort = engines->devices;
    for (uint32_t i = 0; i < count; i++) {
        struct device *device = &engines->devices[(turn + i) % count];
        if (device->retired)
            continue;
        if (flight_pool_borrow(&device->pools[kind], false, flight))
            return device;
        last_resort = device;
    }
    return wait && flight_pool_borrow(&last_resort->pools[kind], true, flight) ? last_resort : NULL;
}

bool engines_retire_if_faulty(struct engines *engines, struct device *device)
{
    const char *why = device->retired ? NULL : device_problem(device);
    if (!why)
        return device->retired;
    pthread_mutex_lock(&engines->lock);
    if (!device->retired) {
        /* A call that fails outside a flight has not been counted yet. */
        engines->gpu_faults += !device->has_had_fault;
        engines->gpus_failed |= 1U << device->index;
        if (!engines->starting)
            engines_plan_retry_inlock(engines);
        if (--engines->gpus_running == 0) {
            snprintf(engines->report.problem, sizeof engines->report.problem, "%s", why);
            if (engines->state == GPU_RUNNING)
                engines->state = GPU_UNUSABLE;
        }
        device->retired = true;
        log_error("no longer using the GPU %s: %s", device->name, why);
    }
    pthread_mutex_unlock(&engines->lock);
    return true;
}

/* Unasked, never sDPF: the narrow tile is faster at every size and count. */
enum gpu_kernel engines_kernel_for(const struct engines *engines, const struct gpu *gpu, uint32_t lane,
                                   size_t requests, enum gpu_kernel beside)
{
    const struct gpu_algorithm *algorithm = lane_algorithm(lane);
    const uint32_t size = lane_size(lane);
    if (engines->kernel == CONFIG_KERNEL_AUTO || algorithm != &gpu_rsa_private)
        return costs_choose_kernel(&engines->costs, gpu, lane, requests, beside);
    const enum gpu_kernel named =
        engines->kernel == CONFIG_KERNEL_SDPF
            ? gpu_quickest_kernel(gpu, GPU_KERNEL_SDPF_4, GPU_KERNEL_SDPF_16, size, requests)
        : engines->kernel == CONFIG_KERNEL_LATENCY ? GPU_KERNEL_LATENCY
                                                   : GPU_KERNEL_NARROW;
    return gpu_runs(gpu, named, size) ? named : algorithm->first_kernel;
}

void engines_note_flight(struct engines *engines, struct device *device, uint32_t lane,
                         enum gpu_kernel kernel, size_t good, size_t bad)
{
    size_t bucket = 0;
    while (bucket + 1 < QUEUE_FLIGHT_BUCKETS && good + bad > queue_flight_bucket_limit(bucket))
        bucket++;
    engines->flights_by_size[bucket]++;
    engines->gpu_operations[lane / GPU_SIZES] += good;
    if (gpu_kernel_is_wide(kernel))
        engines->wide_operations += good;
    if (kernel == GPU_KERNEL_LATENCY)
        engines->latency_operations += good;
    if (bad) {
        device_note_fault(device);
        engines->gpu_faults++;
        log_error("GPU fault: %zu of %zu results were missing or wrong, and were withheld", bad, good + bad);
        engines_retire_if_faulty(engines, device);
    }
}

CK_RV engines_allow_retry(const struct engines *engines)
{
    if (engines->engine == CONFIG_ENGINE_AUTO)
        return CKR_OK;
    return fail(CKR_DEVICE_ERROR, "the GPU failed an operation, and GPUHSM_ENGINE rules out the CPU");
}

void engines_get_status(struct engines *engines, struct queue_status *status)
{
    *status = (struct queue_status){ .cpu_operations = engines->cpu_operations[QUEUE_RSA_PRIVATE],
                                     .gpu_operations = engines->gpu_operations[QUEUE_RSA_PRIVATE],
                                     .wide_operations = engines->wide_operations,
                                     .latency_operations = engines->latency_operations,
                                     .gpu_faults = engines->gpu_faults,
                                     .cpu_public_operations = engines->cpu_operations[QUEUE_RSA_PUBLIC],
                                     .gpu_public_operations = engines->gpu_operations[QUEUE_RSA_PUBLIC] };
    for (size_t i = 0; i < QUEUE_FLIGHT_BUCKETS; i++)
        status->gpu_batches += status->flights_by_size[i] = engines->flights_by_size[i];
    const bool named = !engines_may_use_cpu(engines);
    pthread_mutex_lock(&engines->lock);
    status->gpus_running = engines->gpus_running;
    status->gpus_failed = (uint32_t)__builtin_popcount(engines->gpus_failed);
    snprintf(status->device, sizeof status->device, "%s", engines->report.device);
    snprintf(status->problem, sizeof status->problem, "%s", engines->report.problem);
    if (engines->state == GPU_UNUSABLE)
        status->engine = named ? NULL : "cpu";
    else
        status->engine =
            named || engines->state == GPU_RUNNING ? gpu_engine_name(engines->running_engine) : "cpu";
    pthread_mutex_unlock(&engines->lock);
}
