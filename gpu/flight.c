/* Flights: batches of requests in pinned memory, which the kernels read and write in place. */
#include "gpu/flight.h"

#include "common/log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { ARRAY_ALIGNMENT = 256 };

/*
 * A bulk flight fills half of an H100 with wide tiles, so that a few keep it busy: each takes up one of the
 * driver's eight hardware queues from its first stage to its last.
 */
static const struct {
    size_t room;                           /* in requests of the smallest class */
    const struct gpu_algorithm *sized_for; /* one that needs more memory has less room */
    bool has_scratch;
} kinds[] = {
    [GPU_FLIGHT_BULK] = { (size_t)33 * 192, &gpu_rsa_private, true },
    [GPU_FLIGHT_SHORT] = { 1024, &gpu_rsa_public, false },
    [GPU_FLIGHT_URGENT] = { 512, &gpu_rsa_private, false },
    [GPU_FLIGHT_TEST] = { 192, &gpu_rsa_private, true },
};

static size_t array_bytes(enum gpu_flight_kind kind)
{
    return kinds[kind].room * kinds[kind].sized_for->flight_bytes;
}

static size_t room_for(enum gpu_flight_kind kind, const struct gpu_algorithm *algorithm)
{
    return MIN(kinds[kind].room, array_bytes(kind) / algorithm->flight_bytes);
}

size_t gpu_flight_capacity(enum gpu_flight_kind kind, enum gpu_kernel kernel, uint32_t size)
{
    const struct gpu_algorithm *algorithm = gpu_algorithm_of(kernel);
    return algorithm->capacity(room_for(kind, algorithm), kernel, size);
}

static size_t scratch_bytes(const struct gpu *gpu)
{
    size_t most = 0;
    for (enum gpu_kernel kernel = 0; kernel < GPU_KERNELS; kernel++) {
        const struct gpu_family *family = gpu->families[kernel];
        if (family && family->scratch_bytes && family->scratch_bytes() > most)
            most = family->scratch_bytes();
    }
    return most;
}

struct gpu_flight *gpu_flight_new(struct gpu *gpu, enum gpu_flight_kind kind)
{
    struct driver *driver = gpu->driver;
    const size_t room = kinds[kind].room, scratch = kinds[kind].has_scratch ? room * scratch_bytes(gpu) : 0;
    const size_t pinned = array_bytes(kind) + (size_t)FLIGHT_MOST_ARRAYS * ARRAY_ALIGNMENT;
    struct gpu_flight *flight =
        calloc(1, sizeof *flight + room * sizeof *flight->requests + FLIGHT_STATE_BYTES);
    /* Device memory comes first, since it alone may be refused time and again. */
    if (!flight || (scratch && !(flight->scratch = driver_alloc(driver, scratch))) ||
        !(flight->memory = driver_alloc_pinned(driver, pinned, &flight->address)) ||
        !completion_init(&flight->completion, driver, flight->memory)) {
        free(flight);
        return NULL;
    }
    flight->gpu = gpu;
    flight->kind = kind;
    flight->state = flight->requests + room;
    return flight;
}

/* The driver's share goes with the context: freeing it sooner would wait for every kernel on the device. */
void gpu_flight_free(struct gpu_flight *flight)
{
    free(flight);
}

void *flight_take(struct gpu_flight *flight, size_t bytes_each, uint64_t *address)
{
    const size_t at = flight->bytes_taken;
    flight->bytes_taken += roundup(flight->room * bytes_each, (size_t)ARRAY_ALIGNMENT);
    *address = flight->address + at;
    return flight->memory + at;
}

void gpu_flight_begin(struct gpu_flight *flight, enum gpu_kernel kernel, uint32_t size)
{
    const struct gpu_algorithm *algorithm = gpu_algorithm_of(kernel);
    if (algorithm != flight->algorithm) {
        memset(flight->memory, 0, flight->bytes_taken);
        memset(flight->state, 0, FLIGHT_STATE_BYTES);
        flight->algorithm = algorithm;
        flight->room = room_for(flight->kind, algorithm);
        flight->bytes_taken = 0;
        algorithm->lay_out(flight);
    }
    flight->kernel = kernel;
    flight->program = &flight->gpu->programs[kernel][size];
    flight->size = size;
}

uint8_t *gpu_flight_add(struct gpu_flight *flight, void *key)
{
    return flight->algorithm->add(flight, flight->count++, key);
}

bool flight_launch_stage(struct gpu_flight *flight, const struct gpu_stage *stage, uint32_t blocks,
                         bool urgent, void *arguments)
{
    struct driver *driver = flight->gpu->driver;
    return driver->calls->launch(driver, flight->completion.stream, &stage->kernel, blocks,
                                 urgent || stage->brief || flight->kind == GPU_FLIGHT_URGENT, arguments);
}

/* The zeros are the staging area's, since a copy from memory that is not pinned could wait for ever. */
void flight_wipe_scratch(struct gpu_flight *flight, size_t bytes)
{
    struct gpu *gpu = flight->gpu;
    bool ok = true;
    pthread_mutex_lock(&gpu->slot_lock);
    for (size_t at = 0; ok && at < bytes; at += sizeof *gpu->staging)
        ok = driver_wipe(gpu->driver, flight->completion.stream, flight->scratch, at, gpu->staging,
                         MIN(bytes - at, sizeof *gpu->staging));
    pthread_mutex_unlock(&gpu->slot_lock);
    if (!ok)
        log_error("numbers that betray a key could not be wiped from the GPU: %s", gpu_failure(gpu));
}

void gpu_flight_launch(struct gpu_flight *flight)
{
    flight->algorithm->launch(flight);
}

enum gpu_flight_state gpu_flight_poll(struct gpu_flight *flight)
{
    return completion_poll(&flight->completion);
}

const uint8_t *gpu_flight_result(const struct gpu_flight *flight, size_t index)
{
    return flight->algorithm->result(flight, index);
}

void gpu_flight_end(struct gpu_flight *flight)
{
    flight->algorithm->wipe(flight);
    completion_clear(&flight->completion);
    flight->count = 0;
}
