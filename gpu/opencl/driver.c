#include "gpu/opencl/driver.h"

#include "common/secret.h"
#include "gpu/opencl/find.h"
#include "gpu/opencl/host_signals.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    /* A longer launch would hold a small GPU until the watchdog of its display resets it. */
    GROUPS_PER_UNIT = 64,
    /* PoCL compiles a kernel anew for its first launch of 65,535 items or more. */
    MOST_GROUPS_ON_CPU = 256,
    /* A device with fewer compute units than this gets more time, in proportion. */
    UNITS_OF_LARGE_GPU = 128,
};

/* What is to be released at the end: a buffer, a kernel or a stream. */
struct resource {
    struct resource *next;
    void *kernel;
    void *queue, *last_event; /* a stream's; its buffer holds the flight that it runs */
    void *buffer;
    size_t size;
    uint8_t *mapped; /* of a pinned buffer */
};

struct opencl {
    struct driver driver;
    struct opencl_device device;
    void *context, *queue; /* the queue maps and wipes buffers */
    /* clSetKernelArg is the one call that is not thread-safe. An enqueued kernel has its own arguments. */
    pthread_mutex_t argument_lock;
    _Atomic(struct resource *) resources;
};

static const uint32_t zero;

static bool succeeded(struct opencl *opencl, const char *function, int error)
{
    char text[32];
    if (!error)
        return true;
    snprintf(text, sizeof text, "OpenCL error %d", error);
    return driver_give_up(&opencl->driver, function, text);
}

#define API(function) opencl->device.api.function
#define TRY(function, ...) succeeded(opencl, #function, API(function)(__VA_ARGS__))
#define CALL(function, ...) (opencl->driver.health == DRIVER_HEALTHY && TRY(function, __VA_ARGS__))

