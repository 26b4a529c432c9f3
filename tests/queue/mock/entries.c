/* The driver's entry points, and the rules that cuda.h states for each. */
#include "common/clock.h"
#include "tests/queue/mock/host_abi.h"
#include "tests/queue/mock/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DECLARE(name, parameters) int name parameters; /* NOLINT(bugprone-macro-parentheses) */
HOST_ABI_FUNCTIONS(DECLARE)

enum { DEEPEST_STACK = 8, DEFAULT_SHARED_BYTES = 48 << 10, GREATEST_PRIORITY = -5 };
#define FLIPPED_BIT (UINT64_C(1) << 40)

static int capabilities[MOCK_MOST_DEVICES], device_count;
static _Thread_local struct object *stack[DEEPEST_STACK];
static _Thread_local int depth;
static _Thread_local unsigned resets_seen;

/* A reset empties every thread's stack. */
static int begin(const char *function)
{
    const int refusal = begin_call(function);
    if (!refusal && resets_seen != driver.resets) {
        resets_seen = driver.resets;
        depth = 0;
    }
    return refusal;
}

/* Runs an expression, which gives the status, as a call of this function. */
#define CALL(work)                                                                                           \
    const int refusal = begin(__func__);                                                                     \
    return end_call(refusal ? refusal : (work))
#define CALL_IN_CONTEXT(work) CALL(context_error() ? context_error() : (work))
#define CALL_ON_DEVICE(device, work)                                                                         \
    CALL((device) < 0 || (device) >= device_count ? violation_by_value(INVALID_DEVICE, "no such device")     \
                                                  : (work))

static struct object *current(void)
{
    return depth ? object_find(stack[depth - 1], CONTEXT, NULL) : NULL;
}

static int context_error(void)
{
    if (!current())
        return violation_by_value(INVALID_CONTEXT, "no live context is current");
    return driver.broken ? ILLEGAL_ADDRESS : current()->error;
}

static int wrong_handle(void)
{
    return violation_by_value(INVALID_HANDLE, "a handle is not one of the current context's");
}

static int give_number(int *out, int number)
{
    *out = number ^ take_flip(NULL);
    return SUCCESS;
}

static int give_address(cuda_address *out, uint64_t address)
{
    *out = take_flip(NULL) ? address ^ FLIPPED_BIT : address;
    return SUCCESS;
}

static int give_handle(void **out, struct object *object)
{
    *out = object ? (char *)object + take_flip(NULL) : NULL;
    return SUCCESS;
}

/* ---- Devices */

static int initialize(unsigned flags)
{
    const char *list = getenv("TEST_MOCK_GPUS");
    char *end;
    if (flags)
        return violation(INVALID_VALUE, "cuInit takes no flags");
    driver.owner = getpid();
    list = list ? list : "90";
    for (device_count = 0; device_count < MOCK_MOST_DEVICES; device_count++, list = end)
        if (!(capabilities[device_count] = (int)strtol(list, &end, 10)))
            break;
    return device_count ? SUCCESS : NO_DEVICE;
}

int cuInit(unsigned flags)
{
    CALL(initialize(flags));
}

