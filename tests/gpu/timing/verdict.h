/* The design of the timing experiment, and what its measurements say (docs/internals/timing.md). */
#ifndef TESTS_GPU_TIMING_VERDICT_H
#define TESTS_GPU_TIMING_VERDICT_H

#include "tests/support/statistics.h"

#include <stdint.h>

/* Each other class differs from the ordinary one, which is a random key and a random input, in one thing. */
enum timing_class { CLASS_ORDINARY, CLASS_SPARSE, CLASS_DENSE, CLASS_FIXED_INPUT, CLASSES };
enum timing_clock { CLOCK_CYCLES, CLOCK_WALL, CLOCKS };

struct timing_sample {
    enum timing_class class;
    uint32_t key; /* among the random ones */
    double times[CLOCKS];
};

struct experiment {
    size_t keys, rounds, round_size;
    struct timing_sample *samples; /* round by round, in the order in which to take them */
};

struct verdict {
    double median;
    struct anova keys;
    struct welch classes[CLASSES]; /* against the ordinary one */
    unsigned leaks;                /* how many of the CLASSES tests found one */
};

/* A round has each key once, and a quarter as many of each other class. It lasts until the case ends. */
struct experiment experiment_design(size_t keys, size_t rounds);

struct experiment experiment_copy(const struct experiment *experiment);

struct verdict experiment_judge(const struct experiment *experiment, enum timing_clock clock);

#endif
