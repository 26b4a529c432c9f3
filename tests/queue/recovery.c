/* Faults that pass: they age, and a GPU that was retired or did not start is tried again. */
#include "common/threads.h"
#include "gpu/cuda/abi.h"
#include "tests/queue/mock/fixture.h"

enum { FIRST_DELAY = 30, HOUR = 3600, MANY = 1000 };

static struct queue_status start_gpu(struct workload *workload)
{
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    return status;
}

static struct workload *open_auto(unsigned gpus)
{
    struct workload *workload = workload_open_with(&(struct config){ .gpus = gpus }, true);
    workload_add_key(workload, fixture_cheap_key());
    start_gpu(workload);
    return workload;
}

static void flip(enum mock_site site, unsigned launches)
{
    mock_inject((struct mock_fault){ MOCK_FLIPS, "cuLaunchKernelEx", .repeats = launches - 1, .site = site });
}

static void fail_calls(const char *function, unsigned calls, int error)
{
    mock_inject((struct mock_fault){ MOCK_FAILS, function, .repeats = calls - 1, .error = error });
}

static bool serves(struct workload *workload)
{
    const uint64_t before = workload_status(workload).gpu_operations;
    workload_run_polled(workload, 1, 1);
    workload_run_batch(workload, 20);
    return workload_status(workload).gpu_operations == before + 21;
}

static bool holds_key(const struct workload *workload)
{
    uint8_t dp[64];
    CHECK(BN_bn2lebinpad(rsa_key_part(workload->rsa[0], RSA_DP), dp, sizeof dp) > 0);
    return mock_holds(dp + 4, 32);
}

TEST(faults_that_are_far_apart_retire_no_gpu)
{
    fixture_begin();
    struct workload *workload = open_auto(1);
    for (int i = 0; i < 10; i++) {
        flip(MOCK_RESULT, 1);
        workload_run_polled(workload, 1, 1);
        fixture_skip_seconds(HOUR / 6);
    }
    CHECK_EQ(workload_status(workload).gpu_faults, 10);
    CHECK_EQ(mock_calls_of("cuCtxCreate_v2"), 1);
    CHECK(serves(workload));
}

TEST(a_request_brings_a_retired_gpu_back_and_time_alone_does_not)
{
    fixture_begin();
    for (int named = 0; named < 2; named++) {
        struct workload *workload =
            fixture_start(named ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, !named, 2);
        workload->tolerated = named ? CKR_DEVICE_ERROR : CKR_OK;
        for (int round = 0; round < 2; round++) {
            workload->public_operations = true;
            workload_run_batch(workload, 500);
            workload->public_operations = false;
            CHECK(serves(workload));
            flip(MOCK_RESULT, 3);
            workload_run_polled(workload, 1, 3);
            CHECK(!serves(workload));

            const unsigned calls = mock_counts().calls;
            fixture_skip_seconds(2 * HOUR);
            CHECK_EQ(workload_status(workload).gpus_failed, 1);
            CHECK_EQ(mock_counts().calls, calls);
            workload_run_blocking(workload, 1, 1);
            AWAIT(!*workload_status(workload).problem);
            CHECK_EQ(workload_status(workload).gpus_failed, 0);
            CHECK_EQ(mock_counts().contexts, 1);
        }
        CHECK_EQ(workload_status(workload).gpu_faults, 6);
        workload_close(workload);
    }
}

TEST(a_gpu_that_fails_its_test_again_gets_no_key_and_waits_twice_as_long)
{
    fixture_begin();
    struct workload *workload = open_auto(1);
    flip(MOCK_RESULT, 3);
    workload_run_polled(workload, 1, 3);
    CHECK(holds_key(workload));
    flip(MOCK_BEHIND_THE_CHECK, MANY);
    for (unsigned tries = 1, delay = FIRST_DELAY; tries < 10; tries++) {
        fixture_skip_seconds(delay / 2);
        start_gpu(workload);
        CHECK_EQ(mock_calls_of("cuCtxCreate_v2"), tries);
        fixture_skip_seconds(delay / 2);
        CHECK_CONTAINS(start_gpu(workload).problem, "known-answer");
        CHECK_EQ(mock_calls_of("cuCtxCreate_v2"), tries + 1);
        CHECK(!serves(workload) && !holds_key(workload));
        delay = 2 * delay < HOUR ? 2 * delay : HOUR;
    }
}

