/* Jobs with callbacks, against the mock: they move with nobody polling, unless threads are forbidden. */
#include "common/threads.h"
#include "gpu/device.h"
#include "queue/device.h"
#include "tests/queue/mock/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct job {
    struct queue_job job;
    const struct rsa_key *rsa;
    _Atomic CK_RV outcome;
    uint8_t in[RSA_MAX_BYTES], out[RSA_MAX_BYTES];
};

static _Atomic size_t callbacks;
static atomic_bool out_of_threads;

__typeof__(threads_create) __real_threads_create, __wrap_threads_create;

bool __wrap_threads_create(pthread_t *thread, void *(*body)(void *), void *argument)
{
    return !out_of_threads && __real_threads_create(thread, body, argument);
}

static void note_outcome(struct queue_job *job, CK_RV rv)
{
    callbacks++;
    CHECK_EQ(atomic_exchange(&((struct job *)job)->outcome, rv), CKR_PENDING);
}

static struct job *submit(struct workload *workload, size_t count)
{
    struct job *jobs = test_alloc(count * sizeof *jobs);
    callbacks = 0;
    for (size_t i = 0; i < count; i++) {
        jobs[i].rsa = workload->rsa[i % workload->key_count];
        jobs[i].outcome = CKR_PENDING;
        sample_block(jobs[i].rsa, SAMPLE_EDGES + i, jobs[i].in);
        queue_submit(&jobs[i].job, workload->keys[i % workload->key_count], jobs[i].in, jobs[i].out,
                     note_outcome);
    }
    return jobs;
}

/* It never polls. */
static void await_results(const struct job *jobs, size_t count)
{
    for (const struct job *job = jobs; job < jobs + count; job++) {
        AWAIT(job->outcome != CKR_PENDING);
        CHECK_EQ(job->outcome, CKR_OK);
        CHECK(sample_is_right(job->rsa, job->in, job->out));
    }
}

static struct workload *start(enum config_engine engine, bool may_create_threads, size_t keys)
{
    if (engine != CONFIG_ENGINE_CPU)
        return fixture_start(engine, CONFIG_KERNEL_AUTO, may_create_threads, keys);
    struct workload *workload = workload_open(engine, CONFIG_KERNEL_AUTO, may_create_threads);
    while (keys--)
        workload_add_key(workload, fixture_cheap_key());
    return workload;
}

/* In the place of OpenSSL's own handler. */
static void check_work_has_stopped(void)
{
    const size_t before = callbacks;
    for (int i = 0; i < 50; i++)
        fixture_sleep();
    _exit(callbacks == before ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void exit_with_jobs_pending(void *unused)
{
    (void)unused;
    struct workload *workload = start(CONFIG_ENGINE_CPU, true, 1);
    CHECK_EQ(atexit(check_work_has_stopped), 0);
    submit(workload, 5000);
    exit(EXIT_FAILURE);
}

/* It comes first, so that the pool has yet to register its handler. */
TEST(work_stops_before_earlier_exit_handlers_run)
{
    fixture_begin();
    test_wait(test_fork(exit_with_jobs_pending, NULL));
}

TEST(jobs_that_wait_share_flights_whatever_their_keys)
{
    enum { JOBS = 1000 };
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_CUDA, true, 7);
    mock_pause(true);
    struct job *jobs = submit(workload, JOBS);
    CHECK_EQ(callbacks, 0);
    mock_pause(false);
    await_results(jobs, JOBS);
    CHECK_EQ(workload_status(workload).gpu_operations, JOBS);
    CHECK(workload_status(workload).gpu_batches <= 40); /* one for each stream, and then full ones */
}

TEST(one_job_after_another_finds_a_leader_each_time)
{
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_CUDA, true, 1);
    for (int i = 0; i < 100; i++) {
        struct job *job = submit(workload, 1);
        if (i % 2)
            workload_run_blocking(workload, 2, 1);
        await_results(job, 1);
    }
}

TEST(the_cpu_does_them_on_no_more_threads_than_cores)
{
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_CPU, true, 2);
    CHECK_EQ(fixture_count_threads(), 0);
    await_results(submit(workload, 200), 200);
    CHECK(fixture_count_threads() >= 1 && fixture_count_threads() <= FIXTURE_CORES);
    CHECK_EQ(workload_status(workload).cpu_operations, 200);
}

