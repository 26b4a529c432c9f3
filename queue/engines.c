#include "queue/engines.h"

#include "crypto/library.h"
#include "crypto/random.h"
#include "queue/threads.h"

#include <stdio.h>

enum {
    /* About a CPU second. Starting CUDA costs a third of that, and C_Finalize has to wait for it. */
    BACKLOG_THAT_STARTS_GPU = 2048,
    FAULTS_THAT_RETIRE_GPU = 3,
};

void engines_init(struct engines *engines, const struct config *config, bool may_create_threads)
{
    *engines = (struct engines){ .engine = config->engine,
                                 .kernel = config->kernel,
                                 .may_create_threads = may_create_threads,
                                 .cores = threads_count_cores(),
                                 .state = config->engine == CONFIG_ENGINE_CPU ? GPU_UNUSABLE : GPU_DORMANT };
    pthread_mutex_init(&engines->lock, NULL);
    pthread_cond_init(&engines->changed, NULL);
}

void engines_destroy(struct engines *engines)
{
    if (engines->has_starter)
        pthread_join(engines->starter, NULL);
    gpu_close(engines->gpu);
    pthread_cond_destroy(&engines->changed);
    pthread_mutex_destroy(&engines->lock);
}

bool engines_may_use_cpu(const struct engines *engines)
{
    return engines->engine == CONFIG_ENGINE_AUTO || engines->engine == CONFIG_ENGINE_CPU;
}

static bool draw_random(void *out, size_t size)
{
    return random_bytes(out, size) == CKR_OK;
}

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

static struct gpu *open_gpu(const struct engines *engines, struct gpu_report *report)
{
    const char *problem = NULL;
    struct gpu *gpu = NULL;
    if (engines->engine == CONFIG_ENGINE_OPENCL)
        problem = "this build has no OpenCL engine";
    else if ((gpu = gpu_open(&(struct gpu_choice){ .engine = GPU_ENGINE_CUDA,
                                                   .may_create_threads = engines->may_create_threads },
                             draw_random, report)))
        problem = prepare_named_kernel(gpu, engines->kernel);
    if (!problem)
        return gpu;
    snprintf(report->problem, sizeof report->problem, "%s", problem);
    gpu_close(gpu);
    return NULL;
}

static void *start(void *argument)
{
    struct engines *engines = argument;
    struct gpu_report report = { 0 };
    crypto_library_enter();
    struct gpu *gpu = open_gpu(engines, &report);
    crypto_library_leave();
    if (gpu)
        log_info("started the GPU: %s", report.device);
    else if (report.fault)
        log_error("not using the GPU: %s", report.problem);
    else if (engines->engine == CONFIG_ENGINE_AUTO)
        log_info("staying on the CPU: %s", report.problem);
    engines->gpu_faults += report.fault;

    pthread_mutex_lock(&engines->lock);
    engines->gpu = gpu;
    engines->report = report;
    engines->state = gpu ? GPU_RUNNING : GPU_UNUSABLE;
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
    return fail(CKR_DEVICE_ERROR, "GPUHSM_ENGINE is %s, which cannot run: %s",
                engines->engine == CONFIG_ENGINE_CUDA ? "cuda" : "opencl", engines->report.problem);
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
    } else if ((engines->backlog += work) >= BACKLOG_THAT_STARTS_GPU) {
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

bool engines_hold_key(struct engines *engines, struct gpu_key *key)
{
    if (gpu_key_hold_if_loaded(key))
        return true;
    crypto_library_enter();
    const bool held = gpu_key_hold(engines->gpu, key);
    crypto_library_leave();
    return held;
}

static void retire_if_unsound(struct engines *engines)
{
    const char *why = gpu_failure(engines->gpu);
    if (!why && engines->gpu_faults >= FAULTS_THAT_RETIRE_GPU)
        why = "the GPU keeps giving wrong results";
    if (!why || engines->state != GPU_RUNNING)
        return;
    pthread_mutex_lock(&engines->lock);
    if (engines->state == GPU_RUNNING) {
        snprintf(engines->report.problem, sizeof engines->report.problem, "%s", why);
        /* A call that fails outside a flight has not been counted yet. */
        atomic_compare_exchange_strong(&engines->gpu_faults, &(uint64_t){ 0 }, 1);
        engines->state = GPU_UNUSABLE;
        log_error("no longer using the GPU: %s", why);
    }
    pthread_mutex_unlock(&engines->lock);
}

/* Unasked, never sDPF: the narrow tile is faster at every size and count. */
enum gpu_kernel engines_kernel_for(const struct engines *engines, uint32_t size, size_t requests)
{
    return engines->kernel == CONFIG_KERNEL_SDPF ? gpu_sdpf_kernel(size, requests) : GPU_KERNEL_NARROW;
}

static void note_outcome(struct engines *engines, size_t good, size_t bad)
{
    engines->gpu_batches++;
    if (bad) {
        engines->gpu_faults++;
        log_error("GPU fault: %zu of %zu results were missing or wrong, and were withheld", bad, good + bad);
        retire_if_unsound(engines);
    }
}

void engines_note_flight(struct engines *engines, enum gpu_kernel kernel, size_t good, size_t bad)
{
    engines->gpu_operations += good;
    if (kernel == GPU_KERNEL_WIDE)
        engines->wide_operations += good;
    note_outcome(engines, good, bad);
}

void engines_note_public_flight(struct engines *engines, size_t good, size_t bad)
{
    engines->gpu_public_operations += good;
    note_outcome(engines, good, bad);
}

CK_RV engines_allow_retry(struct engines *engines)
{
    retire_if_unsound(engines);
    if (engines->engine == CONFIG_ENGINE_AUTO)
        return CKR_OK;
    return fail(CKR_DEVICE_ERROR, "the GPU failed an operation, and GPUHSM_ENGINE rules out the CPU");
}

void engines_get_status(struct engines *engines, struct queue_status *status)
{
    *status = (struct queue_status){ .cpu_operations = engines->cpu_operations,
                                     .gpu_operations = engines->gpu_operations,
                                     .wide_operations = engines->wide_operations,
                                     .gpu_batches = engines->gpu_batches,
                                     .gpu_faults = engines->gpu_faults,
                                     .cpu_public_operations = engines->cpu_public_operations,
                                     .gpu_public_operations = engines->gpu_public_operations };
    const bool named = !engines_may_use_cpu(engines);
    pthread_mutex_lock(&engines->lock);
    snprintf(status->device, sizeof status->device, "%s", engines->report.device);
    snprintf(status->problem, sizeof status->problem, "%s", engines->report.problem);
    if (engines->state == GPU_UNUSABLE)
        status->engine = named ? NULL : "cpu";
    else if (engines->state == GPU_RUNNING)
        status->engine = gpu_engine_name(engines->gpu);
    else
        status->engine = named ? "cuda" : "cpu";
    pthread_mutex_unlock(&engines->lock);
}
