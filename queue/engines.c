#include "queue/engines.h"

#include "common/clock.h"
#include "common/threads.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <stdio.h>
#include <sys/param.h>

/* About a CPU second. Starting CUDA costs a third of that, and C_Finalize has to wait for it. */
enum { BACKLOG_THAT_STARTS_GPU = 2048 };

/* The wait before a GPU is tried again doubles each time, unless it has served for the longest wait. */
#define FIRST_RETRY_DELAY (30 * SECONDS)
#define LONGEST_RETRY_DELAY (3600 * SECONDS)

/* What a GPU has when it hangs can never be freed. */
enum { HANGS_THAT_END_RETRIES = 3 };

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
    report->fault = report->may_pass = gpu_failure(gpu);
    gpu_close(gpu);
    return NULL;
}

/* What one attempt to fill the vacant places comes to. */
struct attempt {
    struct gpu_report report; /* of the first GPU that started, or else of the first that was tried */
    uint32_t started;
    bool found_suitable; /* a GPU that may yet run under this engine */
    bool worth_retrying;
};

/* A vacant place, unless there is none or the GPU with that index has one already. */
static struct device *place_for(struct engines *engines, uint32_t index)
{
    struct device *vacant = NULL;
    for (struct device *device = engines->devices + engines->most_devices; device-- > engines->devices;)
        if (!device->gpu)
            vacant = device;
        else if (device->index == index)
            return NULL;
    return vacant;
}

static void note_opened(struct engines *engines, enum gpu_engine engine, uint32_t index,
                        struct device *device, struct gpu *gpu, const struct gpu_report *found)
{
    if (gpu)
        log_info("started the GPU: %s", found->device);
    else if (found->fault)
        log_error("not using the GPU %s: %s", found->device, found->problem);
    else if (*found->device)
        log_info("not using the GPU %s: %s", found->device, found->problem);
    pthread_mutex_lock(&engines->lock);
    if (gpu) {
        device_install(device, gpu, index, found->device);
        engines->device_count = MAX(engines->device_count, device->number + 1);
        engines->running_engine = engine;
        engines->gpus_running++;
        engines->gpus_failed &= ~(1U << index);
    } else if (found->fault) {
        engines->gpu_faults++;
        engines->gpus_failed |= 1U << index;
    }
    pthread_mutex_unlock(&engines->lock);
}

/* Goes on past a GPU that cannot be used, up to the first index at which the driver has none. */
static struct attempt open_engine(struct engines *engines, enum gpu_engine engine)
{
    struct attempt attempt = { 0 };
    for (uint32_t index = 0, tried = 0; index < CONFIG_MOST_GPUS; index++) {
        struct device *device = place_for(engines, index);
        struct gpu_report found;
        if (!device)
            continue;
        struct gpu *gpu = open_gpu(engines, engine, index, &found);
        if (!tried++ || (gpu && !attempt.started))
            attempt.report = found;
        note_opened(engines, engine, index, device, gpu, &found);
        attempt.started += gpu != NULL;
        attempt.worth_retrying |= !gpu && found.may_pass;
        attempt.found_suitable |= gpu || found.fault || (*found.device && found.may_pass);
        if (!*found.device)
            break;
    }
    return attempt;
}

/* Where neither engine has a GPU, the report gives both reasons. */
static struct attempt fall_back_on_opencl(struct engines *engines, const struct attempt *cuda)
{
    log_info("not using CUDA: %s", cuda->report.problem);
    const struct attempt opencl = open_engine(engines, GPU_ENGINE_OPENCL);
    struct attempt both = opencl;
    if (!*opencl.report.device && !opencl.report.fault)
        both.report = cuda->report;
    if (!opencl.started && !opencl.report.fault)
        snprintf(both.report.problem, sizeof both.report.problem, "%.140s; %.113s", cuda->report.problem,
                 opencl.report.problem);
    both.worth_retrying |= cuda->worth_retrying && !opencl.started;
    return both;
}

static struct attempt open_devices(struct engines *engines)
{
    const bool any_kernel = engines->kernel == CONFIG_KERNEL_AUTO;
    if (engines->device_count)
        return open_engine(engines, engines->running_engine);
    if (engines->engine == CONFIG_ENGINE_OPENCL && !any_kernel)
        return (struct attempt){ .report.problem = "GPUHSM_KERNEL names a kernel that only CUDA has" };
    if (engines->engine == CONFIG_ENGINE_OPENCL)
        return open_engine(engines, GPU_ENGINE_OPENCL);
    /* A GPU that has failed under CUDA, or is short of memory, would do no better under OpenCL. */
    const struct attempt cuda = open_engine(engines, GPU_ENGINE_CUDA);
    const bool falls_back = engines->engine == CONFIG_ENGINE_AUTO && any_kernel && !cuda.found_suitable;
    return falls_back && !engines->gpus_failed ? fall_back_on_opencl(engines, &cuda) : cuda;
}