TEST(a_job_that_the_gpu_fails_moves_on_to_the_cpu_or_to_its_error)
{
    fixture_begin();
    for (int named = 0; named < 2; named++) {
        struct workload *workload = start(named ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_AUTO, true, 1);
        mock_inject((struct mock_fault){ MOCK_FLIPS, "cuLaunchKernelEx", .site = MOCK_RESULT });
        const struct job *job = submit(workload, 1);
        AWAIT(job->outcome != CKR_PENDING);
        CHECK_EQ(job->outcome, named ? CKR_DEVICE_ERROR : CKR_OK);
        CHECK(named || sample_is_right(job->rsa, job->in, job->out));
        CHECK_EQ(workload_status(workload).cpu_operations, !named);
    }
}

TEST(without_threads_polling_moves_them)
{
    fixture_begin();
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        struct workload *workload = start(on_gpu ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_CPU, false, 1);
        mock_pause(true);
        struct job *jobs = submit(workload, 50);
        mock_pause(false);
        AWAIT(!mock_counts().unfinished);
        CHECK_EQ(callbacks + fixture_count_threads(), 0);
        for (size_t i = 0; i < 50; i++)
            AWAIT((queue_poll(&jobs[i].job), jobs[i].outcome != CKR_PENDING));
        await_results(jobs, 50);
        CHECK_EQ(workload_status(workload).gpu_operations, on_gpu ? 50 : 0);
    }
}

static void *call_blocking(void *workload)
{
    workload_run_blocking(workload, 1, 200);
    return NULL;
}

static void allow_threads(void *unused)
{
    (void)unused;
    out_of_threads = false;
}

/* A leader then does the poller's work, and may have to unload a flight with such jobs in it meanwhile. */
TEST(they_share_flights_with_blocking_calls_when_no_thread_can_be_started)
{
    enum { CALLERS = 3 };
    pthread_t callers[CALLERS];
    fixture_begin();
    struct workload *workload = start(CONFIG_ENGINE_CUDA, true, 1);
    test_defer(allow_threads, NULL);
    out_of_threads = true;
    for (size_t i = 0; i < CALLERS; i++)
        CHECK(__real_threads_create(&callers[i], call_blocking, workload));
    for (int i = 0; i < 100; i++)
        await_results(submit(workload, 4), 4);
    for (size_t i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
}

TEST(a_result_that_nobody_collects_holds_no_slot_and_is_no_load)
{
    fixture_begin();
    fixture_costs.cpu = 2; /* a lone call is then for the CPU, and one of many for the GPU */
    struct workload *workload = start(CONFIG_ENGINE_AUTO, true, 1);
    submit(workload, 200);
    AWAIT(callbacks == 200);
    const struct gpu_key *key = workload->keys[0]->on[0].form;
    CHECK_EQ(key->state, 1); /* on the device, and not held */
    workload_run_blocking(workload, 1, 10);
    CHECK_EQ(workload_status(workload).cpu_operations, 10);
}

TEST(a_cancelled_job_leaves_the_others_and_its_memory_alone)
{
    enum { JOBS = 200 };
    struct job gone;
    memset(&gone, 0xa5, sizeof gone);
    fixture_begin();
    for (int round = 0; round < 4; round++) {
        const bool on_gpu = round % 2, may_create_threads = round / 2;
        struct workload *workload =
            start(on_gpu ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_CPU, may_create_threads, 3);
        struct job *jobs = submit(workload, JOBS);
        for (size_t i = JOBS; i; i -= 2) {
            struct job *job = &jobs[i - 1];
            AWAIT((queue_cancel(&job->job), job->outcome != CKR_PENDING));
            CHECK(job->outcome == CKR_FUNCTION_CANCELED || (job->outcome == CKR_OK && round));
            memcpy(job, &gone, sizeof gone);
        }
        for (size_t i = 0; i < JOBS; i += 2) {
            AWAIT((queue_poll(&jobs[i].job), jobs[i].outcome != CKR_PENDING));
            await_results(&jobs[i], 1);
            CHECK_MEM(&jobs[i + 1], &gone, sizeof gone);
        }
        CHECK_EQ(callbacks, JOBS);
    }
}

TEST(a_backlog_starts_the_gpu_and_then_goes_to_it)
{
    enum { JOBS = 1000 };
    fixture_begin();
    fixture_set_cores(1);
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true);
    workload_add_key(workload, fixture_cheap_key());
    while (!workload_status(workload).gpu_operations)
        await_results(submit(workload, JOBS), JOBS);
}

TEST(closing_a_queue_while_its_gpu_starts_leaves_nothing_behind)
{
    enum { JOBS = 300 };
    fixture_begin();
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true);
    workload_add_key(workload, fixture_cheap_key());
    struct job *jobs = submit(workload, JOBS);
    for (size_t i = JOBS; i--;)
        AWAIT((queue_cancel(&jobs[i].job), jobs[i].outcome != CKR_PENDING));
    workload_close(workload);
    CHECK(mock_counts().calls > 0);
    CHECK_EQ(mock_counts().contexts, 0);
}
