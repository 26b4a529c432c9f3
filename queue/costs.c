#include "queue/costs.h"

#include <math.h>
#include <sys/param.h>

/* The GPU may take this much longer than the CPU and still be chosen, since it leaves the cores free. */
#define GPU_ALLOWANCE 1.04

/* The slower engine gets this small a share of the time, unless it is expected to be far slower. */
enum { TRIAL_SHARE = 256, FAR_SLOWER = 4 };

/* Flights of two families slow each other, so a change of family has to gain this much. */
#define COST_OF_MIXING 1.2

#define COST_OF_THREAD (25 * MICROSECONDS)
#define WORK_WORTH_A_THREAD (300 * MICROSECONDS)

/*
 * The GPU starts once the work that it would have done exceeds half a core's time by this much. Starting CUDA
 * costs about 0.4 s and 300 MiB, and C_Finalize has to wait for it.
 */
#define DEMAND_THAT_STARTS_GPU (500 * MILLISECONDS)

static double get(const _Atomic double *estimate)
{
    return atomic_load_explicit(estimate, memory_order_relaxed);
}

static void set(_Atomic double *estimate, double value)
{
    atomic_store_explicit(estimate, value, memory_order_relaxed);
}

/*
 * Moves an estimate by a fraction of its distance from a sample. Chance only ever adds time, so it rises by a
 * bounded step, and is never left far above a time that was seen.
 */
static void follow(_Atomic double *estimate, double sample, double fall, double rise)
{
    const double old = get(estimate);
    if (sample >= old)
        set(estimate, old + MIN(sample - old, old) * rise);
    else if (sample > 0)
        set(estimate, MIN(old - (old - sample) * fall, 1.5 * sample));
}

/* A GPU's own times hardly vary. A stall delays all who wait, so their samples together count as one. */
static void follow_gpu(const struct costs *costs, _Atomic double *estimate, double sample, size_t waiting)
{
    follow(estimate, sample, 1.0 / 4, 1.0 / 16 / (double)MIN(waiting, costs->cores));
}

static double time_each(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size)
{
    enum { MANY = 1 << 16 };
    return (double)gpu_kernel_time(gpu, kernel, size, MANY) / MANY;
}

void costs_init(struct costs *costs, uint32_t cores)
{
    *costs = (struct costs){ .cores = cores };
    for (uint32_t lane = 0; lane < QUEUE_LANES; lane++)
        set(&costs->lanes[lane].cpu_factor, 1);
    costs_expect_gpu(costs, NULL);
}

void costs_expect_gpu(struct costs *costs, const struct gpu *gpu)
{
    for (uint32_t lane = 0; lane < QUEUE_LANES; lane++) {
        struct lane_costs *its = &costs->lanes[lane];
        const struct gpu_algorithm *algorithm = lane_algorithm(lane);
        const enum gpu_kernel first = algorithm->first_kernel;
        const uint32_t size = lane_size(lane);
        double fixed = HUGE_VAL, each = HUGE_VAL;
        if (!gpu || gpu_has_kernel(gpu, first)) {
            const enum gpu_kernel quickest = gpu_quickest_kernel(gpu, first, algorithm->last_kernel, size, 1);
            fixed = (double)(gpu_kernel_time(gpu, quickest, size, 1) + COST_OF_SLEEPING);
            each = time_each(gpu, first, size);
        }
        set(&its->expected.fixed, fixed);
        set(&its->gpu.fixed, fixed);
        set(&its->expected.each, each);
        set(&its->gpu.each, each);
        for (enum gpu_kernel kernel = 0; kernel < GPU_KERNELS; kernel++)
            set(&its->kernel_factors[kernel], 1);
    }
}

/* ---- The choice of engine */

bool costs_is_brief(const struct costs *costs, const struct queue_key *key)
{
    return key->nominal_time * get(&costs->lanes[key->lane].cpu_factor) < 4 * COST_OF_SLEEPING;
}

size_t costs_share(double each)
{
    return 1 + (size_t)(WORK_WORTH_A_THREAD / each);
}

static double core_time(const struct costs *costs, const struct load *load)
{
    return load->nominal_time * get(&costs->lanes[load->lane].cpu_factor);
}

static double all_requests(const struct load *load)
{
    return (double)load->requests * MAX(load->callers, 1);
}

/* How long the caller would wait if all the callers used the CPU. For one that does not wait, the rate
 * counts. */
static double time_on_cpu(const struct costs *costs, const struct load *load)
{
    const double each = core_time(costs, load), shared = each * all_requests(load) / costs->cores;
    if (!load->callers)
        return shared;
    const size_t threads = MAX(1, MIN(load->requests / costs_share(each), costs->cores));
    const size_t turns = howmany(load->requests, threads);
    return MAX(shared, each * (double)turns + (double)((threads - 1) * COST_OF_THREAD));
}

static double time_in_flight(const struct gpu_cost *gpu, const struct load *load)
{
    const double turns = load->flights ? MAX(1, (double)load->callers / load->flights) : 1;
    return (load->callers ? get(&gpu->fixed) * turns : 0) + get(&gpu->each) * all_requests(load);
}

