#include "gpu/device.h"

#include "common/log.h"
#include "common/watchdog.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda/images.h"
#include "gpu/opencl/driver.h"
#include "gpu/rsa/portable.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static const char no_kernels[] = "this build has no CUDA kernels: it was configured without nvcc";

static bool upload_tables(struct gpu *gpu, uint32_t size)
{
    struct driver *driver = gpu->driver;
    struct gpu_tables *tables = calloc(1, sizeof *tables);
    size_class_init(&gpu->classes[size], size);
    bool ok = tables && tables_build(&gpu->classes[size], tables) &&
              (gpu->tables[size] = driver_alloc(driver, sizeof *tables)) &&
              driver_upload(driver, gpu->upload_stream, gpu->tables[size], 0, tables, sizeof *tables);
    free(tables);
    return ok;
}

static const char *prepare_cuda(struct gpu *gpu)
{
    if (!gpu_image(GPU_KERNEL_NARROW))
        return no_kernels;
    for (enum gpu_kernel kernel = 0; kernel < GPU_KERNELS; kernel++) {
        const int only = cuda_families[kernel].only_capability;
        if (gpu_image(kernel) && (!only || only == gpu->driver->capability))
            gpu->families[kernel] = &cuda_families[kernel];
    }
    gpu->slot_bytes = sizeof(struct gpu_slot);
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        if (!upload_tables(gpu, size))
            return "out of memory";
    return NULL;
}

static void *load_fatbin(struct driver *driver, enum gpu_kernel kernel)
{
    return cuda_load_module(driver, gpu_image(kernel));
}

static const char *prepare_opencl(struct gpu *gpu)
{
    gpu->families[GPU_KERNEL_NARROW] = &portable_family;
    gpu->slot_bytes = PORTABLE_SLOT_BYTES;
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        gpu->classes[size].size = size;
    return NULL;
}

static const struct {
    const char *name;
    const struct driver_calls *calls;
    /* Picks the families and uploads what they share. Returns NULL, or what went wrong. */
    const char *(*prepare)(struct gpu *gpu);
    void *(*load_module)(struct driver *driver, enum gpu_kernel kernel); /* optional */
} engines[] = {
    [GPU_ENGINE_CUDA] = { "cuda", &cuda_calls, prepare_cuda, load_fatbin },
    [GPU_ENGINE_OPENCL] = { "opencl", &opencl_calls, prepare_opencl, NULL },
};

struct loading {
    struct gpu *gpu;
    enum gpu_kernel kernel;
    bool loaded;
};

/* Runs under the watchdog. A family that fails its test takes the whole device out of use. */
static void load_family(void *record)
{
    struct loading *loading = record;
    struct gpu *gpu = loading->gpu;
    const enum gpu_kernel kernel = loading->kernel;
    const struct gpu_family *family = gpu->families[kernel];
    void *module = NULL;
    bool ok =
        !engines[gpu->engine].load_module || (module = engines[gpu->engine].load_module(gpu->driver, kernel));
    for (uint32_t size = 0; ok && size < GPU_SIZES; size++) {
        ok = family->load(gpu->driver, module, size, &gpu->programs[kernel][size]) && !gpu_failure(gpu);
        if (ok && gpu->programs[kernel][size].spills)
            log_error("not using the %s kernel for RSA-%u: as compiled, it would leave secrets in the GPU's "
                      "memory. Build with CUDA 13",
                      family->name, 2 * gpu_prime_bits(size));
    }
    const char *problem = ok ? family->self_test(gpu, kernel) : "out of memory";
    loading->loaded = !problem || driver_give_up(gpu->driver, family->name, problem);
}

bool gpu_load_kernel(struct gpu *gpu, enum gpu_kernel kernel)
{
    struct loading loading = { gpu, kernel, false };
    if (!gpu->loaded[kernel] && gpu_has_kernel(gpu, kernel)) {
        pthread_mutex_lock(&gpu->load_lock);
        if (!gpu->loaded[kernel] && !gpu_failure(gpu) &&
            driver_wait_for(gpu->driver, load_family, &loading, sizeof loading, DRIVER_LOADING_TIMEOUT))
            gpu->loaded[kernel] = loading.loaded;
        pthread_mutex_unlock(&gpu->load_lock);
    }
    return gpu->loaded[kernel];
}

static bool prepare_slots(struct gpu *gpu)
{
    struct driver *driver = gpu->driver;
    uint64_t unused;
    for (; gpu->vacant_count < GPU_SLOTS; gpu->vacant_count++)
        gpu->vacant[gpu->vacant_count] = GPU_SLOTS - 1 - gpu->vacant_count;
    return (gpu->staging = driver_alloc_pinned(driver, sizeof *gpu->staging, &unused)) &&
           (gpu->slots = driver_alloc(driver, GPU_SLOTS * gpu->slot_bytes));
}

