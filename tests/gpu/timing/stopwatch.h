/* Counts the cycles of launches on a CUDA device. */
#ifndef TESTS_GPU_TIMING_STOPWATCH_H
#define TESTS_GPU_TIMING_STOPWATCH_H

#include "gpu/gpu.h"

struct stopwatch;

/* One GPU at a time, until it is closed. */
void stopwatch_attach(struct gpu *gpu);

/* It lasts until the case ends. */
struct stopwatch *stopwatch_new(struct gpu *gpu);

/* Times this thread's launches, which must be those of one flight, until the next reading. */
void stopwatch_start(struct stopwatch *watch);

/* Waits for those launches, and returns the sum of their cycles, or 0 if it missed the start of one. */
uint64_t stopwatch_read(struct stopwatch *watch);

#endif
