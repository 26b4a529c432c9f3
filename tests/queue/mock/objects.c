/* Contexts and what they own. Nothing is freed before a reset, so stale handles and data can be found. */
#include "tests/queue/mock/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Far apart, so that neither an overrun nor a flipped bit leads into another allocation. */
#define ADDRESS_STEP (UINT64_C(1) << 44)

static void *or_abort(void *memory)
{
    if (!memory || memory == MAP_FAILED)
        abort();
    return memory;
}

struct object *object_new(enum kind kind, struct object *context)
{
    struct object *object = or_abort(malloc(sizeof *object));
    *object = (struct object){ .kind = kind, .context = context, .next = driver.objects };
    driver.counts.contexts += kind == CONTEXT;
    return driver.objects = object;
}

struct object *object_find(const void *handle, enum kind kind, const struct object *context)
{
    for (struct object *object = driver.objects; object; object = object->next)
        if (object == handle && object->kind == kind && object->context == context && !object->destroyed)
            return object;
    return NULL;
}

/* ---- Memory */

static void count_memory(const struct object *memory, size_t change)
{
    driver.counts.device_bytes += memory->kind == DEVICE_MEMORY ? change : 0;
    driver.counts.pinned_bytes += memory->kind == PINNED_MEMORY ? change : 0;
}

struct object *memory_new(enum kind kind, struct object *context, size_t size)
{
    static uint64_t last_address;
    struct object *memory = object_new(kind, context);
    memory->bytes = or_abort(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    memory->size = size;
    memory->address = kind == STAGING ? 0 : (last_address += ADDRESS_STEP);
    if (kind == PINNED_MEMORY)
        memset(memory->bytes, 0xdb, size); /* the driver promises no zeros */
    count_memory(memory, size);
    return memory;
}

static bool covers(const struct object *memory, uint64_t start, uint64_t address, size_t size)
{
    return !memory->destroyed && address >= start && size <= memory->size &&
           address - start <= memory->size - size;
}

struct object *memory_find(const struct object *context, uint64_t address, size_t size)
{
    for (struct object *memory = driver.objects; memory; memory = memory->next)
        if (memory->address && memory->context == context && covers(memory, memory->address, address, size))
            return memory;
    return NULL;
}

struct object *pinned_find(const struct object *context, const void *bytes, size_t size)
{
    for (struct object *memory = driver.objects; memory; memory = memory->next)
        if (memory->kind == PINNED_MEMORY && memory->context == context &&
            covers(memory, (uintptr_t)memory->bytes, (uintptr_t)bytes, size))
            return memory;
    return NULL;
}

bool mock_holds(const void *bytes, size_t size)
{
    bool found = false;
    pthread_mutex_lock(&driver.lock);
    for (const struct object *memory = driver.objects; memory && !found; memory = memory->next) {
        if (memory->bytes && memory->destroyed)
            mprotect(memory->bytes, memory->size, PROT_READ);
        found = memory->bytes && memmem(memory->bytes, memory->size, bytes, size);
    }
    pthread_mutex_unlock(&driver.lock);
    return found;
}

__attribute__((no_sanitize("thread"))) void bus_copy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile uint8_t *)to)[i] = ((const volatile uint8_t *)from)[i];
}

/* ---- Streams */

static void copy(const struct object *stream, const struct work *work)
{
    struct object *memory = memory_find(stream->context, work->to, work->size);
    uint8_t *to = memory->bytes + (work->to - memory->address);
    bus_copy(to, work->from, work->size);
    if (memory->flipped >= to && memory->flipped < to + work->size)
        memory->flipped = NULL;
    if (work->flips)
        *(memory->flipped = to + work->size / 2) ^= 4;
}

static void run(struct object *stream, const struct work *work)
{
    if (!work->function) {
        copy(stream, work);
        return;
    }
    pthread_mutex_unlock(&driver.lock);
    const bool in_bounds = work->function->kernel->run(work);
    pthread_mutex_lock(&driver.lock);
    if (!in_bounds)
        stream->context->error = violation_by_value(ILLEGAL_ADDRESS, "a kernel left its context's memory");
}

static void *serve(void *argument)
{
    struct object *stream = argument;
    pthread_mutex_lock(&driver.lock);
    while (stream->first || !stream->destroyed) {
        struct work *work = stream->first;
        const bool dropped = stream->destroyed || stream->context->error || driver.broken;
        if (!work || (!dropped && (driver.stalled || (driver.paused && work->function)))) {
            pthread_cond_wait(&stream->has_work, &driver.lock);
            continue;
        }
        if (!dropped)
            run(stream, work);
        stream->first = work->next;
        driver.counts.unfinished--;
        free(work);
    }
    pthread_mutex_unlock(&driver.lock);
    return NULL;
}

struct object *stream_new(struct object *context)
{
    struct object *stream = object_new(STREAM, context);
    if (pthread_cond_init(&stream->has_work, NULL) || pthread_create(&stream->thread, NULL, serve, stream))
        abort();
    pthread_setname_np(stream->thread, "mock");
    return stream;
}

void stream_add(struct object *stream, const struct work *work)
{
    struct work *added = memcpy(or_abort(malloc(sizeof *added)), work, sizeof *added);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    driver.counts.unfinished++;
    pthread_cond_signal(&stream->has_work);
}

void mock_pause(bool paused)
{
    pthread_mutex_lock(&driver.lock);
    driver.paused = paused;
    for (struct object *stream = driver.objects; stream; stream = stream->next)
        if (stream->kind == STREAM)
            pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&driver.lock);
}

/* ---- The end */

static void stream_stop(struct object *stream)
{
    stream->destroyed = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&driver.lock);
    pthread_join(stream->thread, NULL);
    pthread_mutex_lock(&driver.lock);
}

void context_destroy(struct object *context)
{
    context->destroyed = true;
    driver.counts.contexts--;
    for (struct object *object = driver.objects; object; object = object->next)
        if (object->context == context && object->kind == STREAM)
            stream_stop(object);
    for (struct object *object = driver.objects; object; object = object->next) {
        if (object->context != context)
            continue;
        object->destroyed = true;
        count_memory(object, 0 - object->size);
        if (object->bytes)
            mprotect(object->bytes, object->size, PROT_NONE);
    }
}

void objects_forget(void)
{
    for (struct object *object = driver.objects; object; object = object->next)
        if (object->kind == CONTEXT && !object->destroyed)
            context_destroy(object);
    while (driver.objects) {
        struct object *object = driver.objects;
        driver.objects = object->next;
        if (object->bytes)
            munmap(object->bytes, object->size);
        free(object);
    }
}
