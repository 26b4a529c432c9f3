/*
 * The GPU engine as a guest: beside the host's own use of CUDA, across a fork, and at its exit. It is built
 * twice, for the mock and for a real GPU.
 */
#include "common/clock.h"
#include "tests/gpu/device/host_cuda.h"
#include "tests/gpu/device/real.h"

#include <stdlib.h>
#include <sys/wait.h>

#ifdef MOCK
#include "tests/queue/mock/fixture.h"
#else
#define fixture_begin()
#endif

static struct workload *start(void)
{
    struct workload *workload = real_open(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO);
    workload_add_key(workload, sample_key(512, 512, "10001", SAMPLE_RANDOM));
    return workload;
}

static void use_every_interface(struct workload *workload)
{
    workload_run_blocking(workload, 1, 2);
    workload_run_polled(workload, 3, 2);
    workload_run_batch(workload, 12);
}

/* The sanitizers object to any thread that is still at work when the process exits. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

struct leaving {
    bool gpu_runs; /* or else the jobs start it */
    unsigned milliseconds;
};

static void ignore_outcome(struct queue_job *job, CK_RV rv)
{
    (void)job, (void)rv;
}

static void exit_with_jobs_pending(void *argument)
{
    enum { JOBS = 20000 };
    static struct queue_job jobs[JOBS];
    static uint8_t in[RSA_MAX_BYTES], out[JOBS][128];
    const struct leaving *leaving = argument;
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true);
    struct queue_status status;
    workload_add_key(workload, sample_key(512, 512, "10001", SAMPLE_RANDOM));
    sample_block(workload->rsa[0], SAMPLE_EDGES, in);
    queue_get_status(workload->queue, leaving->gpu_runs, &status);
    for (size_t i = 0; i < JOBS; i++)
        queue_submit(&jobs[i], workload->keys[0], in, out[i], ignore_outcome);
    clock_sleep(leaving->milliseconds * MILLISECONDS);
    exit(status.gpus_running == leaving->gpu_runs ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* It comes first, since a child cannot use CUDA once this process has. */
TEST(a_host_may_exit_while_the_gpu_starts_or_has_its_jobs)
{
    struct leaving rows[] = { { true, 0 }, { false, 0 }, { false, 20 }, { false, 150 } };
    int statuses[TEST_COUNT(rows)];
    fixture_begin();
    for (size_t i = 0; i < TEST_COUNT(rows); i++)
        CHECK(waitpid(test_fork(exit_with_jobs_pending, &rows[i]), &statuses[i], 0) > 0);
    start(); /* which skips without a GPU */
    for (size_t i = 0; i < TEST_COUNT(rows); i++)
        CHECK_MSG(statuses[i] == 0, "child %zu ended with %#x", i, (unsigned)statuses[i]);
}

#endif

static void check_host_undisturbed(cuda_address memory, const uint8_t *contents, size_t size)
{
    void *current;
    uint8_t *copy = test_alloc(size);
    CHECK_EQ(host_cuda.cuCtxGetCurrent(&current), 0);
    CHECK(current == host_cuda.context);
    CHECK_EQ(host_cuda.cuMemcpyDtoH_v2(copy, memory, size), 0);
    CHECK_MEM(copy, contents, size);
}

TEST(the_hosts_context_and_memory_outlive_ours)
{
    uint8_t contents[4096];
    cuda_address memory;
    void *stream;
    fixture_begin();
    host_cuda_start();
    test_random_bytes(contents, sizeof contents);
    CHECK_EQ(host_cuda.cuMemAlloc_v2(&memory, sizeof contents), 0);
    CHECK_EQ(host_cuda.cuStreamCreate(&stream, CUDA_ABI_STREAM_NON_BLOCKING), 0);
    CHECK_EQ(host_cuda.cuMemcpyHtoDAsync_v2(memory, contents, sizeof contents, stream), 0);
    while (host_cuda.cuStreamQuery(stream) == CUDA_ABI_NOT_READY)
        continue;

    struct workload *workload = start();
    check_host_undisturbed(memory, contents, sizeof contents);
    use_every_interface(workload);
    CHECK_EQ(workload_status(workload).gpu_operations, 20);
    check_host_undisturbed(memory, contents, sizeof contents);
    workload_close(workload);
    check_host_undisturbed(memory, contents, sizeof contents);
}

TEST(a_thread_with_no_context_is_left_with_none)
{
    void *current;
    fixture_begin();
    host_cuda_start();
    CHECK_EQ(host_cuda.cuCtxPopCurrent_v2(&current), 0);
    use_every_interface(start());
    CHECK_EQ(host_cuda.cuCtxGetCurrent(&current), 0);
    CHECK_EQ(host_cuda.cuCtxPushCurrent_v2(host_cuda.context), 0);
    CHECK(current == NULL);
}

static void sign_in_child(void *unused)
{
    (void)unused;
    for (int named = 0; named < 2; named++) {
        struct queue_status status;
        struct workload *workload =
            workload_open(named ? CONFIG_ENGINE_CUDA : CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, false);
        workload->tolerated = named ? CKR_DEVICE_ERROR : CKR_OK;
        workload_add_key(workload, sample_key(512, 512, "10001", SAMPLE_RANDOM));
        queue_get_status(workload->queue, true, &status);
        CHECK_CONTAINS(status.problem, named ? "forked" : "forbids threads");
        workload_run_polled(workload, 3, 2);
        CHECK_EQ(named ? workload->errors : workload_status(workload).cpu_operations, 6);
    }
}

TEST(a_child_signs_on_the_cpu_and_its_parent_keeps_the_gpu)
{
    fixture_begin();
    struct workload *workload = start();
    use_every_interface(workload);
    test_wait(test_fork(sign_in_child, NULL));
    use_every_interface(workload);
    CHECK_EQ(workload_status(workload).gpu_operations, 40);
}