/* The same for the GPU, where each caller still needs a core to wake up on. */
static double time_on_gpu(const struct costs *costs, const struct gpu_cost *gpu, const struct load *load)
{
    const double waking = (double)(COST_OF_SLEEPING * load->callers) / costs->cores,
                 flying = time_in_flight(gpu, load);
    return MAX(waking, flying);
}

bool costs_choose_gpu(struct costs *costs, const struct load *load)
{
    struct lane_costs *its = &costs->lanes[load->lane];
    const double cpu = time_on_cpu(costs, load), gpu = time_on_gpu(costs, &its->gpu, load);
    const bool gpu_wins = gpu <= GPU_ALLOWANCE * cpu;
    /* A GPU that was slow may only have been busy, so its table decides whether it is worth a trial. */
    if (gpu_wins ? cpu > FAR_SLOWER * gpu : time_on_gpu(costs, &its->expected, load) > FAR_SLOWER * cpu)
        return gpu_wins;
    if (++its->choices < TRIAL_SHARE * MAX(cpu / gpu, gpu / cpu))
        return gpu_wins;
    its->choices = 0;
    return !gpu_wins;
}

bool costs_note_demand(struct costs *costs, const struct load *load)
{
    if (time_on_gpu(costs, &costs->lanes[load->lane].expected, load) >
        GPU_ALLOWANCE * time_on_cpu(costs, load))
        return false;
    /* The time at which half a core would be done with it all. */
    const uint64_t now = clock_now_coarse(), before = costs->demand_ends_at;
    const uint64_t end = MAX(before, now) + (uint64_t)(2 * core_time(costs, load) * (double)load->requests);
    costs->demand_ends_at = end;
    return end - now >= 2 * DEMAND_THAT_STARTS_GPU;
}

/* A core's times do vary, with the load on its neighbours, so this stays nearer to their mean. */
void costs_note_cpu(struct costs *costs, const struct queue_key *key, uint64_t time)
{
    follow(&costs->lanes[key->lane].cpu_factor, (double)time / key->nominal_time, 1.0 / 16, 1.0 / 32);
}

/* By the tables: by the estimates, one that had grown would claim the times that belong to the other. */
static bool fills_gpu(const struct lane_costs *its, const struct load *load)
{
    return get(&its->expected.each) * all_requests(load) > get(&its->expected.fixed);
}

/* The part that makes up more of the time takes the blame for the difference. */
void costs_note_gpu(struct costs *costs, const struct load *load, uint64_t time)
{
    struct lane_costs *its = &costs->lanes[load->lane];
    _Atomic double *part = fills_gpu(its, load) ? &its->gpu.each : &its->gpu.fixed;
    follow_gpu(costs, part, get(part) * (double)time / time_in_flight(&its->gpu, load), load->callers);
}

/* ---- The choice of kernel */

/* One flight takes whole steps, but flights that overlap fill one another's gaps. */
static double table_time(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size, size_t requests,
                         bool overlapping)
{
    const double whole = (double)gpu_kernel_time(gpu, kernel, size, overlapping ? 1 : requests);
    const double shared = time_each(gpu, kernel, size) * (double)requests;
    return MAX(whole, shared);
}

enum gpu_kernel costs_choose_kernel(const struct costs *costs, const struct gpu *gpu, uint32_t lane,
                                    size_t requests, enum gpu_kernel beside)
{
    const struct gpu_algorithm *algorithm = lane_algorithm(lane);
    enum gpu_kernel best = algorithm->first_kernel;
    double least = HUGE_VAL;
    for (enum gpu_kernel kernel = best; kernel <= algorithm->last_kernel; kernel++) {
        if (!gpu_runs(gpu, kernel, lane_size(lane)))
            continue;
        const double time = get(&costs->lanes[lane].kernel_factors[kernel]) *
                            (kernel == beside ? 1 : COST_OF_MIXING) *
                            table_time(gpu, kernel, lane_size(lane), requests, beside != GPU_KERNELS);
        if (time < least) {
            least = time;
            best = kernel;
        }
    }
    return best;
}

void costs_note_flight(struct costs *costs, const struct gpu *gpu, uint32_t lane, enum gpu_kernel kernel,
                       size_t requests, uint64_t time)
{
    struct lane_costs *its = &costs->lanes[lane];
    const struct gpu_algorithm *algorithm = lane_algorithm(lane);
    const struct load load = { .lane = lane, .callers = 1, .requests = requests };
    if (fills_gpu(its, &load))
        costs_note_gpu(costs, &load, time);

    /* Only a GPU that is nearly idle shows a kernel's own speed. Under load, the host and other kernels add
     * theirs. */
    const double shortest = (double)gpu_kernel_time(gpu, kernel, lane_size(lane), 1);
    if (4 * time_each(gpu, kernel, lane_size(lane)) * (double)requests > shortest)
        return;
    follow_gpu(costs, &its->kernel_factors[kernel], (double)time / shortest, requests);

    /* A kernel that is out of use is taken more and more to fare as this one does, and so is tried again. */
    const double in_use = get(&its->kernel_factors[kernel]);
    for (enum gpu_kernel other = algorithm->first_kernel; other <= algorithm->last_kernel; other++) {
        const double factor = get(&its->kernel_factors[other]);
        set(&its->kernel_factors[other], factor + (in_use - factor) / TRIAL_SHARE);
    }
}
