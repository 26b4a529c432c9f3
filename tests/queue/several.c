/* A queue with several GPUs, against the mock. */
#include "tests/queue/mock/fixture.h"

enum { KEYS = 3 };

static struct workload *start(const char *capabilities, enum config_engine engine, unsigned gpus)
{
    test_setenv("TEST_MOCK_GPUS", capabilities);
    struct workload *workload = workload_open_with(&(struct config){ .engine = engine, .gpus = gpus }, true);
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    CHECK_STR(status.problem, "");
    for (size_t i = 0; i < KEYS; i++)
        workload_add_key(workload, fixture_cheap_key());
    return workload;
}

/* A bit for each GPU that has had a launch since the last call. */
static unsigned gpus_used(void)
{
    static struct mock_counts before;
    const struct mock_counts now = mock_counts();
    unsigned used = 0;
    for (unsigned device = 0; device < MOCK_MOST_DEVICES; device++)
        used |= (now.launches_on[device] != before.launches_on[device] ? 1U : 0U) << device;
    before = now;
    return used;
}

static void check_every_interface_uses(struct workload *workload, unsigned gpus)
{
    gpus_used();
    workload_run_polled(workload, 12, 1);
    CHECK_EQ(gpus_used(), gpus);
    for (int round = 0; round < 2 * 4; round++) {
        workload->public_operations = round >= 4;
        workload_run_batch(workload, 20);
        if (round % 4 == 3)
            CHECK_EQ(gpus_used(), gpus);
    }
    workload->public_operations = false;
    workload_run_blocking(workload, 24, 4);
    CHECK_EQ(gpus_used() & ~gpus, 0);
}

TEST(every_usable_gpu_gets_work)
{
    fixture_begin();
    struct workload *workload = start("90 75 86 90", CONFIG_ENGINE_CUDA, CONFIG_MOST_GPUS);
    CHECK_EQ(mock_counts().contexts, 3);
    check_every_interface_uses(workload, 0xd);
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.gpus_running, 3);
    CHECK_EQ(status.gpus_failed + status.gpu_faults + status.cpu_operations, 0);
    CHECK(status.flights_by_size[3] >= 8);
    workload_close(workload);
    CHECK_EQ(mock_counts().contexts, 0);
}

TEST(no_more_gpus_start_than_the_settings_allow)
{
    fixture_begin();
    for (unsigned gpus = 0; gpus < 3; gpus++) {
        struct workload *workload = start("90 90 90", CONFIG_ENGINE_AUTO, gpus);
        CHECK_EQ(mock_counts().contexts, gpus ? gpus : 1);
        workload_close(workload);
    }
}

TEST(a_large_batch_is_shared_and_goes_wide_only_if_all_can)
{
    fixture_begin();
    for (int mixed = 0; mixed < 2; mixed++) {
        struct workload *workload = start(mixed ? "90 80" : "90 90", CONFIG_ENGINE_CUDA, 2);
        gpus_used();
        workload_run_batch(workload, 6500);
        CHECK_EQ(gpus_used(), 0x3);
        CHECK_EQ(workload_status(workload).wide_operations == 0, mixed);
        workload_close(workload);
        fixture_end_round();
    }
}

TEST(the_others_carry_on_without_one_that_fails)
{
    fixture_begin();
    for (int broken = 0; broken < 2; broken++) {
        struct workload *workload = start("90 90 90", CONFIG_ENGINE_AUTO, 3);
        check_every_interface_uses(workload, 0x7);
        mock_break_device(broken);
        workload_run_polled(workload, 12, 3);
        const uint64_t on_cpu = workload_status(workload).cpu_operations;
        workload_run_polled(workload, 12, 1);
        CHECK_EQ(workload_status(workload).cpu_operations, on_cpu);
        check_every_interface_uses(workload, 0x7 ^ 1U << broken);

        const struct queue_status status = workload_status(workload);
        CHECK(status.gpus_running == 2 && status.gpus_failed == 1 && status.gpu_faults > 0);
        CHECK_STR(status.engine, "cuda");
        CHECK_STR(status.problem, "");
        workload_close(workload);
        fixture_end_round();
    }
}

TEST(the_cpu_takes_over_from_the_last_one)
{
    fixture_begin();
    struct workload *workload = start("90 90", CONFIG_ENGINE_AUTO, 2);
    for (int device = 0; device < 2; device++) {
        mock_break_device(device);
        workload_run_batch(workload, 20);
        workload_run_batch(workload, 20);
        CHECK_STR(workload_status(workload).engine, device ? "cpu" : "cuda");
    }
    workload_run_polled(workload, 4, 2);
    CHECK_EQ(workload_status(workload).gpus_failed, 2);
}

TEST(one_that_fails_its_known_answer_test_is_passed_over)
{
    fixture_begin();
    mock_inject((struct mock_fault){ MOCK_FLIPS, "cuLaunchKernelEx", .site = MOCK_BEHIND_THE_CHECK });
    struct workload *workload = start("90 90", CONFIG_ENGINE_CUDA, 2);
    check_every_interface_uses(workload, 0x2);
    const struct queue_status status = workload_status(workload);
    CHECK(status.gpus_running == 1 && status.gpus_failed == 1);
    CHECK_STR(status.device, "Mock 1 (sm_90)");
}

TEST(a_key_is_wiped_from_all_of_them)
{
    fixture_begin();
    struct workload *workload = start("90 90", CONFIG_ENGINE_CUDA, 2);
    uint8_t dp[64];
    CHECK(BN_bn2lebinpad(rsa_key_part(workload->rsa[0], RSA_DP), dp, sizeof dp) > 0);
    check_every_interface_uses(workload, 0x3);
    CHECK(mock_holds(dp + 4, 32));
    workload_free_keys(workload);
    CHECK(!mock_holds(dp + 4, 32));
}
