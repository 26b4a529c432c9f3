#include "gpu/device.h"

#include "gpu/images.h"

#include <stdio.h>
#include <stdlib.h>

enum { HOPPER = 90 };

static bool load_stage(struct gpu *gpu, void *module, const char *name, uint32_t size,
                       struct gpu_program *program, struct cuda_kernel shape, uint32_t numbers, bool brief)
{
    char symbol[64];
    snprintf(symbol, sizeof symbol, "gpuhsm_%s_%u", name, size);
    if (!cuda_load_kernel(gpu->cuda, module, symbol, &shape))
        return false;
    program->stages[program->stage_count].kernel = shape;
    program->stages[program->stage_count].numbers = numbers;
    program->stages[program->stage_count++].brief = brief;
    return true;
}

/* Five bits save 3% over four, but only if the table leaves room for the blocks that the registers allow. */
static uint32_t choose_window(uint32_t size, uint32_t shared_bytes)
{
    uint32_t window = 5;
    while (window > 4 && narrow_shared_bytes(size, window) * narrow_blocks_per_processor(size) > shared_bytes)
        window--;
    while (window > NARROW_MIN_WINDOW && narrow_shared_bytes(size, window) > shared_bytes)
        window--;
    return window;
}

static bool load_narrow(struct gpu *gpu, const struct cuda_device *device)
{
    void *module = cuda_load_module(gpu->cuda, gpu_image(GPU_KERNEL_NARROW));
    bool ok = module;
    for (uint32_t size = 0; ok && size < GPU_SIZES; size++) {
        struct gpu_program *program = &gpu->programs[GPU_KERNEL_NARROW][size];
        program->window = choose_window(size, device->shared_bytes);
        const struct cuda_kernel shape = { NULL, narrow_threads(size),
                                           narrow_shared_bytes(size, program->window) };
        ok = load_stage(gpu, module, "narrow", size, program, shape, 2 * NARROW_REQUESTS, false);
    }
    return ok;
}

static bool load_wide(struct gpu *gpu, const struct cuda_device *device)
{
    if (device->capability != HOPPER || !gpu_image(GPU_KERNEL_WIDE))
        return true;
    void *module = cuda_load_module(gpu->cuda, gpu_image(GPU_KERNEL_WIDE));
    bool ok = module;
    for (uint32_t size = 0; ok && size < GPU_SIZES; size++) {
        struct gpu_program *program = &gpu->programs[GPU_KERNEL_WIDE][size];
        program->window = NARROW_MIN_WINDOW;
        const struct cuda_kernel narrow = { NULL, narrow_threads(size),
                                            narrow_shared_bytes(size, program->window) };
        const struct cuda_kernel wide = { NULL, wide_threads(size), wide_shared_bytes(size) };
        ok = load_stage(gpu, module, "wide_begin", size, program, narrow, 2 * NARROW_REQUESTS, true) &&
             load_stage(gpu, module, "wide_power", size, program, wide, wide_requests(size), false) &&
             load_stage(gpu, module, "wide_end", size, program, narrow, 2 * NARROW_REQUESTS, true);
    }
    return ok;
}

static bool upload_tables(struct gpu *gpu, uint32_t size)
{
    struct gpu_tables *tables = calloc(1, sizeof *tables);
    size_class_init(&gpu->classes[size], size);
    bool ok = tables && tables_build(&gpu->classes[size], tables) &&
              (gpu->tables[size] = cuda_alloc(gpu->cuda, sizeof *tables)) &&
              cuda_upload(gpu->cuda, gpu->upload_stream, gpu->tables[size], tables, sizeof *tables);
    free(tables);
    return ok;
}

/* Returns NULL, or what went wrong. */
static const char *prepare(struct gpu *gpu, const struct cuda_device *device)
{
    uint64_t unused;
    bool ok = load_narrow(gpu, device) && load_wide(gpu, device) &&
              (gpu->upload_stream = cuda_stream_new(gpu->cuda)) &&
              (gpu->staging = cuda_alloc_pinned(gpu->cuda, sizeof *gpu->staging, &unused)) &&
              (gpu->slots = cuda_alloc(gpu->cuda, GPU_SLOTS * sizeof(struct gpu_slot)));
    for (uint32_t size = 0; ok && size < GPU_SIZES; size++)
        ok = upload_tables(gpu, size);
    while (gpu->vacant_count < GPU_SLOTS) {
        gpu->vacant[gpu->vacant_count] = GPU_SLOTS - 1 - gpu->vacant_count;
        gpu->vacant_count++;
    }
    const char *problem = ok ? gpu_self_test(gpu) : "out of memory";
    return gpu_failure(gpu) ? gpu_failure(gpu) : problem;
}

struct gpu *gpu_open(gpu_random_source *random, struct gpu_report *report)
{
    const char *problem = "this build has no CUDA kernels: it was configured without nvcc";
    struct cuda_device device;
    struct gpu *gpu = NULL;
    *report = (struct gpu_report){ "", "" };
    struct cuda *cuda = cuda_open(&device, report);
    if (!cuda)
        return NULL;

    if (gpu_image(GPU_KERNEL_NARROW)) {
        problem = "out of memory";
        gpu = calloc(1, sizeof *gpu);
    }
    if (gpu) {
        gpu->cuda = cuda;
        gpu->random = random;
        pthread_mutex_init(&gpu->slot_lock, NULL);
        if (!(problem = prepare(gpu, &device)))
            return gpu;
    }
    snprintf(report->problem, sizeof report->problem, "%s", problem);
    if (gpu)
        gpu_close(gpu);
    else
        cuda_close(cuda);
    return NULL;
}

void gpu_close(struct gpu *gpu)
{
    if (!gpu)
        return;
    cuda_close(gpu->cuda);
    pthread_mutex_destroy(&gpu->slot_lock);
    free(gpu);
}

bool gpu_has_kernel(const struct gpu *gpu, enum gpu_kernel kernel)
{
    return gpu->programs[kernel][0].stage_count > 0;
}

const char *gpu_failure(const struct gpu *gpu)
{
    return cuda_failure(gpu->cuda);
}
