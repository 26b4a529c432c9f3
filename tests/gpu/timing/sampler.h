/* Takes the timing experiment's samples on a GPU. */
#ifndef TESTS_GPU_TIMING_SAMPLER_H
#define TESTS_GPU_TIMING_SAMPLER_H

#include "tests/gpu/timing/keys.h"
#include "tests/gpu/timing/verdict.h"

enum { SAMPLER_MOST_STREAMS = 32 };

struct sampler;

/* Takes over the GPU, and closes it when the case ends. Each stream has a thread, which spins. */
struct sampler *sampler_new(struct gpu *gpu, size_t streams);

/* Wall time can be had on any device. */
bool sampler_counts_cycles(const struct sampler *sampler);

/* Fills in the times of an experiment for each of these loaded kernels. All must have the same design. */
void sampler_run(struct sampler *sampler, const struct timing_keys *keys, const enum gpu_kernel *kernels,
                 const struct experiment *experiments, size_t count);

#endif
