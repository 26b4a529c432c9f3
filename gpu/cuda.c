#include "gpu/cuda.h"

#include "common/clock.h"
#include "gpu/cuda_abi.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DRIVER_NAME "libcuda.so.1"
#define PATIENCE (10 * SECONDS)

enum { OLDEST_CAPABILITY = 80 };
enum health { HEALTHY, FAILING /* its text is being written */, FAILED };

struct cuda {
#define DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    CUDA_ABI_FUNCTIONS(DECLARE)
#undef DECLARE
    void *context;
    int urgent_priority, normal_priority;
    _Atomic enum health health;
    atomic_bool hung;
    char failure[GPU_TEXT_SIZE];
};

/* The process that first started the driver for us. Its forked children may not call the driver at all. */
static _Atomic pid_t driver_owner;

static bool give_up(struct cuda *cuda, const char *what, const char *why)
{
    enum health healthy = HEALTHY;
    if (atomic_compare_exchange_strong(&cuda->health, &healthy, FAILING)) {
        snprintf(cuda->failure, sizeof cuda->failure, "%s: %s", what, why);
        cuda->health = FAILED;
    }
    return false;
}

static bool succeeded(struct cuda *cuda, const char *function, int error)
{
    const char *text = NULL;
    if (!error)
        return true;
    return give_up(cuda, function,
                   cuda->cuGetErrorString(error, &text) == 0 && text ? text : "unknown error");
}

#define CALL(function, ...) succeeded(cuda, #function, cuda->function(__VA_ARGS__))

const char *cuda_failure(const struct cuda *cuda)
{
    enum health health = cuda->health;
    return health == HEALTHY ? NULL : health == FAILED ? cuda->failure : "the CUDA driver failed";
}

static bool enter(struct cuda *cuda)
{
    return cuda->health == HEALTHY && CALL(cuCtxPushCurrent_v2, cuda->context);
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
    pid_t owner = driver_owner;
    if (owner && owner != getpid())
        return give_up(cuda, "CUDA cannot run", "this process was forked after its parent had started it");
    void *library = dlopen(DRIVER_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return give_up(cuda, "the NVIDIA driver is missing", dlerror());
#define LOOK_UP(name, parameters) { #name, &cuda->name },
    const struct {
        const char *name;
        void *field;
    } functions[] = { CUDA_ABI_FUNCTIONS(LOOK_UP) };
#undef LOOK_UP
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *symbol = dlsym(library, functions[i].name);
        if (!symbol)
            return give_up(cuda, "the NVIDIA driver is too old", dlerror());
        memcpy(functions[i].field, &symbol, sizeof symbol);
    }
    driver_owner = getpid();
    return CALL(cuInit, 0);
}

static bool find_device(struct cuda *cuda, int *handle, struct cuda_device *device, struct gpu_report *report)
{
    int count, major, minor, shared_bytes;
    char name[GPU_TEXT_SIZE / 2] = "";
    if (!CALL(cuDeviceGetCount, &count))
        return false;
    for (int i = 0; i < count; i++) {
        if (!CALL(cuDeviceGet, handle, i) || !CALL(cuDeviceGetName, name, (int)sizeof name - 1, *handle) ||
            !CALL(cuDeviceGetAttribute, &major, CUDA_ABI_DEVICE_MAJOR, *handle) ||
            !CALL(cuDeviceGetAttribute, &minor, CUDA_ABI_DEVICE_MINOR, *handle) ||
            !CALL(cuDeviceGetAttribute, &shared_bytes, CUDA_ABI_DEVICE_SHARED_BYTES, *handle))
            return false;
        *device = (struct cuda_device){ 10 * major + minor, (uint32_t)shared_bytes };
        snprintf(report->device, sizeof report->device, "%s (sm_%d)", name, device->capability);
        if (device->capability >= OLDEST_CAPABILITY)
            return true;
    }
    return give_up(cuda, "no usable GPU",
                   count ? "the kernels need sm_80 or later" : "the driver lists none");
}

