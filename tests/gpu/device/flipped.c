/* On a real GPU, every CUDA kernel withholds the result in one of whose CRT halves a bit has flipped. */
#include "crypto/random.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda/images.h"
#include "tests/gpu/device/flipping.h"
#include "tests/gpu/device/real.h"

GPU_EMBED(flipping_latency, "tests/gpu/flipping-latency.fatbin");
GPU_EMBED(flipping_narrow, "tests/gpu/flipping-narrow.fatbin");
GPU_EMBED(flipping_wide, "tests/gpu/flipping-wide.fatbin");
GPU_EMBED(flipping_sdpf4, "tests/gpu/flipping-sdpf4.fatbin");
GPU_EMBED(flipping_sdpf8, "tests/gpu/flipping-sdpf8.fatbin");
GPU_EMBED(flipping_sdpf16, "tests/gpu/flipping-sdpf16.fatbin");

/* The linker sends the engine's calls here. */
const void *__wrap_gpu_image(enum gpu_kernel kernel);
const void *__wrap_gpu_image(enum gpu_kernel kernel)
{
    static const char *const images[GPU_KERNELS] = {
        [GPU_KERNEL_NARROW] = flipping_narrow,  [GPU_KERNEL_WIDE] = flipping_wide,
        [GPU_KERNEL_SDPF_4] = flipping_sdpf4,   [GPU_KERNEL_SDPF_8] = flipping_sdpf8,
        [GPU_KERNEL_SDPF_16] = flipping_sdpf16, [GPU_KERNEL_LATENCY] = flipping_latency,
        [GPU_KERNEL_WIDE_64] = flipping_wide,
    };
    return images[kernel];
}

/* The fault can cost a kernel its last register, and the engine would refuse a kernel that spills. */
bool __wrap_cuda_kernel_spills(struct driver *driver, const struct driver_kernel *kernel);
bool __wrap_cuda_kernel_spills(struct driver *driver, const struct driver_kernel *kernel)
{
    (void)driver;
    (void)kernel;
    return false;
}

/* Each batch is one launch. In `auto` the CPU redoes the one result, and three faults retire the GPU. */
static void check_kernel(enum config_kernel kernel, size_t requests)
{
    struct workload *workload = real_open(CONFIG_ENGINE_AUTO, kernel);
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        test_context("size class %u", size);
        workload_add_key(workload, sample_key_of_shape(size, 0));
        workload->next_sample = SAMPLE_EDGES;
        workload_run_batch(workload, requests);
        workload_free_keys(workload);
        const struct queue_status status = workload_status(workload);
        CHECK_EQ(status.gpu_faults, size + 1);
        CHECK_EQ(status.cpu_operations, size + 1);
        CHECK_EQ(status.gpu_operations, (size + 1) * (requests - 1));
    }
    CHECK_STR(workload_status(workload).engine, "cpu");
}

TEST(gpu_latency_tile_withholds_a_flipped_half)
{
    check_kernel(CONFIG_KERNEL_LATENCY, 200);
}

TEST(gpu_narrow_tile_withholds_a_flipped_half)
{
    check_kernel(CONFIG_KERNEL_NARROW, 200);
}

TEST(gpu_wide_tile_withholds_a_flipped_half)
{
    check_kernel(CONFIG_KERNEL_WIDE, 512);
}

static bool is_chosen_for(const struct gpu *gpu, enum gpu_kernel kernel, size_t requests)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        if (gpu_quickest_kernel(gpu, GPU_KERNEL_SDPF_4, GPU_KERNEL_SDPF_16, size, requests) != kernel)
            return false;
    return true;
}

static void close_gpu(void *gpu)
{
    gpu_close(gpu);
}

/* The number of requests decides how many threads share a prime. */
TEST(gpu_sdpf_withholds_a_flipped_half_with_any_number_of_threads)
{
    struct gpu_report report;
    struct gpu *gpu = gpu_open(&(struct gpu_choice){ .engine = GPU_ENGINE_CUDA }, random_bytes, &report);
    if (!gpu)
        SKIP("%s", report.problem);
    test_defer(close_gpu, gpu);
    for (enum gpu_kernel kernel = GPU_KERNEL_SDPF_4; kernel <= GPU_KERNEL_SDPF_16; kernel++)
        CHECK(gpu_load_kernel(gpu, kernel));
    for (enum gpu_kernel kernel = GPU_KERNEL_SDPF_4; kernel <= GPU_KERNEL_SDPF_16; kernel++) {
        size_t requests = 200;
        while (!is_chosen_for(gpu, kernel, requests))
            CHECK(++requests <= gpu_flight_capacity(GPU_FLIGHT_BULK, kernel, GPU_SIZES - 1));
        check_kernel(CONFIG_KERNEL_SDPF, requests);
    }
}
