/* Kernels whose time depends on the key and the input, for the timing test to catch. */
#ifndef TESTS_GPU_TIMING_LEAKY_H
#define TESTS_GPU_TIMING_LEAKY_H

#include "gpu/gpu.h"

/* Replaces one of the GPU's kernels, in the smallest size class, and returns which. One GPU at a time. */
enum gpu_kernel leaky_install(struct gpu *gpu);

#endif