struct cuda *cuda_open(struct cuda_device *device, struct gpu_report *report)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    int handle = 0;
    if (cuda && load_driver(cuda) && find_device(cuda, &handle, device, report) &&
        CALL(cuCtxCreate_v2, &cuda->context, 0, handle) &&
        leave(cuda, CALL(cuCtxGetStreamPriorityRange, &cuda->normal_priority, &cuda->urgent_priority)))
        return cuda;
    snprintf(report->problem, sizeof report->problem, "%s", cuda ? cuda_failure(cuda) : "out of memory");
    cuda_close(cuda);
    return NULL;
}

void cuda_close(struct cuda *cuda)
{
    /* Destroying a context waits for its kernels, so one with a hung kernel is left to the end of the
     * process. */
    if (cuda && cuda->context && !cuda->hung)
        cuda->cuCtxDestroy_v2(cuda->context);
    free(cuda);
}

void *cuda_load_module(struct cuda *cuda, const void *image)
{
    void *module = NULL;
    return enter(cuda) && leave(cuda, CALL(cuModuleLoadData, &module, image)) ? module : NULL;
}

bool cuda_load_kernel(struct cuda *cuda, void *module, const char *name, struct cuda_kernel *kernel)
{
    return enter(cuda) && leave(cuda, CALL(cuModuleGetFunction, &kernel->function, module, name) &&
                                          CALL(cuFuncSetAttribute, kernel->function,
                                               CUDA_ABI_FUNCTION_SHARED_BYTES, (int)kernel->shared_bytes));
}

uint64_t cuda_alloc(struct cuda *cuda, size_t size)
{
    cuda_address address = 0;
    return enter(cuda) && leave(cuda, CALL(cuMemAlloc_v2, &address, size)) ? address : 0;
}

void *cuda_alloc_pinned(struct cuda *cuda, size_t size, uint64_t *address)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *memory = NULL;
    cuda_address mapped = 0;
    size = (size + page - 1) / page * page;
    if (!enter(cuda) || !leave(cuda, CALL(cuMemHostAlloc, &memory, size, CUDA_ABI_HOST_MAPPED) &&
                                         CALL(cuMemHostGetDevicePointer_v2, &mapped, memory, 0)))
        return NULL;
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    *address = mapped;
    return memset(memory, 0, size);
}

void *cuda_stream_new(struct cuda *cuda)
{
    void *stream = NULL;
    return enter(cuda) && leave(cuda, CALL(cuStreamCreate, &stream, CUDA_ABI_STREAM_NON_BLOCKING)) ? stream
                                                                                                   : NULL;
}

bool cuda_stream_idle(struct cuda *cuda, void *stream, uint64_t begun)
{
    if (!enter(cuda))
        return false;
    /* Read before asking, so that a thread that was stopped for a while does not blame the device. */
    const bool overdue = clock_now() - begun > PATIENCE;
    const int status = cuda->cuStreamQuery(stream);
    if (status == CUDA_ABI_NOT_READY && overdue) {
        cuda->hung = true;
        give_up(cuda, "the GPU hangs", "its work took more than ten seconds");
    }
    return leave(cuda, status != CUDA_ABI_NOT_READY && succeeded(cuda, "cuStreamQuery", status));
}

bool cuda_upload(struct cuda *cuda, void *stream, uint64_t to, const void *from, size_t size)
{
    if (!enter(cuda) || !leave(cuda, CALL(cuMemcpyHtoDAsync_v2, to, from, size, stream)))
        return false;
    for (const uint64_t begun = clock_now(); !cuda_stream_idle(cuda, stream, begun);) {
        if (cuda_failure(cuda))
            return false;
        if (clock_now() - begun > 100 * MICROSECONDS)
            clock_sleep(50 * MICROSECONDS);
    }
    return true;
}

bool cuda_launch(struct cuda *cuda, void *stream, const struct cuda_kernel *kernel, uint32_t blocks,
                 bool urgent, struct gpu_launch *arguments)
{
    struct cuda_launch_attribute priority = { CUDA_ABI_LAUNCH_PRIORITY,
                                              { urgent ? cuda->urgent_priority : cuda->normal_priority } };
    const struct cuda_launch_config config = {
        { blocks, 1, 1 }, { kernel->threads, 1, 1 }, kernel->shared_bytes, stream, &priority, 1
    };
    void *pointers[] = { arguments };
    return enter(cuda) && leave(cuda, CALL(cuLaunchKernelEx, &config, kernel->function, pointers, NULL));
}
