/* The queue and the driver code against the mock: how work is gathered, and where it runs. */
#include "common/clock.h"
#include "common/threads.h"
#include "crypto/random.h"
#include "gpu/device.h"
#include "queue/dispatcher.h"
#include "tests/queue/mock/fixture.h"

#include <string.h>

static void check_counts(struct workload *workload, size_t on_cpu, size_t on_gpu, size_t on_wide_tile)
{
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.cpu_operations, on_cpu);
    CHECK_EQ(status.gpu_operations, on_gpu);
    CHECK_EQ(status.wide_operations, on_wide_tile);
    CHECK_EQ(status.gpu_faults, 0);
}

static struct workload *start_named(enum config_kernel kernel, size_t keys)
{
    fixture_begin();
    return fixture_start(CONFIG_ENGINE_CUDA, kernel, true, keys);
}

static void add_keys_of_every_size(struct workload *workload)
{
    workload_add_key(workload, sample_key(GPU_MIN_PRIME_BITS, 1024, "3", SAMPLE_RANDOM));
    workload_add_key(workload, sample_key(1025, GPU_MIN_PRIME_BITS, "ffffffffffffffc5", SAMPLE_RANDOM));
    workload_add_key(workload, sample_key(GPU_MIN_PRIME_BITS, 1537, "10001", SAMPLE_RANDOM));
}

/* ---- Single jobs */

TEST(many_threads_get_their_own_results)
{
    fixture_begin();
    for (int may_create_threads = 0; may_create_threads < 2; may_create_threads++) {
        struct workload *workload =
            fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, may_create_threads, 9);
        add_keys_of_every_size(workload);
        workload_run_blocking(workload, 1, 30);
        workload_run_blocking(workload, 3, 40);
        workload_run_blocking(workload, 200, 4);
        check_counts(workload, 0, 950, 0);
        workload_close(workload);
        CHECK_EQ(mock_counts().contexts, 0);
    }
}

struct mixture {
    struct workload *workload;
    _Atomic unsigned next;
};

static void *use_one_interface(void *argument)
{
    struct mixture *mixture = argument;
    const unsigned turn = mixture->next++;
    if (turn < 2)
        workload_run_blocking(mixture->workload, 20, 10);
    else if (turn < 4)
        workload_run_polled(mixture->workload, 20, 10);
    else
        workload_run_batch(mixture->workload, 200);
    return NULL;
}

/* There are more batches than bulk flights, so some wait their turn. */
TEST(blocking_calls_polled_jobs_and_batches_run_side_by_side)
{
    struct mixture mixture = { start_named(CONFIG_KERNEL_AUTO, 5), 0 };
    threads_run_together(14, use_one_interface, &mixture);
    check_counts(mixture.workload, 0, 14 * 200, 0);
}

TEST(a_key_that_no_kernel_takes_runs_on_the_cpu)
{
    struct workload *workload = start_named(CONFIG_KERNEL_AUTO, 1);
    workload_add_key(workload, sample_key(GPU_MIN_PRIME_BITS - 1, 700, "10001", SAMPLE_RANDOM));
    workload_add_key(workload, sample_key(512, 512, "10000000000000001", SAMPLE_RANDOM));
    workload_run_blocking(workload, 3, 10);
    workload_run_polled(workload, 10, 3);
    workload_run_batch(workload, 30);
    check_counts(workload, 60, 30, 0);
}

/* ---- Batches */

TEST(a_named_tile_takes_everything)
{
    struct workload *workload = start_named(CONFIG_KERNEL_WIDE, 1);
    add_keys_of_every_size(workload);
    workload_run_blocking(workload, 4, 2);
    workload_run_polled(workload, 4, 2);
    workload_run_batch(workload, 4 * 70);
    check_counts(workload, 0, 296, 296);
}

TEST(few_requests_take_the_latency_tile_and_many_the_narrow_one)
{
    struct workload *workload = start_named(CONFIG_KERNEL_AUTO, 2);
    workload_run_batch(workload, 264);
    CHECK_EQ(workload_status(workload).latency_operations, 264);
    workload_run_batch(workload, 600);
    CHECK_EQ(workload_status(workload).latency_operations, 264);
    add_keys_of_every_size(workload);
    workload_run_blocking(workload, 5, 2);
    workload_run_polled(workload, 5, 2);
    CHECK_EQ(workload_status(workload).latency_operations, 284);
    check_counts(workload, 0, 884, 0);
}

