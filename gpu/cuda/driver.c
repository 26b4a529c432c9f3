#include "gpu/cuda/driver.h"

#include "gpu/cuda/abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define DRIVER_NAME "libcuda.so.1"

#ifndef CUDA_TOOLKIT
#define CUDA_TOOLKIT "unknown"
#endif

enum { OLDEST_CAPABILITY = 80 };

struct cuda {
    struct driver driver;
#define DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    CUDA_ABI_FUNCTIONS(DECLARE)
#undef DECLARE
    void *context;
    int urgent_priority, normal_priority;
};

static bool succeeded(struct cuda *cuda, const char *function, int error)
{
    const char *text = NULL;
    if (!error)
        return true;
    cuda->driver.call_failed = true;
    return driver_give_up(&cuda->driver, function,
                          cuda->cuGetErrorString(error, &text) == 0 && text ? text : "unknown error");
}

#define CALL(function, ...) succeeded(cuda, #function, cuda->function(__VA_ARGS__))

static bool enter_anyway(struct cuda *cuda)
{
    return CALL(cuCtxPushCurrent_v2, cuda->context);
}

static bool enter(struct cuda *cuda)
{
    return !driver_failure(&cuda->driver) && enter_anyway(cuda);
}

/* Gives the thread back whatever context the host had made current. */
static bool leave(struct cuda *cuda, bool ok)
{
    void *ours;
    return CALL(cuCtxPopCurrent_v2, &ours) && ok;
}

/* The library is never closed: nothing promises that it is safe to. */
static bool load_driver(struct cuda *cuda)
{
    if (!driver_check_process(&cuda->driver, "CUDA cannot run"))
        return false;
    void *library = dlopen(DRIVER_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return driver_give_up(&cuda->driver, "the NVIDIA driver is missing", dlerror());
#define LOOK_UP(name, parameters) { #name, &cuda->name },
    const struct {
        const char *name;
        void *field;
    } functions[] = { CUDA_ABI_FUNCTIONS(LOOK_UP) };
#undef LOOK_UP
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *symbol = dlsym(library, functions[i].name);
        if (!symbol)
            return driver_give_up(&cuda->driver, "the NVIDIA driver is too old", dlerror());
        memcpy(functions[i].field, &symbol, sizeof symbol);
    }
    driver_claim_process();
    return CALL(cuInit, 0);
}

static bool find_device(struct cuda *cuda, uint32_t index, int *handle, char device[GPU_TEXT_SIZE])
{
    int count, major, minor, processors, shared_bytes;
    uint32_t usable = 0;
    char name[GPU_TEXT_SIZE / 2] = "";
    if (!CALL(cuDeviceGetCount, &count))
        return false;
    for (int i = 0; i < count; i++) {
        if (!CALL(cuDeviceGet, handle, i) || !CALL(cuDeviceGetName, name, (int)sizeof name - 1, *handle) ||
            !CALL(cuDeviceGetAttribute, &major, CUDA_ABI_DEVICE_MAJOR, *handle) ||
            !CALL(cuDeviceGetAttribute, &minor, CUDA_ABI_DEVICE_MINOR, *handle) ||
            !CALL(cuDeviceGetAttribute, &processors, CUDA_ABI_DEVICE_PROCESSORS, *handle) ||
            !CALL(cuDeviceGetAttribute, &shared_bytes, CUDA_ABI_DEVICE_SHARED_BYTES, *handle))
            return false;
        cuda->driver.capability = 10 * major + minor;
        cuda->driver.processors = processors > 0 ? (uint32_t)processors : 1;
        cuda->driver.shared_bytes = (uint32_t)shared_bytes;
        snprintf(device, GPU_TEXT_SIZE, "%s (sm_%d)", name, cuda->driver.capability);
        if (cuda->driver.capability >= OLDEST_CAPABILITY && usable++ == index)
            return true;
    }
    if (index)
        device[0] = '\0';
    return driver_give_up(&cuda->driver, "no usable GPU",
                          usable  ? "the driver lists too few"
                          : count ? "the kernels need sm_80 or later"
                                  : "the driver lists none");
}

static bool cuda_open(struct driver *driver, const struct gpu_choice *choice, char device[GPU_TEXT_SIZE])
{
    struct cuda *cuda = (struct cuda *)driver;
    int handle = 0;
    return load_driver(cuda) && find_device(cuda, choice->index, &handle, device) &&
           CALL(cuCtxCreate_v2, &cuda->context, 0, handle) &&
           leave(cuda, CALL(cuCtxGetStreamPriorityRange, &cuda->normal_priority, &cuda->urgent_priority));
}

static void cuda_close(struct driver *driver)
{
    struct cuda *cuda = (struct cuda *)driver;
    if (cuda->context)
        cuda->cuCtxDestroy_v2(cuda->context);
}

