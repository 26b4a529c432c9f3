/*
 * Times each kernel's whole operation, from launch to receipt, with no queue or token above it. It is
 * a benchmark, so `make check` builds it but does not run it. It fails only on a wrong result.
 * GPUHSM_KERNEL, if set, names the kernels to time. Those of sdpf differ in the threads that share a prime.
 * GPUHSM_ENGINE=opencl times the portable kernel instead, on a GPU.
 */
#include "common/clock.h"
#include "common/threads.h"
#include "crypto/random.h"
#include "gpu/algorithm.h"
#include "gpu/rsa/recoder.h"
#include "tests/gpu/samples.h"
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

enum { FLIGHTS = 6, PUBLIC_FLIGHTS = 12, INPUTS = 61, LATENCY_ROUNDS = 20 };
#define DURATION (400 * MILLISECONDS)

struct bench {
    struct gpu *gpu;
    struct gpu_flight *flights[FLIGHTS];
    enum gpu_kernel kernel;
    uint32_t size;
    const struct rsa_key *rsa;
    struct gpu_key *key;
    _Atomic uint64_t flights_taken, rate;
    uint8_t inputs[INPUTS][4 * GPU_MAX_BLOCK_WORDS];
};

static void send_off(struct bench *bench, struct gpu_flight *flight, size_t count)
{
    gpu_flight_begin(flight, bench->kernel, bench->size);
    for (size_t i = 0; i < count; i++)
        memcpy(gpu_flight_add(flight, bench->key), bench->inputs[i % INPUTS], rsa_key_size(bench->rsa));
    gpu_flight_launch(flight);
}

/* Returns the time of completion. Every result must pass the device's check, and OpenSSL checks one. */
static uint64_t receive(struct bench *bench, struct gpu_flight *flight, size_t count)
{
    enum gpu_flight_state state;
    while ((state = gpu_flight_poll(flight)) == GPU_FLIGHT_UNDER_WAY)
        continue;
    const uint64_t completed = clock_now();
    CHECK_MSG(state == GPU_FLIGHT_COMPLETE, "%s", gpu_failure(bench->gpu));
    for (size_t i = 0; i < count; i++)
        CHECK(gpu_flight_result(flight, i));
    const size_t index = test_random_below(count);
    CHECK(sample_is_right(bench->rsa, bench->inputs[index % INPUTS], gpu_flight_result(flight, index)));
    gpu_flight_end(flight);
    return completed;
}

static double shortest_milliseconds(struct bench *bench, size_t count)
{
    uint64_t shortest = UINT64_MAX;
    for (int round = 0; round < LATENCY_ROUNDS; round++) {
        const uint64_t start = clock_now();
        send_off(bench, bench->flights[0], count);
        const uint64_t taken = receive(bench, bench->flights[0], count) - start;
        shortest = taken < shortest ? taken : shortest;
    }
    return (double)shortest / MILLISECONDS;
}

/* A thread keeps one flight going, and counts its round trips after the first, which fills the pipeline. */
static void *keep_launching(void *argument)
{
    struct bench *bench = argument;
    struct gpu_flight *flight = bench->flights[bench->flights_taken++];
    const size_t count = gpu_flight_capacity(GPU_FLIGHT_BULK, bench->kernel, bench->size);
    uint64_t start = 0, now = 0, trips = 0;
    for (; now - start < DURATION; trips++) {
        send_off(bench, flight, count);
        now = receive(bench, flight, count);
        start = trips ? start : now;
    }
    bench->rate += (trips - 1) * count * SECONDS / (now - start);
    /* One more trip keeps the load up while the other threads finish theirs. */
    send_off(bench, flight, count);
    receive(bench, flight, count);
    return NULL;
}

static double operations_a_second(struct bench *bench)
{
    bench->flights_taken = bench->rate = 0;
    threads_run_together(FLIGHTS, keep_launching, bench);
    return (double)bench->rate;
}

/* The queue chooses between the narrow and latency tiles by these estimates. */
static void compare_with_estimates(struct bench *bench)
{
    static const size_t counts[] = { 128, 256, 384, 512, 1024 };
    const char *line = "         ms for a flight (estimated):";
    for (size_t i = 0; i < TEST_COUNT(counts); i++)
        line = test_format("%s  %zu: %.2f (%.2f)", line, counts[i], shortest_milliseconds(bench, counts[i]),
                           (double)gpu_kernel_time(bench->gpu, bench->kernel, bench->size, counts[i]) /
                               MILLISECONDS);
    test_note("%s", line);
}

static bool is_wanted(const char *name)
{
    const char *only = getenv("GPUHSM_KERNEL");
    return !only || strstr(only, name) || strstr(name, only);
}

static void measure_size(struct bench *bench)
{
    bench->rsa = sample_key_of_shape(bench->size, 0);
    const struct gpu_numbers numbers = gpu_numbers_of(bench->rsa);
    CHECK((bench->key = gpu_key_new(&numbers)) && gpu_key_hold(bench->gpu, bench->key));
    for (size_t i = 0; i < INPUTS; i++)
        sample_block(bench->rsa, SAMPLE_EDGES + i, bench->inputs[i]);
    for (bench->kernel = 0; bench->kernel < GPU_PRIVATE_KERNELS; bench->kernel++) {
        if (!gpu_has_kernel(bench->gpu, bench->kernel) ||
            !is_wanted(sample_kernel_name(bench->gpu, bench->kernel)))
            continue;
        CHECK_MSG(gpu_load_kernel(bench->gpu, bench->kernel), "%s", gpu_failure(bench->gpu));
        if (bench->kernel == GPU_KERNEL_WIDE) {
            test_note("wide     RSA-%zu %9.0f a second before its exponents are recoded",
                      rsa_key_bits(bench->rsa), operations_a_second(bench));
            CHECK(recoder_recode_now(bench->key));
        }
        const double rate = operations_a_second(bench);
        test_note("%-8s RSA-%zu %9.0f a second, shortest %.3f ms",
                  sample_kernel_name(bench->gpu, bench->kernel), rsa_key_bits(bench->rsa), rate,
                  shortest_milliseconds(bench, gpu_kernel_run(bench->kernel, bench->size)));
        if (bench->kernel <= GPU_KERNEL_LATENCY && gpu_has_kernel(bench->gpu, GPU_KERNEL_LATENCY))
            compare_with_estimates(bench);
    }
    gpu_key_release(bench->key);
    gpu_key_free(bench->key);
}

