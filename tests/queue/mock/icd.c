/* Written to Khronos's headers, so it also checks the module's dispatch table and constants. */
#include "tests/queue/mock/icd.h"

#include "gpu/rsa/portable.h"
#include "tests/queue/mock/rsa.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter): the signatures are OpenCL's */

enum { MOST_BUFFERS = 256 };

/* Every kind of OpenCL object. */
struct object {
    const cl_icd_dispatch *dispatch;
    uint8_t *bytes; /* a buffer's */
    size_t size;
    struct {
        struct object *slots, *flight;
        uint32_t count, first;
    } arguments;   /* a kernel's */
    cl_int status; /* an event's */
};

static const cl_icd_dispatch dispatch;
static struct object the_platform = { .dispatch = &dispatch }, the_device = { .dispatch = &dispatch };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list of buffers */
static struct object *buffers[MOST_BUFFERS];

static void must(bool ok)
{
    if (!ok)
        abort();
}

static struct object *object_of(void *handle)
{
    must(handle && ((struct object *)handle)->dispatch == &dispatch);
    return handle;
}

static cl_int begin_call(void)
{
    return ++icd.calls == icd.failing_call ? CL_OUT_OF_RESOURCES : CL_SUCCESS;
}

static void *object_new(void)
{
    struct object *object = calloc(1, sizeof *object);
    must(object);
    object->dispatch = &dispatch;
    icd.live_objects++;
    return object;
}

static void *create(cl_int *error)
{
    return (*error = begin_call()) ? NULL : object_new();
}

static void replace_buffer(const struct object *old, struct object *new)
{
    size_t i = 0;
    pthread_mutex_lock(&lock);
    while (buffers[i] != old)
        must(++i < MOST_BUFFERS);
    buffers[i] = new;
    pthread_mutex_unlock(&lock);
}

static cl_int release(void *handle)
{
    struct object *object = object_of(handle);
    if (object->bytes) {
        replace_buffer(object, NULL);
        icd.unwiped_releases +=
            *object->bytes || memcmp(object->bytes, object->bytes + 1, object->size - 1) != 0;
    }
    free(object->bytes);
    free(object);
    icd.live_objects--;
    return CL_SUCCESS;
}

static bool holds(const void *bytes, size_t size)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MOST_BUFFERS; i++)
        found |= buffers[i] && memmem(buffers[i]->bytes, buffers[i]->size, bytes, size);
    pthread_mutex_unlock(&lock);
    return found;
}

struct icd icd = { .holds = holds };

/* ---- Platforms and devices */

static cl_int tell(const void *answer, size_t length, size_t room, void *value, size_t *needed)
{
    if (value && room < length)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, length);
    if (needed)
        *needed = length;
    return CL_SUCCESS;
}

static cl_int tell_text(const char *text, size_t room, void *value, size_t *needed)
{
    return tell(text, strlen(text) + 1, room, value, needed);
}

static cl_int get_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count)
{
    if (platforms)
        *platforms = (void *)&the_platform;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

static cl_int get_platform_info(cl_platform_id platform, cl_platform_info what, size_t room, void *value,
                                size_t *needed)
{
    const char *text = what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd"
                       : what == CL_PLATFORM_VERSION  ? "OpenCL 1.2 "
                                                      : "Mock";
    return tell_text(text, room, value, needed);
}

static cl_int get_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
                          cl_uint *count)
{
    if (!(type & (icd.is_cpu ? CL_DEVICE_TYPE_CPU : CL_DEVICE_TYPE_GPU)))
        return CL_DEVICE_NOT_FOUND;
    if (devices)
        *devices = (void *)&the_device;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

static cl_int get_device_info(cl_device_id device, cl_device_info what, size_t room, void *value,
                              size_t *needed)
{
    switch (what) {
    case CL_DEVICE_NAME:
        return tell_text(ICD_DEVICE_NAME, room, value, needed);
    case CL_DEVICE_VERSION:
        return tell_text(icd.is_too_old ? "OpenCL 1.1 " : "OpenCL 1.2 ", room, value, needed);
    case CL_DEVICE_VENDOR_ID:
        return tell(&(cl_uint){ icd.is_intel ? 0x8086 : 1 }, sizeof(cl_uint), room, value, needed);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return tell(&(cl_uint){ icd.is_intel   ? 96
                                : icd.is_large ? 10000
                                               : 1 },
                    sizeof(cl_uint), room, value, needed);
    case CL_DEVICE_ENDIAN_LITTLE:
        return tell(&(cl_uint){ 1 }, sizeof(cl_uint), room, value, needed);
    default:
        return CL_INVALID_VALUE;
    }
}

/* ---- Objects */

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *devices,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data,
                                 cl_int *error)
{
    must(properties[0] == CL_CONTEXT_PLATFORM && count == 1 && object_of(*devices) == &the_device);
    return create(error);
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *error)
{
    return create(error);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error)
{
    struct object *buffer = create(error);
    if (buffer) {
        must((buffer->bytes = calloc(1, buffer->size = size)));
        replace_buffer(NULL, buffer);
    }
    return (void *)buffer;
}

