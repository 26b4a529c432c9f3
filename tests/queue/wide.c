/* Against the mock: which requests of a batch go to the wide tile, and the recoding of their keys. */
#include "common/threads.h"
#include "gpu/rsa/key_image.h"
#include "gpu/rsa/recoder.h"
#include "queue/batch/plan.h"
#include "tests/queue/mock/fixture.h"

#include <stdatomic.h>

/* ---- The plan */

/* Plans `each` requests for each key, in turn, and compares the places that each kernel gets. */
static void check_plan(struct workload *workload, size_t each, size_t full, size_t single, size_t rest)
{
    const size_t count = each * workload->key_count;
    struct queue_key **keys = test_alloc(count * sizeof(void *));
    uint8_t *seen = test_alloc(count);
    size_t places[GPU_KERNELS] = { 0 }, planned = 0, planned_elsewhere = 0;
    struct plan plan;
    struct chunk chunk;
    test_context("%zu requests for each of %zu keys", each, workload->key_count);
    for (size_t i = 0; i < count; i++)
        keys[i] = workload->keys[i % workload->key_count];
    /* A queue begins with its engines. */
    struct engines *engines = (struct engines *)workload->queue;
    CHECK(plan_make(&plan, engines, &(struct queue_batch){ .count = count, .keys = keys }, 0, GPU_FLIGHT_BULK,
                    (size_t[QUEUE_LANES]){ count }));
    while (plan_next_chunk(&plan, &chunk)) {
        if (chunk.kernel == GPU_KERNELS)
            chunk.kernel = GPU_KERNEL_NARROW; /* or any other that takes a mix of keys */
        const size_t run = gpu_kernel_run(chunk.kernel, 0);
        CHECK(chunk.count % run == 0);
        CHECK(chunk.count <= gpu_flight_capacity(GPU_FLIGHT_BULK, chunk.kernel, 0));
        *(gpu_kernel_is_wide(chunk.kernel) ? &places[chunk.kernel] : &planned_elsewhere) += chunk.count;
        for (size_t i = 0; i < chunk.count; i++) {
            const uint32_t index = chunk.indices[i];
            if (index == PLAN_PADDING && i % run)
                continue;
            CHECK(index < count && !seen[index]++ && keys[index] == keys[chunk.indices[i / run * run]]);
            planned++;
        }
    }
    plan_free(&plan);
    CHECK_EQ(planned, count);
    CHECK_EQ(places[GPU_KERNEL_WIDE], full);
    CHECK_EQ(places[GPU_KERNEL_WIDE_64], single);
    CHECK_EQ(planned_elsewhere, rest);
}

TEST(the_number_of_requests_under_each_key_decides_the_kernel)
{
    fixture_begin();
    struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true, 2);
    check_plan(workload, 500, 0, 0, 1000);
    check_plan(workload, 2048, 0, 4096, 0);
    check_plan(workload, 2048 + 39, 0, 4096, 78);
    check_plan(workload, 2048 + 40, 0, 4096 + 128, 0);
    check_plan(workload, 4800 + 64 + 5, 9600, 128, 10);
    check_plan(workload, 19200 + 5, 2 * (19200 + 192), 0, 0);
    while (workload->key_count < 1000)
        workload_add_key(workload, workload->rsa[0]);
    check_plan(workload, 39, 0, 0, 39000);
    check_plan(workload, 131, 0, 128000, 3000);
}

/* ---- Recoding. The test holds the recoder up where it likes, and can make an exponent not fit. */

static _Atomic unsigned recodings_begun, recodings_ended;
static atomic_bool held_up, refused;

bool __real_key_image_recode(const struct gpu_numbers *key, uint32_t size, struct wide_schedule schedules[2]);
bool __wrap_key_image_recode(const struct gpu_numbers *key, uint32_t size, struct wide_schedule schedules[2]);

bool __wrap_key_image_recode(const struct gpu_numbers *key, uint32_t size, struct wide_schedule schedules[2])
{
    recodings_begun++;
    AWAIT(!held_up);
    const bool fits = __real_key_image_recode(key, size, schedules) && !refused;
    recodings_ended++;
    return fits;
}

static void let_recoder_go(void *unused)
{
    (void)unused;
    held_up = false;
}

static struct workload *start(bool may_create_threads, size_t keys)
{
    fixture_begin();
    recodings_begun = recodings_ended = 0;
    refused = false;
    struct workload *workload =
        fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_WIDE, may_create_threads, keys);
    test_defer(let_recoder_go, NULL);
    return workload;
}

/* One request for each key is padded to a warpgroup, which costs the mock little. */
static void run_groups(struct workload *workload, size_t groups)
{
    while (groups--)
        workload_run_batch(workload, workload->key_count);
}

static void run_until_due(struct workload *workload)
{
    run_groups(workload, RECODER_REQUESTS_FIRST / gpu_kernel_run(GPU_KERNEL_WIDE_64, 0));
}