/* ---- Public operations, under two keys in turn so that each request brings its own across the bus */

struct public_bench {
    struct gpu_flight *flights[PUBLIC_FLIGHTS];
    uint32_t size;
    const struct rsa_key *rsa;
    void *keys[2];
    _Atomic uint64_t flights_taken, rate;
    uint8_t input[4 * GPU_MAX_BLOCK_WORDS];
};

/* Returns the time from launch to completion. */
static uint64_t public_trip(struct public_bench *bench, struct gpu_flight *flight, size_t count)
{
    gpu_flight_begin(flight, GPU_KERNEL_PUBLIC, bench->size);
    for (size_t i = 0; i < count; i++)
        memcpy(gpu_flight_add(flight, bench->keys[i % 2]), bench->input, rsa_key_size(bench->rsa));
    const uint64_t start = clock_now();
    gpu_flight_launch(flight);
    while (gpu_flight_poll(flight) == GPU_FLIGHT_UNDER_WAY)
        clock_sleep(20 * MICROSECONDS);
    const uint64_t taken = clock_now() - start;
    for (size_t i = 0; i < count; i++)
        CHECK(gpu_flight_result(flight, i));
    CHECK(sample_is_right(bench->rsa, gpu_flight_result(flight, test_random_below(count)), bench->input));
    gpu_flight_end(flight);
    return taken;
}

static void *keep_launching_public(void *argument)
{
    struct public_bench *bench = argument;
    struct gpu_flight *flight = bench->flights[bench->flights_taken++];
    const size_t count = gpu_flight_capacity(GPU_FLIGHT_SHORT, GPU_KERNEL_PUBLIC, bench->size);
    const uint64_t start = clock_now();
    uint64_t done = 0;
    for (; clock_now() - start < DURATION; done += count)
        public_trip(bench, flight, count);
    bench->rate += done * SECONDS / (clock_now() - start);
    return NULL;
}

static void measure_public_size(struct gpu *gpu, struct public_bench *bench)
{
    uint64_t shortest = UINT64_MAX;
    bench->rsa = sample_public_key((size_t)4 * gpu_block_words(bench->size), "10001");
    sample_block(bench->rsa, SAMPLE_EDGES, bench->input);
    for (size_t i = 0; i < 2; i++)
        CHECK((bench->keys[i] = gpu_rsa_public.key_new(gpu, bench->rsa)));
    bench->flights_taken = bench->rate = 0;
    threads_run_together(PUBLIC_FLIGHTS, keep_launching_public, bench);
    for (int round = 0; round < LATENCY_ROUNDS; round++) {
        const uint64_t taken = public_trip(bench, bench->flights[0], 1);
        shortest = taken < shortest ? taken : shortest;
    }
    test_note("public   RSA-%zu %9ju a second, shortest %.3f ms", rsa_key_bits(bench->rsa),
              (uintmax_t)bench->rate, (double)shortest / MILLISECONDS);
    for (size_t i = 0; i < 2; i++)
        gpu_rsa_public.key_free(bench->keys[i]);
}

static void measure_public(struct gpu *gpu)
{
    struct public_bench *bench = test_alloc(sizeof *bench);
    const char *only = getenv("GPUHSM_KERNEL");
    if (!gpu_has_kernel(gpu, GPU_KERNEL_PUBLIC) || (only && !strstr(only, "public")))
        return;
    CHECK_MSG(gpu_load_kernel(gpu, GPU_KERNEL_PUBLIC), "%s", gpu_failure(gpu));
    for (size_t i = 0; i < PUBLIC_FLIGHTS; i++)
        CHECK((bench->flights[i] = gpu_flight_new(gpu, GPU_FLIGHT_SHORT)));
    for (bench->size = 0; bench->size < GPU_SIZES; bench->size++)
        measure_public_size(gpu, bench);
    for (size_t i = 0; i < PUBLIC_FLIGHTS; i++)
        gpu_flight_free(bench->flights[i]);
}

TEST(kernel_speed)
{
    struct bench *bench = test_alloc(sizeof *bench);
    struct gpu_report report;
    const uint64_t start = clock_now();
    const char *engine = getenv("GPUHSM_ENGINE");
    const bool portable = engine && strcmp(engine, "opencl") == 0;
    const struct gpu_choice choice = { .engine = portable ? GPU_ENGINE_OPENCL : GPU_ENGINE_CUDA };
    if (!(bench->gpu = gpu_open(&choice, random_bytes, &report)))
        SKIP("%s", report.problem);
    test_note("%s, started in %.0f ms", report.device, (double)(clock_now() - start) / MILLISECONDS);
    for (size_t i = 0; i < FLIGHTS; i++)
        CHECK((bench->flights[i] = gpu_flight_new(bench->gpu, GPU_FLIGHT_BULK)));
    for (bench->size = 0; bench->size < GPU_SIZES; bench->size++)
        measure_size(bench);
    for (size_t i = 0; i < FLIGHTS; i++)
        gpu_flight_free(bench->flights[i]);
    measure_public(bench->gpu);
    gpu_close(bench->gpu);
}