TEST(a_gpu_that_keeps_hanging_is_given_up)
{
    fixture_begin();
    struct workload *workload = open_auto(1);
    mock_inject((struct mock_fault){ .kind = MOCK_STALLS });
    for (int i = 0; i < 6; i++) {
        CHECK(!serves(workload));
        fixture_skip_seconds(HOUR);
        CHECK_CONTAINS(start_gpu(workload).problem, "hangs");
    }
    CHECK_EQ(mock_counts().contexts, 3);
}

struct turns {
    struct workload *workload;
    _Atomic unsigned next;
    atomic_bool over;
};

static void *sign_or_break(void *argument)
{
    struct turns *turns = argument;
    const unsigned turn = turns->next++;
    for (unsigned contexts = 2; turn == 0 && contexts < 6; contexts++) {
        mock_break_device((int)contexts % 2);
        AWAIT((fixture_skip_seconds(HOUR), mock_calls_of("cuCtxCreate_v2") > contexts));
        AWAIT(workload_status(turns->workload).gpus_running == 2);
    }
    if (turn == 0)
        turns->over = true;
    while (!turns->over)
        turn == 1 ? workload_run_batch(turns->workload, 20) : workload_run_polled(turns->workload, 4, 1);
    return NULL;
}

TEST(one_of_several_comes_back_under_load)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "90 90");
    struct turns turns = { .workload = open_auto(2) };
    threads_run_together(4, sign_or_break, &turns);
    CHECK_EQ(mock_counts().contexts, 2);
    CHECK(serves(turns.workload));
}

TEST(a_shortage_of_memory_costs_only_the_flights_that_meet_it)
{
    fixture_begin();
    struct workload *workload = open_auto(1);
    const size_t pinned = mock_counts().pinned_bytes;
    fail_calls("cuMemAlloc_v2", 5, CUDA_ABI_OUT_OF_MEMORY);
    while (mock_counts().injected < 5)
        workload_run_batch(workload, 20);
    CHECK_EQ(mock_counts().pinned_bytes, pinned);
    CHECK(serves(workload));
    CHECK_EQ(workload_status(workload).gpu_faults, 0);
}

TEST(a_start_that_fails_for_a_while_is_tried_again)
{
    static const char *const functions[] = { "cuInit", "cuCtxCreate_v2", "cuMemAlloc_v2", "cuMemHostAlloc" };
    fixture_begin();
    for (size_t i = 0; i < TEST_COUNT(functions); i++) {
        test_context("%s", functions[i]);
        fail_calls(functions[i], 1, CUDA_ABI_OUT_OF_MEMORY);
        struct workload *workload = open_auto(1);
        CHECK(!serves(workload));
        fixture_skip_seconds(FIRST_DELAY);
        CHECK_STR(start_gpu(workload).problem, "");
        CHECK(serves(workload));
        workload_close(workload);
    }
}

TEST(a_full_gpu_hides_no_free_one)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "90 90");
    fail_calls("cuCtxCreate_v2", 1, CUDA_ABI_OUT_OF_MEMORY);
    CHECK_STR(workload_status(open_auto(1)).device, "Mock 1 (sm_90)");
}

TEST(a_driver_that_is_too_old_for_the_kernels_is_no_fault_and_opencl_follows)
{
    static const int errors[] = { CUDA_ABI_INVALID_IMAGE, CUDA_ABI_NO_BINARY_FOR_GPU,
                                  CUDA_ABI_UNSUPPORTED_PTX_VERSION };
    fixture_begin();
    for (size_t i = 0; i < TEST_COUNT(errors); i++) {
        fail_calls("cuModuleLoadData", 1, errors[i]);
        struct workload *workload = open_auto(1);
        fixture_skip_seconds(HOUR);
        const struct queue_status status = start_gpu(workload);
        CHECK_CONTAINS(status.problem, "supports CUDA 12.2");
        CHECK_CONTAINS(status.problem, "OpenCL");
        CHECK_EQ(status.gpu_faults + status.gpus_failed + mock_counts().contexts, 0);
    }
}
