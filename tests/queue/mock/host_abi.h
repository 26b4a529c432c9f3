/* What a host that uses CUDA itself calls in our tests, beside the functions of gpu/cuda/abi.h. */
#ifndef TESTS_QUEUE_MOCK_HOST_ABI_H
#define TESTS_QUEUE_MOCK_HOST_ABI_H

#include "gpu/cuda/abi.h"

#define HOST_ABI_FUNCTIONS(F)                                                                                \
    CUDA_ABI_FUNCTIONS(F)                                                                                    \
    F(cuCtxGetCurrent, (void **context))                                                                     \
    F(cuDevicePrimaryCtxRetain, (void **context, int device))                                                \
    F(cuDevicePrimaryCtxRelease_v2, (int device))                                                            \
    F(cuMemGetInfo_v2, (size_t * unused, size_t * total))                                                    \
    F(cuMemcpyDtoH_v2, (void *to, cuda_address from, size_t size))

#endif