/* A driver that is older than the toolkit, or a GPU that the kernels were not built for, is not at fault. */
static bool load_image(struct cuda *cuda, void **module, const void *image)
{
    char why[GPU_TEXT_SIZE];
    int version = 0;
    const int error = cuda->cuModuleLoadData(module, image);
    if (error != CUDA_ABI_INVALID_IMAGE && error != CUDA_ABI_NO_BINARY_FOR_GPU &&
        error != CUDA_ABI_INVALID_PTX &&
        (error < CUDA_ABI_JIT_COMPILER_NOT_FOUND || error > CUDA_ABI_JIT_COMPILATION_DISABLED))
        return succeeded(cuda, "cuModuleLoadData", error);
    cuda->cuDriverGetVersion(&version);
    cuda->driver.rejects_kernels = true;
    snprintf(why, sizeof why,
             "it supports CUDA %d.%d on sm_%d, and they were built with " CUDA_TOOLKIT " (error %d)",
             version / 1000, version % 1000 / 10, cuda->driver.capability, error);
    return driver_give_up(&cuda->driver, "the NVIDIA driver cannot load the kernels", why);
}

void *cuda_load_module(struct driver *driver, const void *image)
{
    struct cuda *cuda = (struct cuda *)driver;
    void *module = NULL;
    return enter(cuda) && leave(cuda, load_image(cuda, &module, image)) ? module : NULL;
}

bool cuda_load_kernel(struct driver *driver, void *module, const char *name, struct driver_kernel *kernel)
{
    struct cuda *cuda = (struct cuda *)driver;
    return enter(cuda) && leave(cuda, CALL(cuModuleGetFunction, &kernel->function, module, name) &&
                                          CALL(cuFuncSetAttribute, kernel->function,
                                               CUDA_ABI_FUNCTION_SHARED_BYTES, (int)kernel->shared_bytes));
}

bool cuda_kernel_spills(struct driver *driver, const struct driver_kernel *kernel)
{
    struct cuda *cuda = (struct cuda *)driver;
    int bytes = 0;
    return !enter(cuda) ||
           !leave(cuda, CALL(cuFuncGetAttribute, &bytes, CUDA_ABI_FUNCTION_LOCAL_BYTES, kernel->function)) ||
           bytes;
}

/* Another process may have the memory only for a while, so the lack of it is no failure of the driver. */
static uint64_t cuda_alloc(struct driver *driver, size_t size)
{
    struct cuda *cuda = (struct cuda *)driver;
    cuda_address address = 0;
    if (!enter(cuda))
        return 0;
    const int error = cuda->cuMemAlloc_v2(&address, size);
    return leave(cuda, error != CUDA_ABI_OUT_OF_MEMORY && succeeded(cuda, "cuMemAlloc_v2", error)) ? address
                                                                                                   : 0;
}

static void *cuda_alloc_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    struct cuda *cuda = (struct cuda *)driver;
    void *memory = NULL;
    cuda_address mapped = 0;
    if (!enter(cuda) || !leave(cuda, CALL(cuMemHostAlloc, &memory, size, CUDA_ABI_HOST_MAPPED) &&
                                         CALL(cuMemHostGetDevicePointer_v2, &mapped, memory, 0)))
        return NULL;
    *address = mapped;
    return memory;
}

static void *cuda_stream_new(struct driver *driver)
{
    struct cuda *cuda = (struct cuda *)driver;
    void *stream = NULL;
    return enter(cuda) && leave(cuda, CALL(cuStreamCreate, &stream, CUDA_ABI_STREAM_NON_BLOCKING)) ? stream
                                                                                                   : NULL;
}

static bool cuda_stream_idle(struct driver *driver, void *stream)
{
    struct cuda *cuda = (struct cuda *)driver;
    if (!enter_anyway(cuda))
        return false;
    const int status = cuda->cuStreamQuery(stream);
    return leave(cuda, status != CUDA_ABI_NOT_READY && succeeded(cuda, "cuStreamQuery", status));
}

static bool cuda_start_upload(struct driver *driver, void *stream, uint64_t memory, size_t offset,
                              const void *from, size_t size)
{
    struct cuda *cuda = (struct cuda *)driver;
    return enter_anyway(cuda) && leave(cuda, CALL(cuMemcpyHtoDAsync_v2, memory + offset, from, size, stream));
}

static bool cuda_launch(struct driver *driver, void *stream, const struct driver_kernel *kernel,
                        uint32_t blocks, bool urgent, void *arguments)
{
    struct cuda *cuda = (struct cuda *)driver;
    struct cuda_launch_attribute priority = { CUDA_ABI_LAUNCH_PRIORITY,
                                              { urgent ? cuda->urgent_priority : cuda->normal_priority } };
    const struct cuda_launch_config config = {
        { blocks, 1, 1 }, { kernel->threads, 1, 1 }, kernel->shared_bytes, stream, &priority, 1
    };
    void *pointers[] = { arguments };
    return enter(cuda) && leave(cuda, CALL(cuLaunchKernelEx, &config, kernel->function, pointers, NULL));
}

const struct driver_calls cuda_calls = {
    .size = sizeof(struct cuda),
    .open = cuda_open,
    .close = cuda_close,
    .alloc = cuda_alloc,
    .alloc_pinned = cuda_alloc_pinned,
    .stream_new = cuda_stream_new,
    .start_upload = cuda_start_upload,
    .launch = cuda_launch,
    .stream_idle = cuda_stream_idle,
};