TEST(a_busy_key_signs_while_it_is_recoded_and_then_uses_the_result)
{
    struct workload *workload = start(true, 1);
    held_up = true;
    run_groups(workload, 10);
    CHECK_EQ(recodings_begun, 0);
    run_until_due(workload);
    AWAIT(recodings_begun == 1);
    run_groups(workload, 2);
    CHECK_EQ(mock_counts().recoded_blocks, 0);
    held_up = false;
    while (!mock_counts().recoded_blocks)
        run_groups(workload, 1);
    run_until_due(workload);
    CHECK_EQ(recodings_begun, 1);
}

TEST(a_key_that_does_not_fit_keeps_its_plain_schedules)
{
    struct workload *workload = start(true, 1);
    refused = true;
    run_until_due(workload);
    AWAIT(recodings_ended == 1);
    run_until_due(workload);
    CHECK_EQ(recodings_begun, 1);
    CHECK_EQ(mock_counts().recoded_blocks, 0);
}

TEST(nothing_is_recoded_where_threads_are_forbidden)
{
    struct workload *workload = start(false, 1);
    run_until_due(workload);
    run_groups(workload, 2);
    workload_close(workload);
    CHECK_EQ(recodings_begun, 0);
}

static void *let_recoder_go_later(void *unused)
{
    for (int i = 0; i < 20; i++)
        fixture_sleep();
    held_up = false;
    return unused;
}

TEST(freeing_a_key_waits_for_its_own_recoding_and_no_other)
{
    struct workload *workload = start(true, 1);
    pthread_t thread;
    held_up = true;
    run_until_due(workload);
    AWAIT(recodings_begun == 1);
    workload_add_key(workload, fixture_cheap_key());
    run_until_due(workload);
    queue_key_free(workload->keys[1]);
    workload->keys[1] = NULL;

    CHECK(threads_create(&thread, let_recoder_go_later, NULL));
    workload_free_keys(workload);
    const unsigned ended = recodings_ended;
    pthread_join(thread, NULL);
    CHECK_EQ(ended, 1);
    workload_close(workload);
    CHECK_EQ(recodings_begun, 1);
}

static void *free_first_key(void *argument)
{
    struct workload *workload = argument;
    queue_key_free(workload->keys[0]);
    return NULL;
}

TEST(a_new_key_signs_while_another_waits_for_its_recoding_to_be_freed)
{
    struct workload *workload = start(true, 1);
    pthread_t thread;
    uint8_t in[RSA_MAX_BYTES], out[RSA_MAX_BYTES];
    held_up = true;
    run_until_due(workload);
    AWAIT(recodings_begun == 1);
    workload_add_key(workload, fixture_cheap_key());
    CHECK(threads_create(&thread, free_first_key, workload));
    for (int i = 0; i < 20; i++)
        fixture_sleep();

    sample_block(workload->rsa[1], SAMPLE_EDGES, in);
    const CK_RV rv = queue_run(workload->keys[1], in, out);
    held_up = false;
    pthread_join(thread, NULL);
    workload->keys[0] = NULL;
    CHECK_EQ(rv, CKR_OK);
    CHECK(sample_is_right(workload->rsa[1], in, out));
}

static void sign_on_a_queue_of_its_own(void *unused)
{
    (void)unused;
    struct workload *workload = workload_open(CONFIG_ENGINE_CPU, CONFIG_KERNEL_AUTO, false);
    workload_add_key(workload, fixture_cheap_key());
    workload_run_batch(workload, 4);
    workload_close(workload);
}

TEST(a_fork_during_a_recoding_harms_neither_process)
{
    test_need_fork_among_threads();
    struct workload *workload = start(true, 1);
    held_up = true;
    run_until_due(workload);
    AWAIT(recodings_begun == 1);
    test_wait(test_fork(sign_on_a_queue_of_its_own, NULL));
    held_up = false;
    while (!mock_counts().recoded_blocks)
        run_groups(workload, 1);
}

TEST(a_key_that_loses_its_slot_starts_again_on_plain_schedules)
{
    struct workload *workload = start(true, 1);
    while (!mock_counts().recoded_blocks)
        run_groups(workload, 1);
    struct device *device = ((struct engines *)workload->queue)->devices;
    while (workload->key_count <= GPU_SLOTS) {
        workload_add_key(workload, workload->rsa[0]);
        CHECK(device_hold_key(device, workload->keys[workload->key_count - 1]));
    }
    for (size_t i = 1; i < workload->key_count; i++)
        device_release_key(device, workload->keys[i]);

    /* The mock objects to a flight that asks for schedules which its slot lacks. */
    const unsigned before = mock_counts().recoded_blocks;
    workload->next_sample = 0;
    workload_run_batch(workload, 1);
    CHECK_EQ(mock_counts().recoded_blocks, before);
}