/* For the functions that return an object. The caller has an `int error`. */
#define MAKE(object, function, ...)                                                                          \
    (opencl->driver.health == DRIVER_HEALTHY &&                                                              \
     ((object) = API(function)(__VA_ARGS__, &error), succeeded(opencl, #function, error)))

static struct resource *resource_new(struct opencl *opencl)
{
    struct resource *resource = calloc(1, sizeof *resource);
    if (resource)
        resource->next = atomic_exchange(&opencl->resources, resource);
    return resource;
}

static bool make_context(struct opencl *opencl)
{
    const intptr_t properties[] = { OPENCL_ABI_CONTEXT_PLATFORM, (intptr_t)opencl->device.platform, 0 };
    int error = 0;
    return MAKE(opencl->context, clCreateContext, properties, 1, &opencl->device.id, NULL, NULL) &&
           MAKE(opencl->queue, clCreateCommandQueue, opencl->context, opencl->device.id, 0);
}

static bool opencl_open(struct driver *driver, const struct gpu_choice *choice, char device[GPU_TEXT_SIZE])
{
    struct opencl *opencl = (struct opencl *)driver;
    struct host_signals signals;
    pthread_mutex_init(&opencl->argument_lock, NULL);
    host_signals_save(&signals);
    const bool ok = driver_check_process(driver, "OpenCL cannot run") &&
                    opencl_find(driver, choice, &opencl->device, device) && make_context(opencl);
    host_signals_restore(&signals);
    driver->processors = opencl->device.compute_units;
    if (ok && opencl->device.compute_units < UNITS_OF_LARGE_GPU)
        driver->timeout = driver->timeout * UNITS_OF_LARGE_GPU / opencl->device.compute_units;
    return ok;
}

bool opencl_is_gpu(const struct driver *driver)
{
    return ((const struct opencl *)driver)->device.is_gpu;
}

static uint8_t *first_page(uint8_t *memory, size_t page)
{
    return memory + -(uintptr_t)memory % page;
}

/* The pages may go back to the host's heap, where a child must find them. */
static void unpin(struct opencl *opencl, struct resource *resource)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    secret_wipe(resource->mapped, resource->size);
    madvise(first_page(resource->mapped, page), resource->size - page, MADV_DOFORK);
    madvise(first_page(resource->mapped, page), resource->size - page, MADV_DODUMP);
    API(clEnqueueUnmapMemObject)(opencl->queue, resource->buffer, resource->mapped, 0, NULL, NULL);
}

static void release(struct opencl *opencl, struct resource *resource)
{
    if (resource->mapped)
        unpin(opencl, resource);
    else if (resource->buffer)
        API(clEnqueueFillBuffer)(opencl->queue, resource->buffer, &zero, 4, 0, resource->size, 0, NULL, NULL);
    if (resource->buffer) {
        API(clFinish)(opencl->queue);
        API(clReleaseMemObject)(resource->buffer);
    }
    if (resource->last_event)
        API(clReleaseEvent)(resource->last_event);
    if (resource->queue)
        API(clReleaseCommandQueue)(resource->queue);
    if (resource->kernel)
        API(clReleaseKernel)(resource->kernel);
    free(resource);
}

/* OpenCL does not clear what is released, and a failure may have left secrets, so this wipes all it can. */
static void opencl_close(struct driver *driver)
{
    struct opencl *opencl = (struct opencl *)driver;
    for (struct resource *resource = opencl->resources; resource; resource = resource->next)
        if (resource->queue)
            API(clFinish)(resource->queue);
    for (struct resource *resource = opencl->resources, *next; resource; resource = next) {
        next = resource->next;
        release(opencl, resource);
    }
    if (opencl->queue)
        API(clReleaseCommandQueue)(opencl->queue);
    if (opencl->context)
        API(clReleaseContext)(opencl->context);
    pthread_mutex_destroy(&opencl->argument_lock);
}

/* The first that speaks of an error, or else the first of all. */
static const char *telling_line(char *log, const char *otherwise)
{
    char *rest;
    const char *first = strtok_r(log, "\r\n", &rest);
    for (const char *line = first; line; line = strtok_r(NULL, "\r\n", &rest))
        if (strcasestr(line, "error"))
            return line;
    return first ? first : otherwise;
}

static bool report_build_failure(struct opencl *opencl, void *program, int error)
{
    char code[32], *log = NULL;
    size_t size = 0;
    const char *why = code;
    snprintf(code, sizeof code, "OpenCL error %d", error);
    if (!API(clGetProgramBuildInfo)(program, opencl->device.id, OPENCL_ABI_PROGRAM_BUILD_LOG, 0, NULL,
                                    &size) &&
        (log = calloc(1, size + 1)) &&
        !API(clGetProgramBuildInfo)(program, opencl->device.id, OPENCL_ABI_PROGRAM_BUILD_LOG, size, log,
                                    NULL)) {
        why = telling_line(log, code);
    }
    driver_give_up(&opencl->driver, "the OpenCL driver cannot compile the kernel", why);
    free(log);
    return false;
}

void *opencl_build_kernel(struct driver *driver, const char *source, const char *options, const char *name)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *resource = resource_new(opencl);
    struct host_signals signals;
    void *program = NULL;
    int error = 0;
    if (!resource || !MAKE(program, clCreateProgramWithSource, opencl->context, 1, &source, NULL))
        return NULL;
    host_signals_save(&signals);
    error = API(clBuildProgram)(program, 1, &opencl->device.id, options, NULL, NULL);
    host_signals_restore(&signals);
    const bool ok = error ? report_build_failure(opencl, program, error)
                          : MAKE(resource->kernel, clCreateKernel, program, name);
    API(clReleaseProgram)(program); /* the kernel keeps it */
    return ok ? resource->kernel : NULL;
}

static bool make_buffer(struct opencl *opencl, struct resource *resource, uint64_t flags, size_t size)
{
    int error = 0;
    const bool made = MAKE(resource->buffer, clCreateBuffer, opencl->context, flags, size, NULL);
    resource->size = made ? size : 0;
    return made;
}

/* Only key slots live here, which the kernel never writes. */
static uint64_t opencl_alloc(struct driver *driver, size_t size)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *resource = resource_new(opencl);
    const bool ok = resource && make_buffer(opencl, resource, OPENCL_ABI_MEM_READ_ONLY, size);
    return ok ? (uintptr_t)resource->buffer : 0;
}

/* A kernel may not use a buffer that is mapped, so launches copy from and to this, by its host address. */
static void *opencl_alloc_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    struct opencl *opencl = (struct opencl *)driver;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct resource *resource = resource_new(opencl);
    int error = 0;
    if (!resource ||
        !make_buffer(opencl, resource, OPENCL_ABI_MEM_READ_WRITE | OPENCL_ABI_MEM_ALLOC_HOST_PTR,
                     size + page) ||
        !MAKE(resource->mapped, clEnqueueMapBuffer, opencl->queue, resource->buffer, true,
              OPENCL_ABI_MAP_READ | OPENCL_ABI_MAP_WRITE, 0, resource->size, 0, NULL, NULL))
        return NULL;
    *address = (uintptr_t)first_page(resource->mapped, page);
    return first_page(resource->mapped, page);
}

static void *opencl_stream_new(struct driver *driver)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *stream = resource_new(opencl);
    int error = 0;
    return stream && MAKE(stream->queue, clCreateCommandQueue, opencl->context, opencl->device.id, 0) ? stream
                                                                                                      : NULL;
}

static void *pointer_of(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): it was a pointer */
}

/* Where the last command of a piece of work leaves its event. */
static void **renew_event(struct opencl *opencl, struct resource *stream)
{
    if (stream->last_event)
        API(clReleaseEvent)(stream->last_event);
    stream->last_event = NULL;
    return &stream->last_event;
}