int cuGetErrorString(int error, const char **text)
{
    *text = error == NO_DEVICE         ? "no CUDA-capable device is detected"
            : error == NOT_INITIALIZED ? "initialization error"
            : error == ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
                                       : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

int cuDriverGetVersion(int *version)
{
    CALL(give_number(version, 12020));
}

int cuDeviceGetCount(int *count)
{
    CALL(give_number(count, device_count));
}

int cuDeviceGet(int *device, int ordinal)
{
    CALL_ON_DEVICE(ordinal, give_number(device, ordinal));
}

int cuDeviceGetName(char *name, int size, int device)
{
    CALL_ON_DEVICE(device, snprintf(name, (size_t)size, "Mock %d", device) > 0 ? SUCCESS : INVALID_VALUE);
}

static int most_shared_bytes(int device)
{
    const int capability = capabilities[device];
    return (capability == 90 || capability == 100 ? 227 : capability == 80 ? 163 : 99) << 10;
}

static int get_attribute(int *value, int attribute, int device)
{
    switch (attribute) {
    case CUDA_ABI_DEVICE_MAJOR:
        return give_number(value, capabilities[device] / 10);
    case CUDA_ABI_DEVICE_MINOR:
        return give_number(value, capabilities[device] % 10);
    case CUDA_ABI_DEVICE_PROCESSORS:
        return give_number(value, 132);
    case CUDA_ABI_DEVICE_SHARED_BYTES:
        return give_number(value, most_shared_bytes(device));
    default:
        return violation(INVALID_VALUE, "the mock does not know this device attribute");
    }
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    CALL_ON_DEVICE(device, get_attribute(value, attribute, device));
}

/* ---- Contexts */

static int push(void *context)
{
    if (!object_find(context, CONTEXT, NULL))
        return violation_by_value(INVALID_CONTEXT, "a context that is not alive was pushed");
    if (depth == DEEPEST_STACK)
        return violation(OUT_OF_MEMORY, "contexts are pushed and not popped");
    stack[depth++] = context;
    return SUCCESS;
}

static int create(void **out, int device, bool primary)
{
    struct object *context = object_new(CONTEXT, NULL);
    context->device = device;
    context->primary = primary;
    give_handle(out, context);
    return primary ? SUCCESS : push(context);
}

/* The real call would wait for the device, and so never return. */
static int destroy(struct object *context)
{
    if (!context)
        return violation_by_value(INVALID_CONTEXT, "a context that is not alive was destroyed");
    for (const struct object *stream = driver.objects; stream; stream = stream->next)
        if (driver.stalled && stream->context == context && stream->first)
            return violation(UNKNOWN, "a context was destroyed under work that hangs");
    depth -= current() == context;
    context_destroy(context);
    return SUCCESS;
}

static struct object *find_primary(int device)
{
    for (struct object *context = driver.objects; context; context = context->next)
        if (context->primary && context->device == device && !context->destroyed)
            return context;
    return NULL;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device)
{
    (void)flags;
    CALL_ON_DEVICE(device, create(context, device, false));
}

int cuCtxDestroy_v2(void *context)
{
    CALL(destroy(object_find(context, CONTEXT, NULL)));
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    CALL_ON_DEVICE(device, find_primary(device) ? violation(UNKNOWN, "the primary context is the host's")
                                                : create(context, device, true));
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    CALL(destroy(find_primary(device)));
}

int cuCtxPushCurrent_v2(void *context)
{
    CALL(push(context));
}

int cuCtxPopCurrent_v2(void **context)
{
    CALL(depth ? give_handle(context, stack[--depth])
               : violation(INVALID_CONTEXT, "nothing was there to pop"));
}

int cuCtxGetCurrent(void **context)
{
    CALL(give_handle(context, depth ? stack[depth - 1] : NULL));
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    CALL_IN_CONTEXT(give_number(least, 0) | give_number(greatest, GREATEST_PRIORITY));
}

/* ---- Kernels */

int cuModuleLoadData(void **module, const void *image)
{
    CALL_IN_CONTEXT(image ? give_handle(module, object_new(MODULE, current()))
                          : violation(INVALID_VALUE, "a module has no image"));
}

static int get_function(void **out, const char *name)
{
    uint32_t size_class;
    const struct kernel *kernel = kernel_find(name, &size_class);
    if (!kernel)
        return violation(NOT_FOUND, "the mock does not know this kernel");
    if (kernel->capability && kernel->capability != capabilities[current()->device])
        return violation_by_value(NO_BINARY_FOR_GPU, "a kernel is not for this GPU");
    struct object *function = object_new(FUNCTION, current());
    function->kernel = kernel;
    function->size_class = size_class;
    function->shared_bytes = DEFAULT_SHARED_BYTES;
    function->spills = driver.spilling && strstr(name, driver.spilling);
    return give_handle(out, function);
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    CALL_IN_CONTEXT(object_find(module, MODULE, current()) ? get_function(function, name) : wrong_handle());
}

static int get_local_bytes(int *value, int attribute, const struct object *function)
{
    if (attribute != CUDA_ABI_FUNCTION_LOCAL_BYTES)
        return violation(INVALID_VALUE, "the mock does not know this function attribute");
    return function ? give_number(value, function->spills ? 8 : 0) : wrong_handle();
}

int cuFuncGetAttribute(int *value, int attribute, void *function)
{
    CALL_IN_CONTEXT(get_local_bytes(value, attribute, object_find(function, FUNCTION, current())));
}

static int set_attribute(struct object *function, int attribute, int value)
{
    if (!function)
        return wrong_handle();
    if (attribute != CUDA_ABI_FUNCTION_SHARED_BYTES || value > most_shared_bytes(current()->device))
        return violation_by_value(INVALID_VALUE, "a kernel asks for more shared memory than there is");
    function->shared_bytes = (uint32_t)value;
    return SUCCESS;
}

int cuFuncSetAttribute(void *function, int attribute, int value)
{
    CALL_IN_CONTEXT(set_attribute(object_find(function, FUNCTION, current()), attribute, value));
}

/* Returns whether they suit the launch's shape. */
static bool take_arguments(struct work *work, const struct cuda_launch_config *config, const void *arguments)
{
    const struct kernel *kernel = work->function->kernel;
    if (kernel->run == run_public) {
        work->public_launch = *(const struct public_launch *)arguments;
        return fits_public(work, config->grid[0], config->block[0], config->shared_bytes);
    }
    work->launch = *(const struct gpu_launch *)arguments;
    return kernel->fits(work->function->size_class, &work->launch, config->grid[0], config->block[0],
                        config->shared_bytes);
}

static int launch(const struct cuda_launch_config *config, const struct object *function, void **arguments)
{
    struct object *stream = object_find(config->stream, STREAM, current());
    if (!stream || !function)
        return wrong_handle();
    if (function->spills)
        return violation(UNKNOWN, "a kernel that spills was launched");
    struct work work = { .function = function, .threads = config->block[0] };
    if (config->grid[1] * config->grid[2] * config->block[1] * config->block[2] != 1 || !config->grid[0] ||
        config->shared_bytes > function->shared_bytes || !take_arguments(&work, config, arguments[0]))
        return violation(INVALID_VALUE, "a launch has the wrong shape for its kernel");
    work.flips = take_flip(&work.site);
    driver.counts.launches++;
    driver.counts.launches_on[current()->device]++;
    driver.counts.last_kernel = function->kernel->name;
    stream_add(stream, &work);
    return SUCCESS;
}

int cuLaunchKernelEx(const struct cuda_launch_config *config, void *function, void **arguments, void **extra)
{
    (void)extra;
    CALL_IN_CONTEXT(launch(config, object_find(function, FUNCTION, current()), arguments));
}

/* ---- Memory */

int cuMemAlloc_v2(cuda_address *address, size_t size)
{
    CALL_IN_CONTEXT(give_address(address, memory_new(DEVICE_MEMORY, current(), size)->address));
}

static int allocate_pinned(void **out, size_t size, unsigned flags)
{
    if (!(flags & CUDA_ABI_HOST_MAPPED))
        return violation(INVALID_VALUE, "the mock has only mapped pinned memory");
    *out = memory_new(PINNED_MEMORY, current(), size)->bytes;
    return SUCCESS;
}

int cuMemHostAlloc(void **memory, size_t size, unsigned flags)
{
    CALL_IN_CONTEXT(allocate_pinned(memory, size, flags));
}

static int map_pinned(cuda_address *address, const uint8_t *bytes, unsigned flags)
{
    const struct object *memory = pinned_find(current(), bytes, 1);
    if (!memory || flags)
        return violation(INVALID_VALUE, "memory that is not pinned has no device address");
    return give_address(address, memory->address + (size_t)(bytes - memory->bytes));
}

int cuMemHostGetDevicePointer_v2(cuda_address *address, void *memory, unsigned flags)
{
    CALL_IN_CONTEXT(map_pinned(address, memory, flags));
}

/* Pinned memory is read when the stream gets to it. Any other goes through a buffer that nobody wipes. */
static int upload(cuda_address to, const void *from, size_t size, struct object *stream)
{
    if (!stream)
        return wrong_handle();
    if (!memory_find(current(), to, size))
        return violation_by_value(INVALID_VALUE, "a copy leaves the context's memory");
    if (!pinned_find(current(), from, size))
        from = memcpy(memory_new(STAGING, current(), size)->bytes, from, size);
    driver.counts.uploads++;
    stream_add(stream, &(struct work){ .to = to, .from = from, .size = size, .flips = take_flip(NULL) });
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(cuda_address to, const void *from, size_t size, void *stream)
{
    CALL_IN_CONTEXT(upload(to, from, size, object_find(stream, STREAM, current())));
}

static int download(void *to, cuda_address from, size_t size)
{
    const struct object *memory = memory_find(current(), from, size);
    if (!memory)
        return violation(INVALID_VALUE, "a copy leaves the context's memory");
    memcpy(to, memory->bytes + (from - memory->address), size);
    return SUCCESS;
}

int cuMemGetInfo_v2(size_t *unused, size_t *total)
{
    CALL_IN_CONTEXT((*total = SIZE_MAX, *unused = SIZE_MAX - driver.counts.device_bytes, SUCCESS));
}

int cuMemcpyDtoH_v2(void *to, cuda_address from, size_t size)
{
    CALL_IN_CONTEXT(download(to, from, size));
}

/* ---- Streams */

int cuStreamCreate(void **stream, unsigned flags)
{
    CALL_IN_CONTEXT(flags == CUDA_ABI_STREAM_NON_BLOCKING
                        ? give_handle(stream, stream_new(current()))
                        : violation(INVALID_VALUE, "a stream would wait for the default one"));
}

static int query(const struct object *stream)
{
    if (stream && stream->first && driver.stalled)
        skip_time(4 * SECONDS);
    return !stream ? wrong_handle() : stream->first ? NOT_READY : SUCCESS;
}

int cuStreamQuery(void *stream)
{
    CALL_IN_CONTEXT(query(object_find(stream, STREAM, current())));
}
