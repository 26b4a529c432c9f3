/* Kernels whose time depends on the key and the input, for the timing test to catch. */
#ifndef TESTS_GPU_TIMING_LEAKY_H
#define TESTS_GPU_TIMING_LEAKY_H

#include "gpu/gpu.h"

/* Replaces some of the GPU's kernels, in every size class. Lists them, and returns how many. One GPU at a
 * time. */
size_t leaky_install(struct gpu *gpu, enum gpu_kernel kernels[GPU_PRIVATE_KERNELS]);

#endif
