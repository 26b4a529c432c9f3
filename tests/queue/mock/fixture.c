#include "tests/queue/mock/fixture.h"

#include "common/clock.h"
#include "gpu/cuda/images.h"
#include "queue/costs.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* Threads inherit it, and the mock renames its own. */
#define FIXTURE_THREAD_NAME "under test"

/* The linker sends the layers' calls here. So they find kernels in a build without nvcc too. */
const void *__wrap_gpu_image(enum gpu_kernel kernel);
uint32_t __wrap_threads_count_cores(void);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __real_clock_gettime(clockid_t clock, struct timespec *time);

static _Atomic uint32_t core_count;
static _Atomic unsigned seconds_skipped;

const void *__wrap_gpu_image(enum gpu_kernel kernel)
{
    (void)kernel;
    return "the mock knows kernels by their names";
}

uint32_t __wrap_threads_count_cores(void)
{
    return core_count;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    const int status = __real_clock_gettime(clock, time);
    if (clock == CLOCK_MONOTONIC) {
        const uint64_t nanoseconds = (uint64_t)time->tv_nsec + mock_time_skipped();
        time->tv_sec += (time_t)(nanoseconds / SECONDS);
        time->tv_nsec = (long)(nanoseconds % SECONDS);
    }
    if (clock == CLOCK_MONOTONIC_COARSE)
        *time = (struct timespec){ .tv_sec = 1 + seconds_skipped };
    return status;
}

void fixture_skip_seconds(unsigned seconds)
{
    seconds_skipped += seconds;
}

struct fixture_costs fixture_costs;

__typeof__(costs_init) __real_costs_init, __wrap_costs_init;
__typeof__(costs_note_cpu) __real_costs_note_cpu, __wrap_costs_note_cpu;
__typeof__(costs_note_gpu) __real_costs_note_gpu, __wrap_costs_note_gpu;
__typeof__(costs_note_flight) __real_costs_note_flight, __wrap_costs_note_flight;

static double cpu_factor(uint32_t lane)
{
    return lane_algorithm(lane) == &gpu_rsa_public ? fixture_costs.cpu_public : fixture_costs.cpu;
}

void __wrap_costs_init(struct costs *costs, uint32_t cores)
{
    __real_costs_init(costs, cores);
    for (uint32_t lane = 0; lane < QUEUE_LANES && !fixture_costs.real; lane++)
        costs->lanes[lane].cpu_factor = cpu_factor(lane);
}

void __wrap_costs_note_cpu(struct costs *costs, const struct queue_key *key, uint64_t time)
{
    __real_costs_note_cpu(costs, key,
                          fixture_costs.real ? time : (uint64_t)(key->nominal_time * cpu_factor(key->lane)));
}

void __wrap_costs_note_gpu(struct costs *costs, const struct load *load, uint64_t time)
{
    const struct gpu_cost *expected = &costs->lanes[load->lane].expected;
    const double nominal = expected->fixed + expected->each * (double)(load->requests * load->callers);
    __real_costs_note_gpu(costs, load, fixture_costs.real ? time : (uint64_t)(nominal * fixture_costs.gpu));
}

/* The table's time is right only for a lone request, so other flights go unmeasured. */
void __wrap_costs_note_flight(struct costs *costs, const struct gpu *gpu, uint32_t lane,
                              enum gpu_kernel kernel, size_t requests, uint64_t time)
{
    const double factor = kernel == GPU_KERNEL_LATENCY ? fixture_costs.latency_kernel : 1;
    if (!fixture_costs.real)
        time = (uint64_t)(factor * (double)gpu_kernel_time(gpu, kernel, lane_size(lane), 1));
    if (fixture_costs.real || requests == 1)
        __real_costs_note_flight(costs, gpu, lane, kernel, requests, time);
}

size_t fixture_count_threads(void)
{
    size_t count = 0;
    glob_t files;
    CHECK_EQ(glob("/proc/self/task/*/comm", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(files.gl_pathv[i], "re");
        if (!file)
            continue;
        count += fgets(name, sizeof name, file) && strcmp(name, FIXTURE_THREAD_NAME "\n") == 0;
        fclose(file);
    }
    globfree(&files);
    return count - 1;
}

void fixture_end_round(void)
{
    mock_release();
    AWAIT(fixture_count_threads() == 0);
    const char *broken_rule = mock_violation();
    mock_reset();
    CHECK_MSG(!broken_rule, "a rule of the driver was broken: %s", broken_rule);
}

static void end(void *unused)
{
    (void)unused;
    fixture_end_round();
}

static void *do_nothing(void *unused)
{
    return unused;
}

void fixture_begin(void)
{
    /* A sanitizer starts a thread of its own with our first, which must not inherit the name. */
    pthread_t first;
    CHECK(pthread_create(&first, NULL, do_nothing, NULL) == 0 && pthread_join(first, NULL) == 0);
    CHECK_EQ(pthread_setname_np(pthread_self(), FIXTURE_THREAD_NAME), 0);
    core_count = FIXTURE_CORES;
    fixture_costs = (struct fixture_costs){ .cpu = 32, .cpu_public = 8, .gpu = 1, .latency_kernel = 1 };
    test_setenv("TEST_MOCK_GPUS", NULL);
    test_setenv("OCL_ICD_VENDORS", "/nowhere"); /* or auto might fall back on a real GPU */
    test_defer(end, NULL);
}

void fixture_set_cores(uint32_t cores)
{
    core_count = cores;
}

const struct rsa_key *fixture_cheap_key(void)
{
    return sample_key(512, 512, "10001", SAMPLE_RANDOM);
}

struct workload *fixture_start(enum config_engine engine, enum config_kernel kernel, bool may_create_threads,
                               size_t keys)
{
    struct workload *workload = workload_open(engine, kernel, may_create_threads);
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    CHECK_STR(status.problem, "");
    CHECK_STR(status.engine, "cuda");
    while (keys--)
        workload_add_key(workload, fixture_cheap_key());
    return workload;
}

void fixture_sleep(void)
{
    clock_sleep(MILLISECONDS);
}