static cl_program create_program(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                 cl_int *error)
{
    return create(error);
}

static cl_int build_program(cl_program program, cl_uint count, const cl_device_id *devices,
                            const char *options, void (*notify)(cl_program, void *), void *data)
{
    return icd.cannot_compile ? CL_BUILD_PROGRAM_FAILURE : begin_call();
}

static cl_int get_build_info(cl_program program, cl_device_id device, cl_program_build_info what, size_t room,
                             void *value, size_t *needed)
{
    must(what == CL_PROGRAM_BUILD_LOG);
    return tell_text(icd.cannot_compile ? "\nwarning: first\nerror: out of registers\nmore" : "", room, value,
                     needed);
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *error)
{
    return create(error);
}

static cl_int set_argument(cl_kernel handle, cl_uint index, size_t size, const void *value)
{
    struct object *kernel = object_of(handle);
    void *const places[] = { &kernel->arguments.slots, &kernel->arguments.flight, &kernel->arguments.count,
                             &kernel->arguments.first };
    must(index < 4 && size == (index < 2 ? sizeof(cl_mem) : sizeof(cl_uint)));
    memcpy(places[index], value, size);
    return begin_call();
}

#define RELEASER(type)                                                                                       \
    static cl_int release_##type(cl_##type handle)                                                           \
    {                                                                                                        \
        return release(handle);                                                                              \
    }
RELEASER(context)
RELEASER(command_queue)
RELEASER(mem)
RELEASER(program)
RELEASER(kernel)
RELEASER(event)

/* ---- Commands */

#define EVENTS cl_uint waits, const cl_event *wait_list, cl_event *event

static cl_int begin_command(cl_event *event)
{
    const cl_int error = begin_call();
    if (!error && event) {
        *event = object_new();
        if (icd.commands_fail) {
            object_of(*event)->status = CL_OUT_OF_RESOURCES;
            icd.commands_fail = false;
        }
    }
    return error;
}

static uint8_t *bytes_of(void *handle, size_t offset, size_t size)
{
    const struct object *buffer = object_of(handle);
    must(size && offset + size <= buffer->size);
    return buffer->bytes + offset;
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                          void *to, EVENTS)
{
    const cl_int error = begin_command(event);
    if (!error)
        memcpy(to, bytes_of(buffer, offset, size), size);
    return error;
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, const void *from, EVENTS)
{
    const cl_int error = begin_command(event);
    if (!error)
        memcpy(bytes_of(buffer, offset, size), from, size);
    return error;
}

static cl_int fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                          size_t offset, size_t size, EVENTS)
{
    const cl_int error = begin_command(event);
    must(offset % pattern_size == 0 && size % pattern_size == 0 && pattern_size == 4 &&
         !*(const uint32_t *)pattern);
    if (!error)
        memset(bytes_of(buffer, offset, size), 0, size);
    return error;
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                        size_t offset, size_t size, EVENTS, cl_int *error)
{
    return (*error = begin_command(event)) ? NULL : bytes_of(buffer, offset, size);
}

