#include "tools/sign/pipeline.h"

#include "common/clock.h"
#include "tools/io/output.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RING_ITEMS = 4 * PIPELINE_MAX_BATCH,
    MAX_NAME_BYTES = 32 << 20, /* of all items in the ring */
    WRITE_ITEMS = 8192,        /* at a time, so that the reader soon has room again */
    STREAMING_ITEMS = 64,      /* with this many at hand, more are likely to follow */
};

#define GATHER_INTERVAL (2 * MILLISECONDS)
#define GATHER_LIMIT (50 * MILLISECONDS)
#define QUICK_BATCH (100 * MILLISECONDS)

/* How far a stage has come. It has one writer, and one other stage that may wait for it. */
struct cursor {
    alignas(64) _Atomic uint64_t items;
    atomic_bool ended, awaited;
    pthread_cond_t moved;
};

struct pipeline {
    struct cursor read, worked, written;
    _Atomic uint64_t name_bytes_freed;
    const struct stages *stages;
    struct items ring;
    pthread_mutex_t lock; /* only for sleeping on a cursor */
};

static char no_memory[] = "out of memory";

bool item_fail(struct item *item, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (item->problem == NULL && vasprintf(&item->problem, format, arguments) < 0)
        item->problem = no_memory;
    va_end(arguments);
    return false;
}

void item_set_name(struct item *item, const char *name)
{
    if (name[0] != '\0' && (item->name = strdup(name)) == NULL)
        item_fail(item, "%s", no_memory);
}

/* Frees what it owns, and leaves it ready for another use. */
static void item_reset(struct item *item)
{
    if (item->problem != no_memory)
        free(item->problem);
    free(item->name);
    item->name = item->problem = NULL;
    item->mismatch = false;
}

static void wake(struct pipeline *pipeline, struct cursor *cursor)
{
    if (cursor->awaited && atomic_exchange(&cursor->awaited, false)) {
        pthread_mutex_lock(&pipeline->lock);
        pthread_cond_signal(&cursor->moved);
        pthread_mutex_unlock(&pipeline->lock);
    }
}

static void advance(struct pipeline *pipeline, struct cursor *cursor, uint64_t items)
{
    cursor->items = items;
    wake(pipeline, cursor);
}

static void end(struct pipeline *pipeline, struct cursor *cursor)
{
    cursor->ended = true;
    wake(pipeline, cursor);
}

/* Waits until the cursor is past a position. False if it ends before that. */
static bool wait_past(struct pipeline *pipeline, struct cursor *cursor, uint64_t position)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&pipeline->lock);
    /* The flag is set before the cursor is read, and wake does the reverse, so one side sees the other. */
    for (cursor->awaited = true; !cursor->ended && cursor->items <= position; cursor->awaited = true)
        pthread_cond_wait(&cursor->moved, &pipeline->lock);
    cursor->awaited = false;
    pthread_mutex_unlock(&pipeline->lock);
    pthread_setcancelstate(cancel_state, NULL);
    return cursor->items > position;
}

/* The items from one position to another, cut short at a limit and at the ring's end. */
static struct items slice(const struct pipeline *pipeline, uint64_t from, uint64_t to, size_t limit)
{
    size_t start = from % RING_ITEMS;
    size_t count = to - from < limit ? to - from : limit;

    return (struct items){ (char *)items_at(pipeline->ring, start), pipeline->ring.stride,
                           count < RING_ITEMS - start ? count : RING_ITEMS - start };
}

static size_t name_bytes(const struct item *item)
{
    return item->name != NULL ? strlen(item->name) : 0;
}

