/*
 * Looks for any dependence of a private-key kernel's time on the key or the input.
 * docs/internals/timing.md has the method and the settings.
 * It needs an idle GPU for minutes, so `make check` builds it but does not run it.
 */
#include "common/threads.h"
#include "crypto/random.h"
#include "gpu/device.h"
#include "tests/gpu/samples.h"
#include "tests/gpu/timing/leaky.h"
#include "tests/gpu/timing/sampler.h"
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct bench {
    struct gpu *gpu;
    struct sampler *sampler;
    size_t key_count, rounds;
};

static size_t setting(const char *name, size_t usual, size_t least, size_t most)
{
    char *text = getenv(name), *end = NULL;
    const size_t value = text ? strtoul(text, &end, 10) : usual;
    CHECK_MSG((!end || !*end) && value >= least && value <= most, "%s must be from %zu to %zu", name, least,
              most);
    return value;
}

static bool is_chosen(const char *variable, const char *name)
{
    const char *wanted = getenv(variable);
    return !wanted || strstr(name, wanted);
}

/* Skips if there is no such GPU. One that is there must start. */
static struct bench open_bench(enum gpu_engine engine)
{
    /* OpenCL's flights wait for one another's copies, which hides a leak. So it has one stream, and fewer
     * keys. */
    const bool cuda = engine == GPU_ENGINE_CUDA;
    struct bench bench = { .key_count = setting("TEST_TIMING_KEYS", cuda ? 1000 : 100, 100, 100000),
                           .rounds = setting("TEST_TIMING_ROUNDS", 3, 2, 10000) };
    const size_t spare_cores = MAX(threads_count_cores(), 2) - 1;
    const size_t streams =
        cuda ? setting("TEST_TIMING_STREAMS", MIN(spare_cores, 15), 1, SAMPLER_MOST_STREAMS) : 1;
    struct gpu_report report;
    /* Streams that share one of the driver's queues would wait for each other. */
    test_setenv("CUDA_DEVICE_MAX_CONNECTIONS", test_format("%d", SAMPLER_MOST_STREAMS));
    bench.gpu = gpu_open(&(struct gpu_choice){ .engine = engine }, random_bytes, &report);
    CHECK_MSG(bench.gpu || !*report.device, "%s", report.problem);
    if (!bench.gpu)
        SKIP("%s", report.problem);
    bench.sampler = sampler_new(bench.gpu, streams);
    test_note("%s, by %s: keys %zu, rounds %zu, streams %zu", report.device,
              gpu_engine_name(bench.gpu->engine), bench.key_count, bench.rounds, streams);
    test_note("%-26s %9s %6s | %7s %6s | %8s %7s %7s", "", "median", "error", "keys: F", "p", "t: sparse",
              "dense", "input");
    return bench;
}

/* Returns how many tests found a leak, of CLASSES for each clock. */
static unsigned judge(const struct bench *bench, const struct experiment *experiment, const char *name,
                      uint32_t size)
{
    unsigned leaks = 0;
    for (enum timing_clock clock = sampler_counts_cycles(bench->sampler) ? CLOCK_CYCLES : CLOCK_WALL;
         clock < CLOCKS; clock++) {
        const struct verdict v = experiment_judge(experiment, clock);
        test_note("%-14s %4u %-6s %9.0f %6.0f | %7.3f %6.4f | %9.2f %7.2f %7.2f%s", name,
                  2 * gpu_prime_bits(size), clock == CLOCK_WALL ? "ns" : "cycles", v.median,
                  v.classes[CLASS_SPARSE].standard_error, v.keys.f, v.keys.p, v.classes[CLASS_SPARSE].t,
                  v.classes[CLASS_DENSE].t, v.classes[CLASS_FIXED_INPUT].t, v.leaks ? "  LEAK" : "");
        leaks += v.leaks;
    }
    return leaks;
}

static unsigned examine(const struct bench *bench, const enum gpu_kernel *kernels, size_t count,
                        uint32_t size)
{
    const struct timing_keys keys = timing_keys_make(gpu_prime_bits(size), bench->key_count);
    struct experiment experiments[GPU_PRIVATE_KERNELS] = { experiment_design(bench->key_count,
                                                                             bench->rounds) };
    unsigned leaks = 0;
    for (size_t i = 1; i < count; i++)
        experiments[i] = experiment_copy(&experiments[0]);
    sampler_run(bench->sampler, &keys, kernels, experiments, count);
    for (size_t i = 0; i < count; i++)
        leaks += judge(bench, &experiments[i], sample_kernel_name(bench->gpu, kernels[i]), size);
    return leaks;
}

static size_t examine_chosen_sizes(const struct bench *bench, const enum gpu_kernel *kernels, size_t count,
                                   size_t *sizes)
{
    size_t leaks = *sizes = 0;
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        if (is_chosen("TEST_TIMING_BITS", test_format("%u", 2 * gpu_prime_bits(size)))) {
            leaks += examine(bench, kernels, count, size);
            ++*sizes;
        }
    CHECK_MSG(*sizes, "TEST_TIMING_BITS must be 2048, 3072 or 4096");
    return leaks;
}

static void examine_every_kernel(enum gpu_engine engine)
{
    const struct bench bench = open_bench(engine);
    enum gpu_kernel kernels[GPU_PRIVATE_KERNELS];
    size_t count = 0, sizes;
    for (enum gpu_kernel kernel = 0; kernel < GPU_PRIVATE_KERNELS; kernel++)
        if (gpu_has_kernel(bench.gpu, kernel) &&
            is_chosen("TEST_TIMING_KERNEL", sample_kernel_name(bench.gpu, kernel))) {
            CHECK_MSG(gpu_load_kernel(bench.gpu, kernel), "%s", gpu_failure(bench.gpu));
            kernels[count++] = kernel;
        }
    if (!count)
        SKIP("TEST_TIMING_KERNEL names none of this engine's kernels");
    const size_t leaks = examine_chosen_sizes(&bench, kernels, count, &sizes);
    CHECK_MSG(!leaks, "%zu tests found a leak", leaks);
}

static void catch_leaky_kernel(enum gpu_engine engine)
{
    const struct bench bench = open_bench(engine);
    enum gpu_kernel kernels[GPU_PRIVATE_KERNELS];
    const size_t count = leaky_install(bench.gpu, kernels);
    const size_t clocks = sampler_counts_cycles(bench.sampler) ? CLOCKS : 1;
    size_t sizes;
    const size_t leaks = examine_chosen_sizes(&bench, kernels, count, &sizes);
    CHECK_EQ(leaks, sizes * count * clocks * CLASSES);
}

TEST(leaky_cuda_kernels_are_caught_by_every_test)
{
    catch_leaky_kernel(GPU_ENGINE_CUDA);
}

TEST(cuda_kernels_take_constant_time)
{
    examine_every_kernel(GPU_ENGINE_CUDA);
}

TEST(a_leaky_opencl_kernel_is_caught_by_every_test)
{
    catch_leaky_kernel(GPU_ENGINE_OPENCL);
}

TEST(the_opencl_kernel_takes_constant_time)
{
    examine_every_kernel(GPU_ENGINE_OPENCL);
}