/* Returns NULL, or what went wrong. */
static const char *prepare(struct gpu *gpu)
{
    gpu->upload_stream = driver_stream_new(gpu->driver);
    const char *problem = gpu->upload_stream ? engines[gpu->engine].prepare(gpu) : "out of memory";
    if (!problem && !prepare_slots(gpu))
        problem = "out of memory";
    for (enum gpu_kernel kernel = 0; !problem && kernel < GPU_KERNELS; kernel++)
        if (gpu_has_kernel(gpu, kernel) && !gpu->families[kernel]->lazy)
            gpu_load_kernel(gpu, kernel);
    return gpu_failure(gpu) ? gpu_failure(gpu) : problem;
}

struct opening {
    struct gpu_choice choice;
    gpu_random_source *random;
    struct gpu_report report;
    struct gpu *gpu;
};

/* Runs under the watchdog. */
static void open_device(void *record)
{
    struct opening *opening = record;
    struct gpu_report *report = &opening->report;
    *report = (struct gpu_report){ .problem = "out of memory" };
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return;
    gpu->engine = opening->choice.engine;
    gpu->random = opening->random;
    pthread_mutex_init(&gpu->load_lock, NULL);
    pthread_mutex_init(&gpu->slot_lock, NULL);
    recoder_init(&gpu->recoder);
    if ((gpu->driver = driver_open(engines[gpu->engine].calls, &opening->choice, report))) {
        const char *problem = prepare(gpu);
        snprintf(report->problem, sizeof report->problem, "%s", problem ? problem : "");
        if (!problem) {
            opening->gpu = gpu;
            return;
        }
        report->may_pass = problem != no_kernels && !gpu->driver->rejects_kernels;
        report->fault = report->may_pass && gpu_failure(gpu);
    }
    gpu_close(gpu);
}

struct gpu *gpu_open(const struct gpu_choice *choice, gpu_random_source *random, struct gpu_report *report)
{
    struct opening opening = { .choice = *choice, .random = random };
    if (!watchdog_run(open_device, &opening, sizeof opening,
                      choice->may_create_threads ? DRIVER_LOADING_TIMEOUT : 0)) {
        driver_note_hang();
        opening.report =
            (struct gpu_report){ "", "the GPU hangs: it did not start in five minutes", true, true };
    }
    *report = opening.report;
    return opening.gpu;
}

void gpu_close(struct gpu *gpu)
{
    if (!gpu)
        return;
    recoder_stop(&gpu->recoder);
    /* A call that hung may yet return, and then takes the locks. */
    if (gpu->driver && gpu->driver->hung) {
        driver_abandon(gpu);
        return;
    }
    driver_close(gpu->driver);
    recoder_destroy(&gpu->recoder);
    pthread_mutex_destroy(&gpu->slot_lock);
    pthread_mutex_destroy(&gpu->load_lock);
    free(gpu);
}

const char *gpu_engine_name(enum gpu_engine engine)
{
    return engines[engine].name;
}

bool gpu_has_kernel(const struct gpu *gpu, enum gpu_kernel kernel)
{
    return gpu->families[kernel];
}

/* Other GPUs have one unit for doubles to 32 or more of these GPUs' units. */
static uint64_t slowness_of_doubles(const struct gpu *gpu)
{
    const int capability = gpu->driver->capability;
    return capability == 80 || capability == 90 || capability == 100 ? 1 : 32;
}

uint64_t gpu_kernel_time(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size, size_t requests)
{
    const struct gpu_family *family = gpu ? gpu->families[kernel] : &cuda_families[kernel];
    const struct gpu_speed *speed = &family->speeds[size];
    const uint64_t processors = gpu ? gpu->driver->processors : GPU_MEASURED_PROCESSORS;
    const uint64_t at_once = speed->step * processors;
    const uint64_t step_time = SECONDS * speed->step * GPU_MEASURED_PROCESSORS / speed->per_second;
    const uint64_t steps = requests > processors ? (requests + at_once - 1) / at_once : 0;
    return MAX(speed->shortest_microseconds * MICROSECONDS, steps * step_time) *
           (gpu && family->uses_doubles ? slowness_of_doubles(gpu) : 1);
}

enum gpu_kernel gpu_quickest_kernel(const struct gpu *gpu, enum gpu_kernel first, enum gpu_kernel last,
                                    uint32_t size, size_t requests)
{
    enum gpu_kernel best = first;
    for (enum gpu_kernel kernel = first + 1; kernel <= last; kernel++)
        if ((!gpu || gpu_runs(gpu, kernel, size)) &&
            gpu_kernel_time(gpu, kernel, size, requests) < gpu_kernel_time(gpu, best, size, requests))
            best = kernel;
    return best;
}

bool gpu_runs(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size)
{
    return gpu->loaded[kernel] && !gpu->programs[kernel][size].spills;
}

const char *gpu_failure(const struct gpu *gpu)
{
    return driver_failure(gpu->driver);
}