/* ---- Starting them on demand, and again after they have been retired */

static void plan_retry_inlock(struct engines *engines)
{
    const uint64_t now = clock_now_coarse();
    if (engines->retry_at || gpu_count_hangs() - engines->hangs_before >= HANGS_THAT_END_RETRIES)
        return;
    if (now - engines->started_at > LONGEST_RETRY_DELAY)
        engines->retry_delay = 0;
    engines->retry_delay = MIN(MAX(2 * engines->retry_delay, FIRST_RETRY_DELAY), LONGEST_RETRY_DELAY);
    engines->retry_at = now + engines->retry_delay;
}

/* A retired GPU is closed and reopened, so it passes every known-answer test before it sees a key. */
static void *start(void *argument)
{
    struct engines *engines = argument;
    crypto_context_enter();
    for (uint32_t i = 0; i < engines->device_count; i++)
        if (engines->devices[i].retired)
            device_vacate(&engines->devices[i]);
    const struct attempt attempt = open_devices(engines);
    crypto_context_leave();
    if (!engines->device_count && !attempt.report.fault && engines->engine == CONFIG_ENGINE_AUTO)
        log_info("staying on the CPU: %s", attempt.report.problem);

    pthread_mutex_lock(&engines->lock);
    if (engines->state != GPU_RUNNING &&
        (attempt.started ? engines->gpus_running > 0 : *attempt.report.problem != 0))
        engines->report = attempt.report;
    engines->state = engines->gpus_running ? GPU_RUNNING : GPU_UNUSABLE;
    engines->started_at = clock_now_coarse();
    engines->starting = false;
    if ((attempt.worth_retrying || engines->gpus_failed) && engines->gpus_running < engines->most_devices)
        plan_retry_inlock(engines);
    pthread_cond_broadcast(&engines->changed);
    pthread_mutex_unlock(&engines->lock);
    return NULL;
}

static bool retry_is_due(const struct engines *engines)
{
    const uint64_t retry_at = engines->retry_at;
    return retry_at && clock_now_coarse() >= retry_at;
}

static void begin_starting(struct engines *engines, bool in_background)
{
    pthread_mutex_lock(&engines->lock);
    bool mine = !engines->starting && (engines->state == GPU_DORMANT || retry_is_due(engines));
    if (mine) {
        if (engines->state == GPU_DORMANT)
            engines->state = GPU_STARTING;
        engines->starting = true;
        engines->retry_at = 0;
        if (engines->has_starter)
            pthread_join(engines->starter, NULL);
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
    const bool can_work = engines_may_use_cpu(engines) || engines->state == GPU_RUNNING;
    if (can_work && retry_is_due(engines))
        begin_starting(engines, engines->may_create_threads);
    if (can_work)
        return CKR_OK;
    engines_start_gpu(engines);
    pthread_mutex_lock(&engines->lock);
    const struct gpu_report report = engines->report;
    const bool running = engines->state == GPU_RUNNING;
    pthread_mutex_unlock(&engines->lock);
    return running ? CKR_OK
                   : fail(CKR_DEVICE_ERROR, "GPUHSM_ENGINE is %s, which cannot run: %s",
                          named_engine(engines), report.problem);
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

struct device *engines_least_busy(struct engines *engines)
{
    struct device *best = engines->devices;
    for (struct device *device = best + 1; device < engines->devices + engines->device_count; device++)
        if (!device->retired && (best->retired || device->users < best->users))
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
            plan_retry_inlock(engines);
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
enum gpu_kernel engines_kernel_for(const struct engines *engines, size_t requests)
{
    return engines->kernel == CONFIG_KERNEL_SDPF ? gpu_sdpf_kernel(requests) : GPU_KERNEL_NARROW;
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
    *status = (struct queue_status){ .cpu_operations = engines->cpu_operations,
                                     .gpu_operations = engines->gpu_operations,
                                     .wide_operations = engines->wide_operations,
                                     .gpu_faults = engines->gpu_faults,
                                     .cpu_public_operations = engines->cpu_public_operations,
                                     .gpu_public_operations = engines->gpu_public_operations };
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
    else if (engines->state == GPU_RUNNING)
        status->engine = gpu_engine_name(engines->running_engine);
    else
        status->engine = named ? named_engine(engines) : "cpu";
    pthread_mutex_unlock(&engines->lock);
}
