/*
 * What work costs on this machine, and which engine and kernel are therefore the better. The estimates begin
 * as nominal figures and follow what is measured. Any thread may use them; a lost update does no harm.
 *
 * Times are in nanoseconds. No secret steers a choice, since no operation's time depends on one.
 */
#ifndef QUEUE_COSTS_H
#define QUEUE_COSTS_H

#include "common/clock.h"
#include "queue/key.h"

/* The processor time of a sleep and its wake-up on a busy virtual machine. */
#define COST_OF_SLEEPING (12 * MICROSECONDS)

/* A GPU takes a fixed time, and more for each request that it has. */
struct gpu_cost {
    _Atomic double fixed, each;
};

struct lane_costs {
    CACHE_ALIGNED _Atomic double cpu_factor; /* a core's time for an operation, over the key's nominal time */
    struct gpu_cost gpu, expected;           /* as measured, and by the kernels' tables */
    _Atomic double kernel_factors[GPU_KERNELS]; /* a flight's time over gpu_kernel_time */
    CACHE_ALIGNED _Atomic uint32_t choices;     /* since the slower engine was last tried */
};

struct costs {
    uint32_t cores;
    _Atomic uint64_t demand_ends_at;
    struct lane_costs lanes[QUEUE_LANES];
};

/* One caller's work in one lane. */
struct load {
    uint32_t lane;
    uint32_t callers; /* who wait for work like this, itself included; 0 if it does not wait */
    uint32_t flights; /* how many such callers the GPU serves at once; 0 for any number */
    size_t requests;
    double nominal_time; /* of each */
};

void costs_init(struct costs *costs, uint32_t cores);

/* Forgets what was measured of the GPU, and expects what the tables say of this one. */
void costs_expect_gpu(struct costs *costs, const struct gpu *gpu);

/* Whether a core is done with the operation before a caller could sleep and be woken a few times. */
bool costs_is_brief(const struct costs *costs, const struct queue_key *key);

/* How many operations that take this long each are worth a thread of their own. */
size_t costs_share(double each);

/* Whether the work is for a GPU that runs. Now and then it picks the slower engine, to measure it again. */
bool costs_choose_gpu(struct costs *costs, const struct load *load);

/* Counts work that the CPU does for want of a GPU. Returns whether starting one would pay by now. */
bool costs_note_demand(struct costs *costs, const struct load *load);

/*
 * The quickest of the lane's families for any mix of keys. The requests are in one flight if `beside` is
 * GPU_KERNELS, and otherwise in many that overlap, the last of which had that family.
 */
enum gpu_kernel costs_choose_kernel(const struct costs *costs, const struct gpu *gpu, uint32_t lane,
                                    size_t requests, enum gpu_kernel beside);

/* ---- Measurements: one operation on a core of its own, one caller's wait for the GPU, and one flight */

void costs_note_cpu(struct costs *costs, const struct queue_key *key, uint64_t time);
void costs_note_gpu(struct costs *costs, const struct load *load, uint64_t time);

/* The requests are all that the GPU had when the flight was launched. */
void costs_note_flight(struct costs *costs, const struct gpu *gpu, uint32_t lane, enum gpu_kernel kernel,
                       size_t requests, uint64_t time);

/* Picks one in 16 of the operations that begin at such times, where measuring each would slow the others. */
static inline bool costs_samples(uint64_t now)
{
    return now / 1024 % 16 == 0;
}

#endif
