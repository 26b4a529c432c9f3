/* Public operations against the mock: where they run, and that no fault gives a wrong result. */
#include "common/threads.h"
#include "tests/queue/mock/fixture.h"

#include <string.h>

#define ROOM gpu_flight_capacity(GPU_FLIGHT_SHORT, GPU_KERNEL_PUBLIC, 0)

static struct workload *with_public_keys(struct workload *workload, size_t keys)
{
    workload->public_operations = true;
    while (keys--)
        workload_add_key(workload, sample_public_key(128, "10001"));
    return workload;
}

static struct workload *start(enum config_engine engine, size_t keys)
{
    return with_public_keys(fixture_start(engine, CONFIG_KERNEL_AUTO, true, 0), keys);
}

/* With the kernel loaded and tested, and a flight made: 16 operations on the GPU. */
static struct workload *start_warm(enum config_engine engine)
{
    struct workload *workload = start(engine, 2);
    workload_run_batch(workload, 16);
    return workload;
}

static void check_counts(struct workload *workload, size_t on_cpu, size_t on_gpu, size_t faults)
{
    const struct queue_status status = workload_status(workload);
    CHECK_EQ(status.cpu_public_operations, on_cpu);
    CHECK_EQ(status.gpu_public_operations, on_gpu);
    CHECK_EQ(status.gpu_faults, faults);
    CHECK_EQ(status.cpu_operations + status.gpu_operations, 0);
}

static void fault_launches(enum mock_fault_kind kind, enum mock_site site, unsigned skipped)
{
    mock_inject((struct mock_fault){ kind, "cuLaunchKernelEx", skipped, .site = site });
}

TEST(more_keys_than_there_are_slots_need_no_upload)
{
    enum { KEYS = GPU_SLOTS + 100 };
    fixture_begin();
    struct workload *workload = with_public_keys(start_warm(CONFIG_ENGINE_AUTO), KEYS);
    const unsigned uploads = mock_counts().uploads;
    workload_run_batch(workload, KEYS + 2);
    check_counts(workload, 0, 16 + KEYS + 2, 0);
    CHECK_EQ(mock_counts().uploads, uploads);
}

TEST(sizes_mix_in_a_batch_and_the_cpu_takes_what_the_kernel_cannot)
{
    fixture_begin();
    for (int may_create_threads = 0; may_create_threads < 2; may_create_threads++) {
        struct workload *workload =
            with_public_keys(fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, may_create_threads, 1), 0);
        workload_add_key(workload, sample_public_key(256, "ffffffffffffffff"));
        workload_add_key(workload, sample_public_key(257, "3"));
        workload_add_key(workload, sample_public_key(512, "3"));
        workload_add_key(workload, sample_public_key(513, "3"));
        workload_add_key(workload, sample_public_key(128, "10000000000000001"));
        workload_run_batch(workload, 60);
        workload_run_blocking(workload, 2, 6);
        check_counts(workload, 24, 48, 0);
        workload_close(workload);
    }
}

TEST(long_keys_overflow_into_further_flights)
{
    fixture_begin();
    fixture_set_cores(1);
    struct workload *workload = start(CONFIG_ENGINE_CUDA, 0);
    workload_add_key(workload, sample_public_key(512, "3"));
    workload_add_key(workload, sample_public_key(400, "3"));
    workload_run_batch(workload, ROOM + 1);
    check_counts(workload, 0, ROOM + 1, 0);
    CHECK_EQ(workload_status(workload).gpu_batches, 3);
}

static void *run_a_batch(void *workload)
{
    workload_run_batch(workload, 20);
    return NULL;
}

TEST(more_callers_than_there_are_flights_all_get_their_own_results)
{
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_CUDA, 5);
    workload_run_blocking(workload, 80, 3);
    threads_run_together(50, run_a_batch, workload);
    check_counts(workload, 0, 240 + 1000, 0);
}

TEST(auto_keeps_single_calls_and_small_batches_on_the_cpu)
{
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_AUTO, 1);
    workload_run_blocking(workload, 20, 2);
    workload_run_batch(workload, 3);
    check_counts(workload, 43, 0, 0);
    workload_run_batch(workload, 16);
    check_counts(workload, 43, 16, 0);
}

TEST(auto_leaves_a_gpu_with_slow_doubles_alone)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "89");
    check_counts(start_warm(CONFIG_ENGINE_AUTO), 16, 0, 0);
    check_counts(start_warm(CONFIG_ENGINE_CUDA), 0, 16, 0);
}

TEST(both_algorithms_share_the_flights_of_single_jobs)
{
    fixture_begin();
    struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true, 3);
    for (int round = 0; round < 4; round++) {
        workload->public_operations = round % 2;
        workload_run_polled(workload, 300, 1);
        workload_run_blocking(workload, 5, 2);
    }
    const struct queue_status status = workload_status(workload);
    CHECK(status.gpu_operations == 620 && status.gpu_public_operations == 620 && !status.gpu_faults);
}

struct mixed_batch {
    const struct rsa_key *rsa;
    _Atomic unsigned right;
};