static void *run_reader(void *argument)
{
    struct pipeline *pipeline = argument;
    uint64_t position = 0, bytes = 0;

    while (!pipeline->written.ended) {
        /* Read before the freed bytes, which the writer updates first: so no wait misses its move. */
        uint64_t written = pipeline->written.items;
        struct item *item = items_at(pipeline->ring, position % RING_ITEMS);

        if (position - written == RING_ITEMS || bytes - pipeline->name_bytes_freed > MAX_NAME_BYTES) {
            wait_past(pipeline, &pipeline->written, written);
            continue;
        }
        if (!pipeline->stages->read(pipeline->stages->context, item))
            break;
        bytes += name_bytes(item);
        advance(pipeline, &pipeline->read, ++position);
    }
    end(pipeline, &pipeline->read);
    return NULL;
}

/* A large batch costs less for each item, so it is worth a short wait while more input is arriving. */
static uint64_t gather(const struct pipeline *pipeline, uint64_t position, size_t wanted)
{
    uint64_t deadline = clock_now() + GATHER_LIMIT;
    uint64_t before = position, read = pipeline->read.items;

    while (read - before >= STREAMING_ITEMS && read - position < wanted && !pipeline->read.ended &&
           clock_now() < deadline) {
        clock_sleep(GATHER_INTERVAL);
        before = read;
        read = pipeline->read.items;
    }
    return read;
}

/* Batches take a fraction of a second on any engine, so that output and progress are regular. */
static void *run_worker(void *argument)
{
    struct pipeline *pipeline = argument;
    size_t limit = pipeline->stages->first_batch;

    for (uint64_t position = 0; wait_past(pipeline, &pipeline->read, position) && !pipeline->written.ended;) {
        struct items items = slice(pipeline, position, gather(pipeline, position, limit), limit);
        uint64_t began = clock_now();

        pipeline->stages->work(pipeline->stages->context, items);
        uint64_t taken = clock_now() - began;
        if (taken < QUICK_BATCH && items.count == limit && 2 * limit <= PIPELINE_MAX_BATCH)
            limit *= 2;
        else if (taken > 4 * QUICK_BATCH && limit > pipeline->stages->first_batch)
            limit /= 2;
        advance(pipeline, &pipeline->worked, position += items.count);
    }
    end(pipeline, &pipeline->worked);
    return NULL;
}

static bool run_writer(struct pipeline *pipeline)
{
    for (uint64_t position = 0; wait_past(pipeline, &pipeline->worked, position);) {
        struct items items = slice(pipeline, position, pipeline->worked.items, WRITE_ITEMS);
        uint64_t bytes = 0;

        if (!pipeline->stages->write(pipeline->stages->context, items, pipeline->read.items))
            return false;
        for (size_t i = 0; i < items.count; i++) {
            bytes += name_bytes(items_at(items, i));
            item_reset(items_at(items, i));
        }
        pipeline->name_bytes_freed += bytes;
        advance(pipeline, &pipeline->written, position += items.count);
    }
    return true;
}

bool pipeline_run(const struct stages *stages)
{
    size_t stride = (sizeof(struct item) + stages->signature_room + 7) / 8 * 8;
    struct pipeline pipeline = {
        .read.moved = PTHREAD_COND_INITIALIZER,
        .worked.moved = PTHREAD_COND_INITIALIZER,
        .written.moved = PTHREAD_COND_INITIALIZER,
        .stages = stages,
        .ring = { calloc(RING_ITEMS, stride), stride, RING_ITEMS },
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    pthread_t reader, worker;
    bool working = pipeline.ring.first != NULL && pthread_create(&worker, NULL, run_worker, &pipeline) == 0;
    bool reading = working && pthread_create(&reader, NULL, run_reader, &pipeline) == 0;
    bool ok = reading && run_writer(&pipeline);

    if (!reading)
        output_error("out of memory or threads");
    end(&pipeline, &pipeline.written);
    if (reading && !ok)
        pthread_cancel(reader);
    if (reading)
        pthread_join(reader, NULL);
    end(&pipeline, &pipeline.read);
    if (working)
        pthread_join(worker, NULL);
    for (uint64_t position = pipeline.written.items; position < pipeline.read.items; position++)
        item_reset(items_at(pipeline.ring, position % RING_ITEMS));
    free(pipeline.ring.first);
    return ok;
}
