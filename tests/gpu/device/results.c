/*
 * A real GPU against OpenSSL; every case skips without one. $TEST_GPU_RESULTS is the number of results for
 * each size and tile, a million by default; the portable kernel does a tenth. Use a few thousand under
 * compute-sanitizer.
 */
#include "gpu/opencl/driver.h"
#include "tests/gpu/device/real.h"

#include <stdlib.h>

enum { LARGEST_BATCH = 1 << 18 };

static size_t results_wanted(void)
{
    const char *text = getenv("TEST_GPU_RESULTS");
    const size_t wanted = text ? strtoul(text, NULL, 10) : 1000000;
    CHECK_MSG(wanted >= 1000, "TEST_GPU_RESULTS must be at least 1000");
    return wanted;
}

static struct workload *open_gpu(enum config_kernel kernel)
{
    return real_open(CONFIG_ENGINE_CUDA, kernel);
}

/* Named, OpenCL takes a CPU if it has no GPU. */
static struct workload *open_portable(void)
{
    struct gpu_report report = { 0 };
    struct driver *driver = driver_open(&opencl_calls, &(struct gpu_choice){ .allow_cpu = false }, &report);
    if (!driver)
        SKIP("%s", report.problem);
    driver_close(driver);
    return real_open(CONFIG_ENGINE_OPENCL, CONFIG_KERNEL_AUTO);
}

static void check_all_ran_on_gpu(struct workload *workload, size_t count, size_t on_wide_tile)
{
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.gpu_operations, count);
    CHECK_EQ(status.wide_operations, on_wide_tile);
    CHECK_EQ(status.cpu_operations, 0);
    CHECK_EQ(status.gpu_faults, 0);
    test_note("%zu results are right", count);
}

static void compare_every_size(struct workload *workload, size_t wanted, bool on_wide_tile)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        for (size_t shape = 0; shape < SAMPLE_SHAPES; shape++)
            workload_add_key(workload, sample_key_of_shape(size, shape));
        for (size_t done = 0; done < wanted; done += LARGEST_BATCH)
            workload_run_batch(workload, wanted - done < LARGEST_BATCH ? wanted - done : LARGEST_BATCH);
        workload_free_keys(workload);
    }
    check_all_ran_on_gpu(workload, GPU_SIZES * wanted, on_wide_tile ? GPU_SIZES * wanted : 0);
}

TEST(gpu_latency_tile_agrees_with_openssl)
{
    struct workload *workload = open_gpu(CONFIG_KERNEL_LATENCY);
    compare_every_size(workload, results_wanted(), false);
    CHECK_EQ(workload_status(workload).latency_operations, GPU_SIZES * results_wanted());
}

TEST(gpu_narrow_tile_agrees_with_openssl)
{
    compare_every_size(open_gpu(CONFIG_KERNEL_NARROW), results_wanted(), false);
}

TEST(gpu_wide_tile_agrees_with_openssl)
{
    compare_every_size(open_gpu(CONFIG_KERNEL_WIDE), results_wanted(), true);
}

TEST(gpu_sdpf_agrees_with_openssl)
{
    compare_every_size(open_gpu(CONFIG_KERNEL_SDPF), results_wanted(), false);
}

/* The number of requests decides how many threads share a prime. */
TEST(gpu_sdpf_small_batches_agree_with_openssl)
{
    size_t total = 0;
    struct workload *workload = open_gpu(CONFIG_KERNEL_SDPF);
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        for (size_t shape = 0; shape < SAMPLE_SHAPES; shape++)
            workload_add_key(workload, sample_key_of_shape(size, shape));
        for (size_t count = 1; count < 5000; total += count, count = 2 * count + 1)
            workload_run_batch(workload, count);
        workload_free_keys(workload);
    }
    check_all_ran_on_gpu(workload, total, 0);
}

