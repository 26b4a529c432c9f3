/*
 * The choice of engine and kernel by cost, against the mock. Nothing is timed: the fixture says how long the
 * queue finds each engine to take.
 */
#include "queue/engines.h"
#include "tests/queue/mock/fixture.h"

#include <string.h>
#include <sys/param.h>

enum { CORES = 16 };

/* ---- The policy alone, against a model of callers that each make one call after another */

struct machine {
    double core, shortest, each; /* nanoseconds */
};

static double cpu_rate(const struct machine *machine, uint32_t callers)
{
    return MIN(callers, CORES) / machine->core;
}

static double gpu_rate(const struct machine *machine, uint32_t callers)
{
    return MIN(callers / machine->shortest, 1 / machine->each);
}

/* Returns the share of calls that go to the GPU once the estimates have settled. */
static double gpu_share(struct costs *costs, const struct machine *machine, uint32_t lane, uint32_t callers)
{
    enum { CALLS = 20000 };
    const struct queue_key key = { .lane = lane, .nominal_time = 500000.0F * (float)(1 + 3 * lane) };
    const struct load load = {
        .lane = lane, .callers = callers, .requests = 1, .nominal_time = key.nominal_time
    };
    size_t on_gpu = 0;
    for (size_t call = 0; call < 2 * CALLS; call++) {
        const double noise = test_random_below(50) ? 1 : 20; /* a thread that was preempted */
        const bool gpu = costs_choose_gpu(costs, &load);
        if (gpu)
            costs_note_gpu(costs, &load, (uint64_t)(noise * callers / gpu_rate(machine, callers)));
        else
            costs_note_cpu(costs, &key, (uint64_t)(noise * machine->core));
        on_gpu += gpu && call >= CALLS;
    }
    return (double)on_gpu / CALLS;
}

static void check_nearly_best(struct costs *costs, const struct machine *machine, uint32_t lane,
                              uint32_t callers)
{
    const double share = gpu_share(costs, machine, lane, callers);
    const double cpu = cpu_rate(machine, callers), gpu = gpu_rate(machine, callers);
    const double rate = 1 / (share / gpu + (1 - share) / cpu);
    CHECK_MSG(rate >= 0.9 * MAX(cpu, gpu), "%.2f of the best, with %.3f on the GPU", rate / MAX(cpu, gpu),
              share);
    CHECK(gpu < 1.1 * cpu || share > 0.98);
}

/* One set of estimates lives through all the changes, so it also has to forget. */
TEST(auto_is_nearly_as_fast_as_the_better_engine_on_any_machine)
{
    static const double cores[] = { 250000, 800000, 1800000 }, shortest[] = { 330000, 550000, 1050000 };
    static const double each[] = { 620, 1860, 4300 }, gpus[] = { 1, 2, 8, 1 };
    static struct costs costs;
    fixture_begin();
    fixture_costs.real = true;
    costs_init(&costs, CORES);
    for (uint32_t lane = 0; lane < GPU_SIZES; lane++)
        for (size_t gpu = 0; gpu < TEST_COUNT(gpus); gpu++)
            for (uint32_t slowness = 1; slowness <= 2; slowness++)
                for (uint32_t callers = 1; callers <= 256; callers += 1 + callers / 2) {
                    const struct machine machine = { cores[lane] * slowness, shortest[lane] * gpus[gpu],
                                                     each[lane] * gpus[gpu] };
                    test_context("lane %u, GPU %zu, cores %u times slower, %u callers", lane, gpu, slowness,
                                 callers);
                    check_nearly_best(&costs, &machine, lane, callers);
                }
}

TEST(a_few_stalls_that_delay_every_caller_leave_them_on_the_gpu)
{
    static struct costs costs;
    const struct load load = { .callers = CORES, .requests = 1, .nominal_time = 450000 };
    fixture_begin();
    fixture_costs.real = true;
    costs_init(&costs, CORES);
    for (int sample = 0; sample < 2 * CORES; sample++)
        costs_note_gpu(&costs, &load, 5 * MILLISECONDS);
    CHECK(costs_choose_gpu(&costs, &load));
}

/* ---- Through the queue */

static uint64_t count_on_gpu(struct workload *workload, size_t calls)
{
    const uint64_t before = workload_status(workload).gpu_operations;
    workload_run_blocking(workload, 1, calls);
    return workload_status(workload).gpu_operations - before;
}

static struct workload *open_dormant(void)
{
    struct workload *workload = workload_open(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true);
    workload_add_key(workload, fixture_cheap_key());
    return workload;
}

