/* The table of CUDA's kernel families, and the programs of the tiles. */
#include "gpu/cuda/driver.h"
#include "gpu/family.h"
#include "gpu/rsa/key_image.h"
#include "gpu/rsa/public.h"
#include "gpu/rsa/sdpf.h"
#include "gpu/rsa/wide_layout.h"

#include <stdio.h>

enum { HOPPER = 90, RESERVED_SHARED_BYTES = 1024 /* for each block */ };

bool family_add_stage(struct driver *driver, void *module, const char *name, uint32_t size,
                      struct gpu_program *program, struct gpu_stage stage)
{
    char symbol[64];
    snprintf(symbol, sizeof symbol, "gpuhsm_%s_%u", name, size);
    if (!cuda_load_kernel(driver, module, symbol, &stage.kernel))
        return false;
    program->spills |= cuda_kernel_spills(driver, &stage.kernel);
    program->stages[program->stage_count++] = stage;
    return true;
}

/* Five bits save 3% over four, but only if the table leaves room for the blocks that the registers allow. */
static uint32_t choose_window(uint32_t size, uint32_t shared_bytes)
{
    uint32_t window = 5;
    while (window > 4 && narrow_shared_bytes(size, window) * narrow_blocks_per_processor(size) > shared_bytes)
        window--;
    /* One block of the smallest class has too few warps to keep a multiprocessor busy. */
    if (narrow_blocks_per_processor(size) > 1 &&
        2 * narrow_shared_bytes(size, window) + RESERVED_SHARED_BYTES > shared_bytes)
        window--;
    while (window > NARROW_MIN_WINDOW && narrow_shared_bytes(size, window) > shared_bytes)
        window--;
    return window;
}

static bool load_narrow(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    program->window = choose_window(size, driver->shared_bytes);
    const struct driver_kernel kernel = { NULL, narrow_threads(size),
                                          narrow_shared_bytes(size, program->window) };
    return family_add_stage(driver, module, "narrow", size, program,
                            (struct gpu_stage){ kernel, 2 * NARROW_REQUESTS, false });
}

static bool load_latency(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    const struct driver_kernel kernel = { NULL, latency_threads(size), latency_shared_bytes(size) };
    return family_add_stage(driver, module, "latency", size, program, (struct gpu_stage){ kernel, 2, false });
}

/*
 * A wide block fills its multiprocessor, and an urgent flight has to wait until some block ends. So the
 * exponentiation is cut into slices of at most 1.1 ms. The stages before and after it take both primes in one
 * block.
 */
static bool load_wide_groups(struct driver *driver, void *module, uint32_t size, uint32_t groups,
                             uint32_t slices, struct gpu_program *program)
{
    const uint32_t threads = groups * WIDE_GROUP_THREADS;
    const struct driver_kernel kernel = { NULL, threads, wide_shared_bytes(size, threads) };
    const struct gpu_stage power = { kernel, groups * WIDE_GROUP_REQUESTS, false };
    const struct gpu_stage outer = { kernel, 2 * power.numbers, true };
    bool ok = family_add_stage(driver, module, "wide_begin", size, program, outer);
    for (uint32_t slice = 0; ok && slice < slices; slice++)
        ok = family_add_stage(driver, module, "wide_power", size, program, power);
    return ok && family_add_stage(driver, module, "wide_end", size, program, outer);
}

static bool load_wide(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    static const uint32_t slices[GPU_SIZES] = { 3, 5, 6 };
    return load_wide_groups(driver, module, size, wide_groups(size), slices[size], program);
}

static bool load_wide_64(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    static const uint32_t slices[GPU_SIZES] = { 2, 3, 6 };
    return load_wide_groups(driver, module, size, 1, slices[size], program);
}

/* The smallest class needs the most scratch for its share of a flight's room. */
static size_t wide_most_scratch(void)
{
    return wide_scratch_bytes(0);
}

const struct gpu_family cuda_families[GPU_KERNELS] = {
    [GPU_KERNEL_NARROW] = { .name = "narrow",
                            .algorithm = &gpu_rsa_private,
                            .speeds = { { 1606000, 630, 4 }, { 537000, 990, 4 }, { 232000, 2300, 4 } },
                            .load = load_narrow,
                            .fill_key = key_image_fill_narrow,
                            .self_test = gpu_self_test },
    [GPU_KERNEL_LATENCY] = { .name = "latency",
                             .algorithm = &gpu_rsa_private,
                             .speeds = { { 719000, 310, 2 }, { 251000, 532, 1 }, { 130000, 1024, 1 } },
                             .load = load_latency,
                             .self_test = gpu_self_test },
    [GPU_KERNEL_WIDE] = { .name = "wide",
                          .algorithm = &gpu_rsa_private,
                          .speeds = { { 4420000, 3050, 96 }, { 1500000, 5900, 64 }, { 663000, 6600, 32 } },
                          .only_capability = HOPPER,
                          .scratch_bytes = wide_most_scratch,
                          .load = load_wide,
                          .fill_key = key_image_fill_wide,
                          .self_test = gpu_self_test },
    [GPU_KERNEL_WIDE_64] = { .name = "wide64",
                             .algorithm = &gpu_rsa_private,
                             .image = "wide",
                             .speeds = { { 4300000, 1360, 64 }, { 1330000, 3300, 32 }, { 663000, 6600, 32 } },
                             .only_capability = HOPPER,
                             .load = load_wide_64,
                             .self_test = gpu_self_test },
    [GPU_KERNEL_SDPF_4] = { .name = "sdpf4",
                            .algorithm = &gpu_rsa_private,
                            .uses_doubles = true,
                            .speeds = { { 955000, 3000, 1 }, { 298000, 8100, 1 }, { 133000, 17200, 1 } },
                            .lazy = true,
                            .load = sdpf_load_4,
                            .fill_key = sdpf_fill_key,
                            .self_test = gpu_self_test },
    [GPU_KERNEL_SDPF_8] = { .name = "sdpf8",
                            .algorithm = &gpu_rsa_private,
                            .uses_doubles = true,
                            .speeds = { { 628000, 2700, 1 }, { 237000, 6500, 1 }, { 111000, 12000, 1 } },
                            .lazy = true,
                            .load = sdpf_load_8,
                            .self_test = gpu_self_test },
    [GPU_KERNEL_SDPF_16] = { .name = "sdpf16",
                             .algorithm = &gpu_rsa_private,
                             .uses_doubles = true,
                             .speeds = { { 551000, 2600, 1 }, { 167000, 5700, 1 }, { 82000, 10100, 1 } },
                             .lazy = true,
                             .load = sdpf_load_16,
                             .self_test = gpu_self_test },
    [GPU_KERNEL_PUBLIC] = { .name = "public",
                            .algorithm = &gpu_rsa_public,
                            .uses_doubles = true,
                            .speeds = { { 14161000, 160, 1 }, { 5886000, 230, 1 }, { 3390000, 240, 1 } },
                            .lazy = true,
                            .load = public_load,
                            .self_test = public_start },
};

const struct gpu_algorithm *gpu_algorithm_of(enum gpu_kernel kernel)
{
    return cuda_families[kernel].algorithm;
}