static void compare_single_jobs(struct workload *workload, size_t each)
{
    const size_t threads = 100;
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        for (size_t shape = 2; shape < SAMPLE_SHAPES; shape++)
            workload_add_key(workload, sample_key_of_shape(size, shape));
    workload_run_blocking(workload, threads, each / 4 + 1);
    workload_run_polled(workload, 10 * threads, each / 100 + 1);
    check_all_ran_on_gpu(workload, threads * (each / 4 + 1) + 10 * threads * (each / 100 + 1), 0);
}

TEST(gpu_single_jobs_of_mixed_sizes_agree_with_openssl)
{
    compare_single_jobs(open_gpu(CONFIG_KERNEL_AUTO), results_wanted() / 1000);
}

TEST(gpu_sdpf_single_jobs_of_mixed_sizes_agree_with_openssl)
{
    compare_single_jobs(open_gpu(CONFIG_KERNEL_SDPF), results_wanted() / 10000);
}

TEST(gpu_portable_kernel_agrees_with_openssl)
{
    compare_every_size(open_portable(), results_wanted() / 10, false);
}

TEST(gpu_portable_single_jobs_of_mixed_sizes_agree_with_openssl)
{
    compare_single_jobs(open_portable(), results_wanted() / 10000);
}

static void use_more_keys_than_slots(struct workload *workload)
{
    const size_t keys = GPU_SLOTS + 500;
    const struct rsa_key *rsa[] = { sample_key(512, 512, "10001", SAMPLE_RANDOM), sample_key_of_shape(0, 3),
                                    sample_key(520, 600, "3", SAMPLE_RANDOM) };
    for (size_t i = 0; i < keys; i++)
        workload_add_key(workload, rsa[i % TEST_COUNT(rsa)]);
    workload_run_batch(workload, keys);
    workload_run_batch(workload, keys);
    check_all_ran_on_gpu(workload, 2 * keys, 0);
}

TEST(gpu_serves_more_keys_than_it_has_slots)
{
    use_more_keys_than_slots(open_gpu(CONFIG_KERNEL_NARROW));
}

/* Slots are then written while other flights run. */
TEST(gpu_portable_kernel_serves_more_keys_than_it_has_slots)
{
    use_more_keys_than_slots(open_portable());
}

static void check_public_counts(struct workload *workload, size_t on_gpu, size_t on_cpu)
{
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.gpu_public_operations, on_gpu);
    CHECK_EQ(status.cpu_public_operations, on_cpu);
    CHECK_EQ(status.gpu_faults, 0);
    test_note("%zu results are right", on_gpu);
}

TEST(gpu_public_operations_under_thousands_of_keys_agree_with_openssl)
{
    static const size_t lengths[] = { 256, 384, 512, 128, 257, 385, 255, 511 };
    static const char *const exponents[] = { "10001", "3",  "10001",           "100000001",
                                             "10001", "11", "ffffffffffffffff" };
    const size_t wanted = results_wanted(), threads = 50, each = wanted / 10000 + 1;
    struct workload *workload = open_gpu(CONFIG_KERNEL_AUTO);
    workload->public_operations = true;
    for (size_t i = 0; i < 5000 && i < wanted / 10; i++)
        workload_add_key(workload, sample_public_key(lengths[i % TEST_COUNT(lengths)],
                                                     exponents[i % TEST_COUNT(exponents)]));
    for (size_t done = 0; done < wanted; done += LARGEST_BATCH)
        workload_run_batch(workload, wanted - done < LARGEST_BATCH ? wanted - done : LARGEST_BATCH);
    workload_run_blocking(workload, threads, each);
    check_public_counts(workload, wanted + threads * each, 0);
}

TEST(gpu_public_operations_leave_long_keys_and_exponents_to_the_cpu)
{
    struct workload *workload = open_gpu(CONFIG_KERNEL_AUTO);
    workload->public_operations = true;
    workload_add_key(workload, sample_public_key(256, "10000000000000001"));
    workload_add_key(workload, sample_public_key(513, "3"));
    workload_add_key(workload, sample_public_key(256, "10001"));
    workload_run_batch(workload, 3000);
    check_public_counts(workload, 1000, 2000);
}
