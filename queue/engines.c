#include "queue/engines.h"

#include "common/threads.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <stdio.h>

/* About a CPU second. Starting CUDA costs a third of that, and C_Finalize has to wait for it. */
enum { BACKLOG_THAT_STARTS_GPU = 2048 };

void engines_init(struct engines *engines, const struct config *config, uint32_t most_devices,
                  bool may_create_threads)
{
    *engines = (struct engines){ .engine = config->engine,
                                 .kernel = config->kernel,
                                 .may_create_threads = may_create_threads,
                                 .cores = threads_count_cores(),
                                 .most_devices = most_devices,
                                 .state = config->engine == CONFIG_ENGINE_CPU ? GPU_UNUSABLE : GPU_DORMANT };
    pthread_mutex_init(&engines->lock, NULL);
    pthread_cond_init(&engines->changed, NULL);
}

void engines_destroy(struct engines *engines)
{
    if (engines->has_starter)
        pthread_join(engines->starter, NULL);
    while (engines->device_count)
        device_destroy(&engines->devices[--engines->device_count]);
    pthread_cond_destroy(&engines->changed);
    pthread_mutex_destroy(&engines->lock);
}

bool engines_may_use_cpu(const struct engines *engines)
{
    return engines->engine == CONFIG_ENGINE_AUTO || engines->engine == CONFIG_ENGINE_CPU;
}

static const char *named_engine(const struct engines *engines)
{
    return engines->engine == CONFIG_ENGINE_CUDA ? "cuda" : "opencl";
}

/* ---- Finding and opening the GPUs that the settings allow */

/* Returns NULL, or why the kernel that the settings name cannot run. */
static const char *prepare_named_kernel(struct gpu *gpu, enum config_kernel named)
{
    if (named == CONFIG_KERNEL_WIDE && !gpu_has_kernel(gpu, GPU_KERNEL_WIDE))
        return "GPUHSM_KERNEL is wide, which needs a Hopper GPU and kernels built for sm_90";
    if (named != CONFIG_KERNEL_SDPF)
        return NULL;
    for (enum gpu_kernel kernel = GPU_KERNEL_SDPF_4; kernel <= GPU_KERNEL_SDPF_16; kernel++)
        if (!gpu_load_kernel(gpu, kernel))
            return gpu_failure(gpu) ? gpu_failure(gpu) : "GPUHSM_KERNEL is sdpf, which needs CUDA";
    return NULL;
}

static struct gpu *open_gpu(const struct engines *engines, enum gpu_engine engine, uint32_t index,
                            struct gpu_report *report)
{
    const struct gpu_choice choice = { .engine = engine,
                                       .index = index,
                                       .may_create_threads = engines->may_create_threads,
                                       .allow_cpu = engines->engine == CONFIG_ENGINE_OPENCL };
    struct gpu *gpu = gpu_open(&choice, random_bytes, report);
    const char *problem = gpu ? prepare_named_kernel(gpu, engines->kernel) : NULL;
    if (!problem)
        return gpu;
    snprintf(report->problem, sizeof report->problem, "%s", problem);
    report->fault = gpu_failure(gpu);
    gpu_close(gpu);
    return NULL;
}

/* Goes on past a GPU that cannot be used, up to the first index at which the driver has none. */
static void open_engine(struct engines *engines, enum gpu_engine engine, struct gpu_report *report)
{
    for (uint32_t index = 0; index < engines->most_devices; index++) {
        struct gpu_report found;
        struct gpu *gpu = open_gpu(engines, engine, index, &found);
        if (index == 0 || (gpu && !engines->device_count))
            *report = found;
        if (gpu) {
            log_info("started the GPU: %s", found.device);
            device_init(&engines->devices[engines->device_count], engines->device_count, gpu, found.device);
            engines->device_count++;
        } else if (found.fault) {
            log_error("not using the GPU %s: %s", found.device, found.problem);
            engines->gpu_faults++;
            engines->gpus_failed++;
        } else if (*found.device && engines->most_devices > 1) {
            log_info("not using the GPU %s: %s", found.device, found.problem);
        }
        if (!*found.device)
            return;
    }
}

/* Where neither engine has a GPU, the report gives both reasons. */
static void fall_back_on_opencl(struct engines *engines, struct gpu_report *report)
{
    const struct gpu_report cuda = *report;
    struct gpu_report opencl = { 0 };
    log_info("not using CUDA: %s", cuda.problem);
    open_engine(engines, GPU_ENGINE_OPENCL, &opencl);
    if (*opencl.device || opencl.fault)
        *report = opencl;
    if (!engines->device_count && !opencl.fault)
        snprintf(report->problem, sizeof report->problem, "%.140s; %.113s", cuda.problem, opencl.problem);
}