/* The fixture's key takes a core 62.5 microseconds times fixture_costs.cpu, and the GPU about 320. */
TEST(a_lone_caller_follows_the_faster_engine_as_that_changes)
{
    fixture_begin();
    fixture_costs.cpu = 8;
    struct workload *workload = fixture_start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true, 1);
    CHECK_EQ(count_on_gpu(workload, 50), 50);
    fixture_costs.gpu = 2;
    count_on_gpu(workload, 50);
    CHECK(count_on_gpu(workload, 100) <= 1);
    fixture_costs.gpu = 1;
    count_on_gpu(workload, 1000);
    CHECK(count_on_gpu(workload, 100) >= 99);
}

TEST(a_gpu_that_is_about_as_fast_frees_the_core)
{
    fixture_begin();
    for (int about = 0; about < 2; about++) {
        fixture_costs.cpu = about ? 5 : 4.5;
        CHECK_EQ(count_on_gpu(fixture_start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true, 1), 20),
                 about ? 20 : 0);
    }
}

TEST(a_batch_stays_on_cores_that_outrun_the_gpu)
{
    fixture_begin();
    fixture_costs.cpu = 1;
    struct workload *workload = fixture_start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true, 1);
    workload_run_batch(workload, 4);
    CHECK_EQ(workload_status(workload).gpu_operations, 0);
    workload_run_batch(workload, 40);
    CHECK_EQ(workload_status(workload).gpu_operations, 40);
    fixture_costs.gpu = 10;
    for (int i = 0; i < 40; i++)
        workload_run_batch(workload, 40);
    CHECK(workload_status(workload).gpu_operations <= 20 * 40);
}

TEST(a_kernel_that_is_slow_on_this_gpu_gives_way)
{
    fixture_begin();
    struct workload *workload = fixture_start(CONFIG_ENGINE_CUDA, CONFIG_KERNEL_AUTO, true, 1);
    workload_run_blocking(workload, 1, 5);
    CHECK_STR(mock_counts().last_kernel, "gpuhsm_latency_");
    fixture_costs.latency_kernel = 4;
    while (strcmp(mock_counts().last_kernel, "gpuhsm_narrow_") != 0)
        workload_run_blocking(workload, 1, 1);
    const uint64_t before = workload_status(workload).latency_operations;
    workload_run_blocking(workload, 1, 100);
    CHECK(workload_status(workload).latency_operations - before < 20);
    fixture_costs.latency_kernel = 1;
    while (workload_status(workload).latency_operations - before < 100)
        workload_run_blocking(workload, 1, 10);
}

TEST(real_times_reach_the_estimates)
{
    fixture_begin();
    struct workload *workload = fixture_start(CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, true, 1);
    /* A queue begins with its engines. */
    const struct lane_costs *costs = ((struct engines *)workload->queue)->costs.lanes;
    fixture_costs.real = true;
    CHECK_EQ(count_on_gpu(workload, 1), 1);
    CHECK(costs->gpu.fixed != costs->expected.fixed);
    while (costs->kernel_factors[GPU_KERNEL_LATENCY] == 1)
        workload_run_polled(workload, 1, 1);
    mock_inject((struct mock_fault){ MOCK_FLIPS, "cuLaunchKernelEx", .site = MOCK_RESULT });
    workload_run_polled(workload, 1, 1);
    CHECK(costs->cpu_factor != fixture_costs.cpu);
}

/* ---- Starting the GPU. The fixture's clock stands still unless it is moved. */

TEST(a_process_that_signs_a_few_times_or_at_a_low_rate_never_starts_cuda)
{
    fixture_begin();
    struct workload *workload = open_dormant();
    for (int second = 0; second < 5; second++) {
        workload_run_blocking(workload, 20, 5);
        workload_run_batch(workload, 50);
        workload_run_polled(workload, 50, 1);
        fixture_skip_seconds(1);
    }
    workload_close(workload);
    CHECK_EQ(mock_counts().calls, 0);
}

TEST(work_that_the_cpu_does_better_never_starts_cuda)
{
    fixture_begin();
    fixture_costs.cpu = 4;
    struct workload *workload = open_dormant();
    workload_run_blocking(workload, FIXTURE_CORES, 700);
    workload->public_operations = true;
    workload_run_blocking(workload, 100, 10);
    workload_close(workload);
    CHECK_EQ(mock_counts().calls, 0);
}

TEST(steady_work_that_the_gpu_does_better_starts_it)
{
    fixture_begin();
    for (int kind = 0; kind < 3; kind++) {
        struct workload *workload = open_dormant();
        workload->public_operations = kind == 2;
        if (kind == 0)
            workload_run_blocking(workload, 1, 260);
        else
            workload_run_batch(workload, kind == 1 ? 260 : 13000);
        AWAIT(workload_status(workload).gpus_running);
        workload_close(workload);
    }
}
