#include "queue/startup.h"

#include "crypto/random.h"

#include <stdio.h>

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

static struct gpu *open_gpu(const struct engines *engines, enum gpu_engine engine, uint32_t index,
                            struct gpu_report *report)
{
    const struct gpu_choice choice = { .engine = engine,
                                       .index = index,
                                       .may_create_threads = engines->may_create_threads,
                                       .allow_cpu = engines->engine == CONFIG_ENGINE_OPENCL };
    struct gpu *gpu = gpu_open(&choice, draw_random, report);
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
    for (uint32_t index = 0; index < engines->most_units; index++) {
        struct gpu_report found;
        struct gpu *gpu = open_gpu(engines, engine, index, &found);
        if (index == 0 || (gpu && !engines->unit_count))
            *report = found;
        if (gpu) {
            log_info("started the GPU: %s", found.device);
            unit_init(&engines->units[engines->unit_count], engines->unit_count, gpu, found.device);
            engines->unit_count++;
        } else if (found.fault) {
            log_error("not using the GPU %s: %s", found.device, found.problem);
            engines->gpu_faults++;
            engines->gpus_failed++;
        } else if (*found.device && engines->most_units > 1) {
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
    if (!engines->unit_count && !opencl.fault)
        snprintf(report->problem, sizeof report->problem, "%.140s; %.113s", cuda.problem, opencl.problem);
}

void startup_open_units(struct engines *engines, struct gpu_report *report)
{
    const bool any_kernel = engines->kernel == CONFIG_KERNEL_AUTO;
    if (engines->engine != CONFIG_ENGINE_OPENCL)
        open_engine(engines, GPU_ENGINE_CUDA, report);
    else if (any_kernel)
        open_engine(engines, GPU_ENGINE_OPENCL, report);
    else
        *report = (struct gpu_report){ .problem = "GPUHSM_KERNEL names a kernel that only CUDA has" };

    /* A GPU that has failed under CUDA gets no second chance. */
    if (engines->engine == CONFIG_ENGINE_AUTO && any_kernel && !engines->unit_count && !engines->gpus_failed)
        fall_back_on_opencl(engines, report);
}
