/* Finding, opening and starting a queue's GPUs, and trying them again after they have been retired. */
#include "queue/engines.h"

#include "common/threads.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <stdio.h>
#include <sys/param.h>

/* The wait before a GPU is tried again doubles each time, unless it has served for the longest wait. */
#define FIRST_RETRY_DELAY (30 * SECONDS)
#define LONGEST_RETRY_DELAY (3600 * SECONDS)

/* What a GPU has when it hangs can never be freed. */
enum { HANGS_THAT_END_RETRIES = 3 };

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
        if (!engines->gpus_running)
            costs_expect_gpu(&engines->costs, gpu);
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

void engines_plan_retry_inlock(struct engines *engines)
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
        engines_plan_retry_inlock(engines);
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
    const char *name = gpu_engine_name(engines->running_engine);
    const bool running = engines->state == GPU_RUNNING;
    pthread_mutex_unlock(&engines->lock);
    return running
               ? CKR_OK
               : fail(CKR_DEVICE_ERROR, "GPUHSM_ENGINE is %s, which cannot run: %s", name, report.problem);
}

bool engines_choose_gpu(struct engines *engines, const struct load *load)
{
    const enum gpu_state state = engines->state;
    if (state == GPU_DORMANT && engines->engine == CONFIG_ENGINE_AUTO &&
        costs_note_demand(&engines->costs, load))
        begin_starting(engines, true);
    return state == GPU_RUNNING &&
           (engines->engine != CONFIG_ENGINE_AUTO || costs_choose_gpu(&engines->costs, load));
}
