/*
 * The part of OpenCL 1.2's binary interface that we use, so that the code builds without its headers.
 * The tests run it against a driver that is written to them. Every object is a pointer, and 0 is success.
 */
#ifndef GPU_OPENCL_ABI_H
#define GPU_OPENCL_ABI_H

#include <stddef.h>
#include <stdint.h>

#define OPENCL_ABI_CONSTANTS(C)                                                                              \
    C(COMPLETE, 0)                                                                                           \
    C(DEVICE_TYPE_GPU, 4)                                                                                    \
    C(DEVICE_TYPE_CPU, 2)                                                                                    \
    C(DEVICE_TYPE_ACCELERATOR, 8)                                                                            \
    C(DEVICE_VENDOR_ID, 0x1001)                                                                              \
    C(DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                                      \
    C(DEVICE_ENDIAN_LITTLE, 0x1026)                                                                          \
    C(DEVICE_NAME, 0x102b)                                                                                   \
    C(DEVICE_VERSION, 0x102f)                                                                                \
    C(CONTEXT_PLATFORM, 0x1084)                                                                              \
    C(MEM_READ_WRITE, 1)                                                                                     \
    C(MEM_READ_ONLY, 4)                                                                                      \
    C(MEM_ALLOC_HOST_PTR, 16)                                                                                \
    C(MAP_READ, 1)                                                                                           \
    C(MAP_WRITE, 2)                                                                                          \
    C(PROGRAM_BUILD_LOG, 0x1183)                                                                             \
    C(EVENT_COMMAND_EXECUTION_STATUS, 0x11d3)

#define OPENCL_ABI_ENUMERATOR(name, value) OPENCL_ABI_##name = (value),
enum { OPENCL_ABI_CONSTANTS(OPENCL_ABI_ENUMERATOR) };

#define OPENCL_ABI_INFO uint32_t what, size_t size, void *value, size_t *size_needed
#define OPENCL_ABI_EVENTS uint32_t waits, void *const *wait_list, void **event

/* The number is the function's place in the dispatch table to which each of a driver's objects points. */
#define OPENCL_ABI_FUNCTIONS(F)                                                                              \
    F(0, int, clGetPlatformIDs, (uint32_t room, void **platforms, uint32_t *count))                          \
    F(2, int, clGetDeviceIDs,                                                                                \
      (void *platform, uint64_t type, uint32_t room, void **devices, uint32_t *count))                       \
    F(3, int, clGetDeviceInfo, (void *device, OPENCL_ABI_INFO))                                              \
    F(4, void *, clCreateContext,                                                                            \
      (const intptr_t *properties, uint32_t count, void *const *devices, void (*notify)(void), void *data,   \
       int *error))                                                                                          \
    F(7, int, clReleaseContext, (void *context))                                                             \
    F(9, void *, clCreateCommandQueue, (void *context, void *device, uint64_t properties, int *error))       \
    F(11, int, clReleaseCommandQueue, (void *queue))                                                         \
    F(14, void *, clCreateBuffer, (void *context, uint64_t flags, size_t size, void *host, int *error))      \
    F(18, int, clReleaseMemObject, (void *buffer))                                                           \
    F(26, void *, clCreateProgramWithSource,                                                                 \
      (void *context, uint32_t count, const char **texts, const size_t *lengths, int *error))                \
    F(29, int, clReleaseProgram, (void *program))                                                            \
    F(30, int, clBuildProgram,                                                                               \
      (void *program, uint32_t count, void *const *devices, const char *options, void (*notify)(void),       \
       void *data))                                                                                          \
    F(33, int, clGetProgramBuildInfo, (void *program, void *device, OPENCL_ABI_INFO))                        \
    F(34, void *, clCreateKernel, (void *program, const char *name, int *error))                             \
    F(37, int, clReleaseKernel, (void *kernel))                                                              \
    F(38, int, clSetKernelArg, (void *kernel, uint32_t index, size_t size, const void *value))               \
    F(41, int, clWaitForEvents, (uint32_t count, void *const *events))                                       \
    F(42, int, clGetEventInfo, (void *event, OPENCL_ABI_INFO))                                               \
    F(44, int, clReleaseEvent, (void *event))                                                                \
    F(46, int, clFlush, (void *queue))                                                                       \
    F(47, int, clFinish, (void *queue))                                                                      \
    F(48, int, clEnqueueReadBuffer,                                                                          \
      (void *queue, void *buffer, uint32_t blocking, size_t offset, size_t size, void *to,                   \
       OPENCL_ABI_EVENTS))                                                                                   \
    F(49, int, clEnqueueWriteBuffer,                                                                         \
      (void *queue, void *buffer, uint32_t blocking, size_t offset, size_t size, const void *from,           \
       OPENCL_ABI_EVENTS))                                                                                   \
    F(56, void *, clEnqueueMapBuffer,                                                                        \
      (void *queue, void *buffer, uint32_t blocking, uint64_t flags, size_t offset, size_t size,             \
       OPENCL_ABI_EVENTS, int *error))                                                                       \
    F(58, int, clEnqueueUnmapMemObject, (void *queue, void *buffer, void *mapped, OPENCL_ABI_EVENTS))        \
    F(59, int, clEnqueueNDRangeKernel,                                                                       \
      (void *queue, void *kernel, uint32_t dimensions, const size_t *offset, const size_t *global_size,      \
       const size_t *local_size, OPENCL_ABI_EVENTS))                                                         \
    F(102, int, clEnqueueFillBuffer,                                                                         \
      (void *queue, void *buffer, const void *pattern, size_t pattern_size, size_t offset, size_t size,      \
       OPENCL_ABI_EVENTS))

struct opencl_api {
#define OPENCL_ABI_MEMBER(place, result, name, parameters)                                                   \
    result(*name) parameters; /* NOLINT: a declaration */
    OPENCL_ABI_FUNCTIONS(OPENCL_ABI_MEMBER)
};

#endif