/* Seeing an event complete is no synchronisation point, but waiting for it is, and then takes no time. */
static bool opencl_stream_idle(struct driver *driver, void *handle)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *stream = handle;
    int status = 0;
    return TRY(clGetEventInfo, stream->last_event, OPENCL_ABI_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
               &status, NULL) &&
           status <= OPENCL_ABI_COMPLETE && succeeded(opencl, "a command on the device", status) &&
           TRY(clWaitForEvents, 1, &stream->last_event);
}

static bool opencl_start_upload(struct driver *driver, void *handle, uint64_t memory, size_t offset,
                                const void *from, size_t size)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *stream = handle;
    return TRY(clEnqueueWriteBuffer, stream->queue, pointer_of(memory), false, offset, size, from, 0, NULL,
               renew_event(opencl, stream)) &&
           TRY(clFlush, stream->queue);
}

/* The old buffer is idle, and was wiped by its last launch. */
static bool make_room(struct opencl *opencl, struct resource *stream, size_t size)
{
    if (size <= stream->size)
        return true;
    if (stream->buffer)
        API(clReleaseMemObject)(stream->buffer);
    stream->buffer = NULL;
    return make_buffer(opencl, stream, OPENCL_ABI_MEM_READ_WRITE, 2 * size);
}

static bool run_kernel(struct opencl *opencl, struct resource *stream, const struct driver_kernel *kernel,
                       const struct gpu_launch *launch)
{
    const size_t group = kernel->threads;
    const uint32_t most =
        opencl->device.is_gpu ? GROUPS_PER_UNIT * opencl->device.compute_units : MOST_GROUPS_ON_CPU;
    void *slots = pointer_of(launch->slots);
    pthread_mutex_lock(&opencl->argument_lock);
    bool ok = CALL(clSetKernelArg, kernel->function, 0, sizeof slots, &slots) &&
              CALL(clSetKernelArg, kernel->function, 1, sizeof stream->buffer, &stream->buffer) &&
              CALL(clSetKernelArg, kernel->function, 2, sizeof launch->count, &launch->count);
    for (uint32_t first = 0; ok && first < launch->count; first += most) {
        const size_t items = group * MIN(launch->count - first, most);
        ok = CALL(clSetKernelArg, kernel->function, 3, sizeof first, &first) &&
             CALL(clEnqueueNDRangeKernel, stream->queue, kernel->function, 1, NULL, &items, &group, 0, NULL,
                  NULL);
    }
    pthread_mutex_unlock(&opencl->argument_lock);
    return ok;
}

/* A request is one work-group, with an item for each word of its block. OpenCL 1.2 has no priorities. */
static bool opencl_launch(struct driver *driver, void *handle, const struct driver_kernel *kernel,
                          uint32_t blocks, bool urgent, void *arguments)
{
    struct opencl *opencl = (struct opencl *)driver;
    struct resource *stream = handle;
    const struct gpu_launch *launch = arguments;
    const size_t count = blocks, blocks_at = 8 * count, blinds_at = blocks_at + 4 * count * kernel->threads;
    const size_t slot_numbers_at = blinds_at + 4 * count * GPU_BLIND_WORDS, end = slot_numbers_at + 4 * count;
    (void)urgent;
#define COPY(function, from, to, address)                                                                    \
    CALL(function, stream->queue, stream->buffer, false, from, (to) - (from), pointer_of(address), 0, NULL,  \
         NULL)
    if (!make_room(opencl, stream, end))
        return false;
    const bool ok = COPY(clEnqueueWriteBuffer, blocks_at, blinds_at, launch->blocks) &&
                    COPY(clEnqueueWriteBuffer, blinds_at, slot_numbers_at, launch->blinds) &&
                    COPY(clEnqueueWriteBuffer, slot_numbers_at, end, launch->slot_numbers) &&
                    run_kernel(opencl, stream, kernel, launch) &&
                    COPY(clEnqueueReadBuffer, blocks_at, blinds_at, launch->blocks) &&
                    COPY(clEnqueueReadBuffer, 0, blocks_at, launch->receipts);
#undef COPY
    /* The stream's buffer is wiped however far the launch has got. */
    return TRY(clEnqueueFillBuffer, stream->queue, stream->buffer, &zero, 4, 0, end, 0, NULL,
               renew_event(opencl, stream)) &&
           TRY(clFlush, stream->queue) && ok;
}

const struct driver_calls opencl_calls = {
    .size = sizeof(struct opencl),
    .copies_flights = true,
    .open = opencl_open,
    .close = opencl_close,
    .alloc = opencl_alloc,
    .alloc_pinned = opencl_alloc_pinned,
    .stream_new = opencl_stream_new,
    .start_upload = opencl_start_upload,
    .launch = opencl_launch,
    .stream_idle = opencl_stream_idle,
};