/* Fills in the devices, and counts their faults. The report is of the first, or says why there is none. */
static void open_devices(struct engines *engines, struct gpu_report *report)
{
    const bool any_kernel = engines->kernel == CONFIG_KERNEL_AUTO;
    if (engines->engine != CONFIG_ENGINE_OPENCL)
        open_engine(engines, GPU_ENGINE_CUDA, report);
    else if (any_kernel)
        open_engine(engines, GPU_ENGINE_OPENCL, report);
    else
        *report = (struct gpu_report){ .problem = "GPUHSM_KERNEL names a kernel that only CUDA has" };

    /* A GPU that has failed under CUDA gets no second chance. */
    if (engines->engine == CONFIG_ENGINE_AUTO && any_kernel && !engines->device_count &&
        !engines->gpus_failed)
        fall_back_on_opencl(engines, report);
}

/* ---- Starting them on demand */

static void *start(void *argument)
{
    struct engines *engines = argument;
    struct gpu_report report = { 0 };
    crypto_context_enter();
    open_devices(engines, &report);
    crypto_context_leave();
    if (!engines->device_count && !report.fault && engines->engine == CONFIG_ENGINE_AUTO)
        log_info("staying on the CPU: %s", report.problem);

    pthread_mutex_lock(&engines->lock);
    engines->report = report;
    engines->gpus_running = engines->device_count;
    engines->state = engines->device_count ? GPU_RUNNING : GPU_UNUSABLE;
    pthread_cond_broadcast(&engines->changed);
    pthread_mutex_unlock(&engines->lock);
    return NULL;
}

static void begin_starting(struct engines *engines, bool in_background)
{
    pthread_mutex_lock(&engines->lock);
    bool mine = engines->state == GPU_DORMANT;
    if (mine) {
        engines->state = GPU_STARTING;
        engines->has_starter = in_background && threads_create(&engines->starter, start, engines);
        mine = !engines->has_starter;
    }
    pthread_mutex_unlock(&engines->lock);
    if (mine)
        start(engines);
}

void engines_start_gpu(struct engines *engines)
{
    begin_starting(engines, false);
    pthread_mutex_lock(&engines->lock);
    while (engines->state == GPU_STARTING)
        pthread_cond_wait(&engines->changed, &engines->lock);
    pthread_mutex_unlock(&engines->lock);
}

CK_RV engines_require(struct engines *engines)
{
    if (engines_may_use_cpu(engines) || engines->state == GPU_RUNNING)
        return CKR_OK;
    engines_start_gpu(engines);
    if (engines->state == GPU_RUNNING)
        return CKR_OK;
    /* The report no longer changes. */
    return fail(CKR_DEVICE_ERROR, "GPUHSM_ENGINE is %s, which cannot run: %s", named_engine(engines),
                engines->report.problem);
}

void engines_note_demand(struct engines *engines, uint32_t size, size_t operations, bool cores_busy)
{
    static const uint32_t relative_cost[GPU_SIZES] = { 1, 3, 7 };
    if (engines->state != GPU_DORMANT)
        return;
    const uint64_t work = operations * relative_cost[size];
    if (!cores_busy) {
        /* An estimate, so a lost update does no harm. */
        const uint64_t backlog = engines->backlog;
        if (backlog)
            engines->backlog = backlog > work ? backlog - work : 0;
    } else if (atomic_fetch_add(&engines->backlog, work) + work >= BACKLOG_THAT_STARTS_GPU) {
        begin_starting(engines, engines->may_create_threads);
    }
}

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

/* ---- The CPU */

CK_RV engines_run_on_cpu(struct engines *engines, const struct queue_key *key, const uint8_t *in,
                         uint8_t *out)
{
    engines->cpu_busy++;
    CK_RV rv = rsa_key_private(key->rsa, in, out);
    engines->cpu_busy--;
    engines->cpu_operations++;
    if (engines->state == GPU_STARTING) {
        pthread_mutex_lock(&engines->lock);
        pthread_cond_signal(&engines->changed);
        pthread_mutex_unlock(&engines->lock);
    }
    return rv;
}

CK_RV engines_run_public_on_cpu(struct engines *engines, const struct queue_key *key, const uint8_t *in,
                                uint8_t *out)
{
    engines->cpu_public_operations++;
    return rsa_key_public(key->rsa, in, out);
}

/* ---- GPUs that have started */

bool engines_all_have(const struct engines *engines, bool (*predicate)(const struct gpu *gpu))
{
    for (const struct device *device = engines->devices; device < engines->devices + engines->device_count;
         device++)
        if (!predicate(device->gpu))
            return false;
    return true;
}