TEST(a_name_overrides_the_choice_between_the_latency_and_narrow_tiles)
{
    struct workload *workload = start_named(CONFIG_KERNEL_LATENCY, 2);
    workload_run_batch(workload, 600);
    CHECK_EQ(workload_status(workload).latency_operations, 600);
    workload_close(workload);

    workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_NARROW, true, 2);
    workload_run_blocking(workload, 1, 2);
    CHECK_EQ(workload_status(workload).latency_operations, 0);
    check_counts(workload, 0, 2, 0);
}

TEST(sdpf_is_loaded_only_if_named_and_gives_few_requests_more_threads)
{
    workload_close(start_named(CONFIG_KERNEL_AUTO, 0));
    CHECK_STR(mock_counts().last_kernel, "gpuhsm_wide_end_");

    struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_SDPF, true, 3);
    workload_run_batch(workload, 5000);
    CHECK_STR(mock_counts().last_kernel, "gpuhsm_sdpf4_");
    workload_run_batch(workload, 1700);
    CHECK_STR(mock_counts().last_kernel, "gpuhsm_sdpf8_");
    add_keys_of_every_size(workload);
    workload_run_blocking(workload, 6, 2);
    workload_run_polled(workload, 6, 2);
    CHECK_STR(mock_counts().last_kernel, "gpuhsm_sdpf16_");
    check_counts(workload, 0, 6724, 0);
}

TEST(other_gpus_than_hopper_stay_narrow)
{
    static const char *const capabilities[] = { "80", "86", "100", "120" };
    fixture_begin();
    for (size_t i = 0; i < TEST_COUNT(capabilities); i++) {
        test_context("sm_%s", capabilities[i]);
        test_setenv("TEST_MOCK_GPUS", capabilities[i]);
        struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true, 1);
        workload_run_batch(workload, i ? 10 : 4200);
        check_counts(workload, 0, i ? 10 : 4200, 0);
        workload_close(workload);
    }
}

TEST(a_gpu_with_little_shared_memory_gets_a_window_at_which_two_blocks_fit)
{
    struct gpu_report report;
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "80 89");
    for (uint32_t index = 0; index < 2; index++) {
        struct gpu *gpu = gpu_open(&(struct gpu_choice){ .index = index }, random_bytes, &report);
        CHECK(gpu);
        const uint32_t window = gpu->programs[GPU_KERNEL_NARROW][0].window;
        gpu_close(gpu);
        CHECK_EQ(window, index ? 3 : 4);
    }
}

/* The mock counts the launch of such a kernel as a broken rule. */
TEST(a_kernel_that_spills_registers_sees_no_key)
{
    fixture_begin();
    for (int narrow = 0; narrow < 2; narrow++) {
        mock_spill(narrow ? "narrow_2" : "wide_power_2");
        struct workload *workload =
            fixture_start(CONFIG_ENGINE_CUDA, narrow ? CONFIG_KERNEL_AUTO : CONFIG_KERNEL_WIDE, true, 1);
        workload_add_key(workload, sample_key(GPU_MIN_PRIME_BITS, 1537, "10001", SAMPLE_RANDOM));
        workload_run_batch(workload, 8);
        workload_run_polled(workload, 2, 1);
        check_counts(workload, narrow ? 5 : 0, narrow ? 5 : 10, narrow ? 0 : 5);
        workload_close(workload);
    }
}

/* ---- Keys and memory */

TEST(keys_stay_on_the_device_until_others_need_their_slots)
{
    enum { KEYS = GPU_SLOTS + 50 };
    struct workload *workload = start_named(CONFIG_KERNEL_NARROW, 3);
    workload_run_batch(workload, 3);
    const unsigned uploads = mock_counts().uploads;
    workload_run_blocking(workload, 3, 3);
    CHECK_EQ(mock_counts().uploads, uploads);

    while (workload->key_count < KEYS)
        workload_add_key(workload, workload->rsa[workload->key_count % 3]);
    workload_run_batch(workload, KEYS);
    workload_run_polled(workload, 100, 3);
    check_counts(workload, 0, 12 + KEYS + 300, 0);
    CHECK(mock_counts().uploads >= uploads + KEYS - 3);
}

