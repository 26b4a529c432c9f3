/* What tests/gpu/timing/stopwatch.c and its kernels agree on. */
#ifndef TESTS_GPU_TIMING_STOPWATCH_LAYOUT_H
#define TESTS_GPU_TIMING_STOPWATCH_LAYOUT_H

#include "gpu/rsa/layout.h"

enum {
    STOPWATCH_PROCESSORS = 512, /* more than any GPU has */
    STOPWATCH_MISSED = 1,       /* in place of the cycles */
};

struct stopwatch_start {
    uint64_t cycles, lap;
};

struct stopwatch_launch {
    GPU_POINTER(struct stopwatch_start) starts; /* each multiprocessor has its own counter */
    GPU_POINTER(uint64_t) cycles;               /* in host memory */
    uint64_t lap;                               /* counts from 1 */
};

#endif