struct device *engines_least_busy(struct engines *engines)
{
    struct device *best = engines->devices;
    for (struct device *device = best + 1; device < engines->devices + engines->device_count; device++)
        if (!device->retired && (best->retired || device->jobs < best->jobs))
            best = device;
    return best;
}

/* A faster GPU returns its flights sooner, and so gets more of the work. */
struct device *engines_borrow_flight(struct engines *engines, enum device_pool pool, bool wait, void **flight)
{
    const uint32_t count = engines->device_count, turn = count > 1 ? engines->turn++ : 0;
    struct device *last_resort = engines->devices;
    for (uint32_t i = 0; i < count; i++) {
        struct device *device = &engines->devices[(turn + i) % count];
        if (device->retired)
            continue;
        if (flight_pool_borrow(&device->pools[pool], false, flight))
            return device;
        last_resort = device;
    }
    return wait && flight_pool_borrow(&last_resort->pools[pool], true, flight) ? last_resort : NULL;
}

void engines_retire_if_faulty(struct engines *engines, struct device *device)
{
    const char *why = device->retired ? NULL : device_problem(device);
    if (!why)
        return;
    pthread_mutex_lock(&engines->lock);
    if (!device->retired) {
        /* A call that fails outside a flight has not been counted yet. */
        engines->gpu_faults += device->faults == 0;
        engines->gpus_failed++;
        if (--engines->gpus_running == 0) {
            snprintf(engines->report.problem, sizeof engines->report.problem, "%s", why);
            engines->state = GPU_UNUSABLE;
        }
        device->retired = true;
        log_error("no longer using the GPU %s: %s", device->name, why);
    }
    pthread_mutex_unlock(&engines->lock);
}

/* Unasked, never sDPF: the narrow tile is faster at every size and count. */
enum gpu_kernel engines_kernel_for(const struct engines *engines, uint32_t size, size_t requests)
{
    const struct gpu *gpu = engines->devices[0].gpu;
    switch (engines->kernel) {
    case CONFIG_KERNEL_AUTO:
        return gpu_quickest_kernel(gpu, GPU_KERNEL_NARROW, GPU_KERNEL_LATENCY, size, requests);
    case CONFIG_KERNEL_SDPF:
        return gpu_quickest_kernel(gpu, GPU_KERNEL_SDPF_4, GPU_KERNEL_SDPF_16, size, requests);
    case CONFIG_KERNEL_LATENCY:
        return GPU_KERNEL_LATENCY;
    default:
        return GPU_KERNEL_NARROW;
    }
}

void engines_note_flight(struct engines *engines, struct device *device, enum gpu_kernel kernel, size_t good,
                         size_t bad)
{
    size_t bucket = 0;
    while (bucket + 1 < QUEUE_FLIGHT_BUCKETS && good + bad > queue_flight_bucket_limit(bucket))
        bucket++;
    engines->flights_by_size[bucket]++;
    *(kernel == GPU_KERNEL_PUBLIC ? &engines->gpu_public_operations : &engines->gpu_operations) += good;
    if (kernel == GPU_KERNEL_WIDE)
        engines->wide_operations += good;
    if (kernel == GPU_KERNEL_LATENCY)
        engines->latency_operations += good;
    if (bad) {
        device->faults++;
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
    *status = (struct queue_status){ .cpu_operations = engines->cpu_operations,
                                     .gpu_operations = engines->gpu_operations,
                                     .wide_operations = engines->wide_operations,
                                     .latency_operations = engines->latency_operations,
                                     .gpu_faults = engines->gpu_faults,
                                     .cpu_public_operations = engines->cpu_public_operations,
                                     .gpu_public_operations = engines->gpu_public_operations };
    for (size_t i = 0; i < QUEUE_FLIGHT_BUCKETS; i++)
        status->gpu_batches += status->flights_by_size[i] = engines->flights_by_size[i];
    const bool named = !engines_may_use_cpu(engines);
    pthread_mutex_lock(&engines->lock);
    status->gpus_running = engines->gpus_running;
    status->gpus_failed = engines->gpus_failed;
    snprintf(status->device, sizeof status->device, "%s", engines->report.device);
    snprintf(status->problem, sizeof status->problem, "%s", engines->report.problem);
    if (engines->state == GPU_UNUSABLE)
        status->engine = named ? NULL : "cpu";
    else if (engines->state == GPU_RUNNING)
        status->engine = gpu_engine_name(engines->devices[0].gpu);
    else
        status->engine = named ? named_engine(engines) : "cpu";
    pthread_mutex_unlock(&engines->lock);
}