TEST(all_the_flights_of_one_gpu_fit_the_stated_memory)
{
    struct gpu_report report;
    fixture_begin();
    struct gpu *gpu = gpu_open(&(struct gpu_choice){ .engine = GPU_ENGINE_CUDA }, random_bytes, &report);
    CHECK(gpu && gpu_load_kernel(gpu, GPU_KERNEL_PUBLIC));
    for (size_t i = 0; i < DISPATCHER_FLIGHTS + DEVICE_SHORT_FLIGHTS + DEVICE_BULK_FLIGHTS; i++) {
        struct gpu_flight *flight =
            gpu_flight_new(gpu, i < DISPATCHER_FLIGHTS                          ? GPU_FLIGHT_URGENT
                                : i < DISPATCHER_FLIGHTS + DEVICE_SHORT_FLIGHTS ? GPU_FLIGHT_SHORT
                                                                                : GPU_FLIGHT_BULK);
        CHECK(flight);
        gpu_flight_free(flight);
    }
    const struct mock_counts counts = mock_counts();
    gpu_close(gpu);
    test_note("%zu MiB pinned, %zu MiB on the device", counts.pinned_bytes >> 20, counts.device_bytes >> 20);
    CHECK(counts.pinned_bytes < 64 << 20 && counts.device_bytes < 288 << 20);
}

/* ---- The choice of engine */

static struct workload *open_auto(bool may_create_threads)
{
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, may_create_threads);
    workload_add_key(workload, fixture_cheap_key());
    return workload;
}

TEST(auto_starts_no_driver_for_a_host_that_forbids_threads)
{
    struct queue_status status;
    fixture_begin();
    struct workload *workload = open_auto(false);
    workload_run_batch(workload, 2100);
    queue_get_status(workload->queue, true, &status);
    CHECK_CONTAINS(status.problem, "forbids threads");
    CHECK_EQ(mock_counts().calls, 0);
}

static uint64_t cpu_time(void)
{
    struct timespec time;
    CHECK_EQ(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time), 0);
    return (uint64_t)time.tv_sec * SECONDS + (uint64_t)time.tv_nsec;
}

TEST(an_idle_queue_uses_no_cpu_and_calls_no_driver)
{
    struct workload *workload = start_named(CONFIG_KERNEL_AUTO, 1);
    workload_run_blocking(workload, 30, 5);
    workload_run_batch(workload, 100);
    workload_add_key(workload, sample_key(512, 512, "10000000000000001", SAMPLE_RANDOM));
    workload_run_polled(workload, 20, 1);
    AWAIT(!mock_counts().unfinished);
    clock_sleep(200 * MILLISECONDS);
    const unsigned calls = mock_counts().calls;
    const uint64_t before = cpu_time();
    clock_sleep(500 * MILLISECONDS);
    CHECK(cpu_time() - before < 5 * MILLISECONDS); /* polling every 100 microseconds would take more */
    CHECK_EQ(mock_counts().calls, calls);
}

TEST(the_first_gpu_that_can_run_the_kernels_is_taken)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "75 86 90");
    struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true, 1);
    CHECK_STR(workload_status(workload).device, "Mock 1 (sm_86)");
}

TEST(a_named_engine_that_cannot_run_is_an_error_and_auto_stays_on_the_cpu)
{
    static const struct {
        const char *gpus, *problem;
        enum config_kernel kernel;
    } rows[] = {
        { "none", "no CUDA-capable device", CONFIG_KERNEL_AUTO },
        { "70 75", "sm_80 or later", CONFIG_KERNEL_AUTO },
        { "80", "Hopper", CONFIG_KERNEL_WIDE },
    };
    fixture_begin();
    const struct rsa_key *key = fixture_cheap_key();
    for (size_t i = 0; i < 2 * TEST_COUNT(rows); i++) {
        const bool named = i % 2;
        test_context("GPUs: %s, named: %d", rows[i / 2].gpus, named);
        test_setenv("TEST_MOCK_GPUS", rows[i / 2].gpus);
        struct workload *workload =
            workload_open(named ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_AUTO, rows[i / 2].kernel, true);
        struct queue_status status;
        workload_add_key(workload, key);
        workload->tolerated = named ? CKR_DEVICE_ERROR : CKR_OK;
        queue_get_status(workload->queue, true, &status);
        CHECK_CONTAINS(status.problem, rows[i / 2].problem);
        CHECK(named ? !status.engine : strcmp(status.engine, "cpu") == 0);

        workload_run_blocking(workload, 10, 1);
        workload_run_polled(workload, 10, 1);
        workload_run_batch(workload, 10);
        CHECK_EQ(workload->errors, named ? 30 : 0);
        check_counts(workload, named ? 0 : 30, 0, 0);
        CHECK_EQ(mock_counts().contexts, 0);
    }
}
