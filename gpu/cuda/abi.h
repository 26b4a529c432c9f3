/*
 * The part of the CUDA driver's binary interface that we use, so that the code builds without the toolkit.
 * tests/gpu/abi.cu compares it with cuda.h. Every function returns 0 or an error.
 */
#ifndef GPU_CUDA_ABI_H
#define GPU_CUDA_ABI_H

#include <stddef.h>

enum {
    CUDA_ABI_OUT_OF_MEMORY = 2,
    CUDA_ABI_INVALID_IMAGE = 200,
    CUDA_ABI_NO_BINARY_FOR_GPU = 209,
    CUDA_ABI_INVALID_PTX = 218,
    CUDA_ABI_JIT_COMPILER_NOT_FOUND = 221,
    CUDA_ABI_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ABI_JIT_COMPILATION_DISABLED = 223,
    CUDA_ABI_NOT_READY = 600,
    CUDA_ABI_DEVICE_PROCESSORS = 16,
    CUDA_ABI_DEVICE_MAJOR = 75,
    CUDA_ABI_DEVICE_MINOR = 76,
    CUDA_ABI_DEVICE_SHARED_BYTES = 97,
    CUDA_ABI_FUNCTION_LOCAL_BYTES = 3,
    CUDA_ABI_FUNCTION_SHARED_BYTES = 8,
    CUDA_ABI_LAUNCH_PRIORITY = 8,
    CUDA_ABI_HOST_MAPPED = 2,
    CUDA_ABI_STREAM_NON_BLOCKING = 1,
};

struct cuda_launch_attribute {
    int id;
    _Alignas(8) int value[16];
};

struct cuda_launch_config {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    struct cuda_launch_attribute *attributes;
    unsigned attribute_count;
};

typedef unsigned long long cuda_address;

/* The names are the symbols, whose suffixes fix their signatures. */
#define CUDA_ABI_FUNCTIONS(F)                                                                                \
    F(cuInit, (unsigned flags))                                                                              \
    F(cuGetErrorString, (int error, const char **text))                                                      \
    F(cuDriverGetVersion, (int *version))                                                                    \
    F(cuDeviceGetCount, (int *count))                                                                        \
    F(cuDeviceGet, (int *device, int ordinal))                                                               \
    F(cuDeviceGetName, (char *name, int size, int device))                                                   \
    F(cuDeviceGetAttribute, (int *value, int attribute, int device))                                         \
    F(cuCtxCreate_v2, (void **context, unsigned flags, int device))                                          \
    F(cuCtxDestroy_v2, (void *context))                                                                      \
    F(cuCtxPushCurrent_v2, (void *context))                                                                  \
    F(cuCtxPopCurrent_v2, (void **context))                                                                  \
    F(cuCtxGetStreamPriorityRange, (int *least, int *greatest))                                              \
    F(cuModuleLoadData, (void **module, const void *image))                                                  \
    F(cuModuleGetFunction, (void **function, void *module, const char *name))                                \
    F(cuFuncGetAttribute, (int *value, int attribute, void *function))                                       \
    F(cuFuncSetAttribute, (void *function, int attribute, int value))                                        \
    F(cuMemAlloc_v2, (cuda_address * address, size_t size))                                                  \
    F(cuMemHostAlloc, (void **memory, size_t size, unsigned flags))                                          \
    F(cuMemHostGetDevicePointer_v2, (cuda_address * address, void *memory, unsigned flags))                  \
    F(cuMemcpyHtoDAsync_v2, (cuda_address to, const void *from, size_t size, void *stream))                  \
    F(cuStreamCreate, (void **stream, unsigned flags))                                                       \
    F(cuStreamQuery, (void *stream))                                                                         \
    F(cuLaunchKernelEx,                                                                                      \
      (const struct cuda_launch_config *config, void *function, void **arguments, void **extra))

#endif
