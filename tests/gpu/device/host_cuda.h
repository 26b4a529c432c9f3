/* The test program as a host that uses CUDA itself, through the first GPU's primary context. */
#ifndef TESTS_GPU_DEVICE_HOST_CUDA_H
#define TESTS_GPU_DEVICE_HOST_CUDA_H

#include "tests/queue/mock/host_abi.h"

extern struct host_cuda {
#define DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    HOST_ABI_FUNCTIONS(DECLARE)
#undef DECLARE
    void *context;
} host_cuda;

/* Makes the context current in this thread until the case ends. Skips the case if there is no GPU. */
void host_cuda_start(void);

#endif