static CK_RV fill_mixed(void *context, size_t index, uint8_t *block)
{
    sample_block(((struct mixed_batch *)context)->rsa, index, block);
    return CKR_OK;
}

static void finish_mixed(void *context, size_t index, CK_RV rv, const uint8_t *result)
{
    struct mixed_batch *batch = context;
    uint8_t block[RSA_MAX_BYTES];
    sample_block(batch->rsa, index, block);
    batch->right +=
        rv == CKR_OK && sample_is_right(batch->rsa, index % 3 ? result : block, index % 3 ? block : result);
}

TEST(one_batch_may_mix_algorithms_and_each_gets_its_own_engine)
{
    fixture_begin();
    for (size_t count = 3; count < 100; count += 87) {
        struct workload *workload = fixture_start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true, 1);
        struct mixed_batch batch = { .rsa = workload->rsa[0] };
        struct queue_key *keys[100];
        for (size_t i = 0; i < count; i++)
            keys[i] = i % 3 ? workload->public_keys[0] : workload->keys[0];
        queue_run_batch(workload->queue,
                        &(struct queue_batch){ count, keys, fill_mixed, finish_mixed, &batch });
        CHECK_EQ(batch.right, count);
        CHECK_EQ(workload_status(workload).gpu_operations, count / 3);
        CHECK_EQ(workload_status(workload).gpu_public_operations, count == 3 ? 0 : 60);
    }
}

TEST(a_named_engine_that_cannot_run_is_an_error)
{
    fixture_begin();
    test_setenv("TEST_MOCK_GPUS", "75");
    struct workload *workload =
        with_public_keys(workload_open(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true), 1);
    workload->tolerated = CKR_DEVICE_ERROR;
    workload_run_batch(workload, 20);
    workload_run_blocking(workload, 1, 1);
    CHECK_EQ(workload->errors, 21);
}

/* The second batch reuses the first one's flight, which has held good results and receipts in every place. */
TEST(a_result_hit_by_a_fault_is_done_again_or_refused)
{
    fixture_begin();
    for (enum mock_site site = 0; site < MOCK_SITES; site++) {
        for (int named = 0; named < 2 && site != MOCK_BEHIND_THE_CHECK; named++) {
            test_context("site %d, named engine %d", site, named);
            struct workload *workload = start_warm(named ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_AUTO);
            workload->tolerated = CKR_DEVICE_ERROR;
            fault_launches(MOCK_FLIPS, site, 0);
            workload_run_batch(workload, 16);
            check_counts(workload, !named, 31, 1);
            CHECK_EQ(workload->errors, named);
            workload_close(workload);
            fixture_end_round();
        }
    }
}

TEST(a_lost_flight_and_all_after_it_go_to_the_cpu)
{
    static const enum mock_fault_kind kinds[] = { MOCK_FAILS, MOCK_BREAKS, MOCK_STALLS };
    fixture_begin();
    fixture_set_cores(1);
    for (size_t i = 0; i < TEST_COUNT(kinds); i++) {
        test_context("kind of fault %d", kinds[i]);
        struct workload *workload = start_warm(CONFIG_ENGINE_AUTO);
        fault_launches(kinds[i], 0, 0);
        workload_run_batch(workload, ROOM + 10);
        workload_run_batch(workload, 20);
        check_counts(workload, ROOM + 30, 16, 1);
        CHECK_STR(workload_status(workload).engine, "cpu");
        workload_close(workload);
        fixture_end_round();
    }
}

TEST(a_kernel_that_fails_a_known_answer_sees_no_request)
{
    fixture_begin();
    for (unsigned size = 0; size < GPU_SIZES; size++) {
        struct workload *workload = start(CONFIG_ENGINE_AUTO, 1);
        fault_launches(MOCK_FLIPS, MOCK_BEHIND_THE_CHECK, size);
        workload_run_batch(workload, 20);
        check_counts(workload, 20, 0, 1);
        CHECK_CONTAINS(workload_status(workload).problem, "known-answer");
        workload_close(workload);
        fixture_end_round();
    }
}

struct encryption {
    struct queue_key *key;
    uint8_t plaintext[128], ciphertext[128];
};

static void *encrypt(void *argument)
{
    struct encryption *encryption = argument;
    CHECK_EQ(queue_run(encryption->key, encryption->plaintext, encryption->ciphertext), CKR_OK);
    return NULL;
}

TEST(a_plaintext_is_wiped_from_its_flight)
{
    fixture_begin();
    struct encryption encryption = { .key = start_warm(CONFIG_ENGINE_CUDA)->public_keys[0] };
    pthread_t thread;
    test_random_bytes(encryption.plaintext + 1, sizeof encryption.plaintext - 1);
    const unsigned launches = mock_counts().launches;
    mock_pause(true);
    CHECK(threads_create(&thread, encrypt, &encryption));
    AWAIT(mock_counts().launches > launches);
    const bool was_in_flight = mock_holds(encryption.plaintext, sizeof encryption.plaintext);
    mock_pause(false);
    pthread_join(thread, NULL);
    CHECK(was_in_flight && !mock_holds(encryption.plaintext + 64, 16));
}