static cl_int unmap_buffer(cl_command_queue queue, cl_mem buffer, void *mapped, EVENTS)
{
    must(mapped == object_of(buffer)->bytes);
    return CL_SUCCESS;
}

static uint64_t sum_terms(const uint32_t *block, uint32_t words, uint32_t position)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < words; i++)
        sum += gpu_receipt_term(position + i, block[i]);
    return sum;
}

static cl_int run_kernel(cl_command_queue queue, cl_kernel handle, cl_uint dimensions, const size_t *offset,
                         const size_t *items, const size_t *group, EVENTS)
{
    const struct object *kernel = object_of(handle);
    const size_t count = kernel->arguments.count, words = *group;
    const cl_int error = begin_command(event);
    uint64_t *receipts =
        (void *)bytes_of(kernel->arguments.flight, 0, count * (8 + 4 * (words + GPU_BLIND_WORDS + 1)));
    uint32_t *blocks = (void *)(receipts + count), *slot_numbers = blocks + count * (words + GPU_BLIND_WORDS);
    const size_t first = kernel->arguments.first, end = first + *items / words;
    must(*items % words == 0 && end <= count);
    for (size_t i = first; !error && i < end; i++) {
        struct gpu_slot slot = { 0 };
        uint32_t *block = blocks + i * words;
        memcpy(&slot,
               bytes_of(kernel->arguments.slots, slot_numbers[i] * PORTABLE_SLOT_BYTES, PORTABLE_SLOT_BYTES),
               PORTABLE_SLOT_BYTES);
        receipts[i] = gpu_receipt_term(GPU_TERM_SERIAL, slot.serial) +
                      sum_terms(block, (uint32_t)words, GPU_TERM_INPUT);
        must(slot_private(&slot, (uint8_t *)block, 4 * words));
        block[words - 1] ^= icd.answers_wrongly;
        receipts[i] = (receipts[i] + sum_terms(block, (uint32_t)words, GPU_TERM_RESULT)) | 1;
    }
    return error;
}

static cl_int flush(cl_command_queue queue)
{
    return begin_call();
}

static cl_int finish(cl_command_queue queue)
{
    return CL_SUCCESS;
}

static cl_int get_event_info(cl_event event, cl_event_info what, size_t room, void *value, size_t *needed)
{
    const cl_int error = begin_call();
    must(what == CL_EVENT_COMMAND_EXECUTION_STATUS);
    return error ? error : tell(&object_of(event)->status, sizeof(cl_int), room, value, needed);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    return begin_call();
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */

static const cl_icd_dispatch dispatch = {
    .clGetPlatformIDs = get_platforms,
    .clGetPlatformInfo = get_platform_info,
    .clGetDeviceIDs = get_devices,
    .clGetDeviceInfo = get_device_info,
    .clCreateContext = create_context,
    .clReleaseContext = release_context,
    .clCreateCommandQueue = create_queue,
    .clReleaseCommandQueue = release_command_queue,
    .clCreateBuffer = create_buffer,
    .clReleaseMemObject = release_mem,
    .clCreateProgramWithSource = create_program,
    .clReleaseProgram = release_program,
    .clBuildProgram = build_program,
    .clGetProgramBuildInfo = get_build_info,
    .clCreateKernel = create_kernel,
    .clReleaseKernel = release_kernel,
    .clSetKernelArg = set_argument,
    .clWaitForEvents = wait_for_events,
    .clGetEventInfo = get_event_info,
    .clReleaseEvent = release_event,
    .clFlush = flush,
    .clFinish = finish,
    .clEnqueueReadBuffer = read_buffer,
    .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueFillBuffer = fill_buffer,
    .clEnqueueMapBuffer = map_buffer,
    .clEnqueueUnmapMemObject = unmap_buffer,
    .clEnqueueNDRangeKernel = run_kernel,
};

void *clGetExtensionFunctionAddress(const char *name)
{
    if (strcmp(name, "clGetPlatformInfo") == 0)
        return __extension__(void *) get_platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? __extension__(void *) get_platforms : NULL;
}
