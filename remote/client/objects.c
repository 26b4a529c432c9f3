#include "remote/client/objects.h"

#include "common/handles.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct record {
    CK_OBJECT_HANDLE ours;
    CK_SLOT_ID slot;
    _Atomic uint64_t theirs; /* changes only while the generation is 0 */
    _Atomic uint32_t generation;
    uint64_t logouts;
    struct wire_object name;
    struct buffer copying; /* see objects_note_copy */
};

struct objects {
    struct handles *records;
    pthread_mutex_t lock; /* guards the rest, and every change to a record */
    uint32_t generation;
    void *by_place;     /* a tsearch tree of the records that are bound in this generation */
    void *by_unique_id; /* and one of the token objects */
};

static int compare_places(const void *first, const void *second)
{
    const struct record *a = first, *b = second;
    return (int)WIRE_PLACE(a->name.handle) - (int)WIRE_PLACE(b->name.handle);
}

static int compare_unique_ids(const void *first, const void *second)
{
    const struct record *a = first, *b = second;
    return a->slot != b->slot ? (int)a->slot - (int)b->slot
                              : memcmp(a->name.unique_id, b->name.unique_id, WIRE_UNIQUE_ID_SIZE);
}

static struct record *find(void *const *tree, const struct record *like,
                           int (*compare)(const void *, const void *))
{
    struct record **node = (struct record **)tfind(like, tree, compare);
    return node ? *node : NULL;
}

static void keep(void *record)
{
    (void)record;
}

static void record_destroy(void *item)
{
    struct record *record = item;
    buffer_clear(&record->copying);
    free(record);
}

struct objects *objects_new(void)
{
    struct objects *objects = malloc(sizeof *objects);
    if (objects)
        *objects = (struct objects){ .records = handles_new(HANDLES_MAX_CAPACITY, record_destroy),
                                     .lock = PTHREAD_MUTEX_INITIALIZER };
    if (objects && !objects->records) {
        free(objects);
        return NULL;
    }
    return objects;
}

void objects_free(struct objects *objects)
{
    if (!objects)
        return;
    tdestroy(objects->by_place, keep);
    tdestroy(objects->by_unique_id, keep);
    handles_free(objects->records);
    pthread_mutex_destroy(&objects->lock);
    free(objects);
}

static void remove_inlock(struct objects *objects, struct record *record)
{
    if (find(&objects->by_place, record, compare_places) == record)
        tdelete(record, &objects->by_place, compare_places);
    if (find(&objects->by_unique_id, record, compare_unique_ids) == record)
        tdelete(record, &objects->by_unique_id, compare_unique_ids);
    handles_remove(objects->records, record->ours);
}

static bool can_outlast_daemon(const struct record *record)
{
    return record->name.id || record->copying.size > 0;
}

static bool has_lapsed(const struct record *record, uint64_t logouts)
{
    return record->name.is_private && record->logouts < logouts;
}

/* Without the lock. A later link's handle could name another key to the daemon of this one. */
static bool read_binding(const struct record *record, uint32_t generation, uint64_t *theirs)
{
    if (record->generation != generation)
        return false;
    *theirs = record->theirs;
    return record->generation == generation;
}

enum objects_state objects_get(struct objects *objects, const struct objects_scope *scope,
                               CK_OBJECT_HANDLE handle, struct wire_object *object)
{
    struct record *record = handles_pin(objects->records, handle);
    if (!record)
        return OBJECTS_UNKNOWN;
    enum objects_state state = OBJECTS_UNKNOWN;
    if (read_binding(record, scope->generation, &object->handle)) {
        state = OBJECTS_BOUND;
    } else if (record->slot == scope->slot) {
        pthread_mutex_lock(&objects->lock);
        *object = record->name;
        if (record->generation == scope->generation) /* another thread has just bound it */
            state = OBJECTS_BOUND;
        else if (can_outlast_daemon(record) && !has_lapsed(record, scope->logouts))
            state = object->id ? OBJECTS_TO_FIND : OBJECTS_TO_COPY;
        pthread_mutex_unlock(&objects->lock);
    }
    handles_unpin(objects->records, handle);
    return state;
}

static bool bind_inlock(struct objects *objects, struct record *record, const struct record *seen)
{
    record->name = seen->name;
    record->logouts = seen->logouts;
    record->generation = 0;
    record->theirs = seen->name.handle;
    record->generation = seen->generation;
    return seen->generation != objects->generation || tsearch(record, &objects->by_place, compare_places);
}

/* An object that has ended by the time its reply is read still gets a handle, which is invalid. */
static CK_OBJECT_HANDLE make_inlock(struct objects *objects, const struct record *seen, bool ended)
{
    struct record *record = calloc(1, sizeof *record);
    if (!record || handles_add(objects->records, record, CKR_HOST_MEMORY, &record->ours) != CKR_OK) {
        free(record);
        return CK_INVALID_HANDLE;
    }
    CK_OBJECT_HANDLE handle = record->ours;
    record->slot = seen->slot;
    bool kept = !ended && bind_inlock(objects, record, seen) &&
                (!seen->name.id || tsearch(record, &objects->by_unique_id, compare_unique_ids));
    if (!kept)
        remove_inlock(objects, record);
    handles_unpin(objects->records, handle);
    return kept || ended ? handle : CK_INVALID_HANDLE;
}

/* Threads read their replies in any order, so what is seen may be older than what is known. */
static CK_OBJECT_HANDLE add_inlock(struct objects *objects, const struct record *seen)
{
    bool current = seen->generation == objects->generation;
    struct record *known = current ? find(&objects->by_place, seen, compare_places) : NULL;
    if (known && known->name.handle == seen->name.handle) {
        if (known->logouts < seen->logouts)
            known->logouts = seen->logouts;
        return known->ours;
    }
    if (known && known->name.handle > seen->name.handle)
        return make_inlock(objects, seen, true);
    if (known)
        remove_inlock(objects, known);
    if (!seen->name.id)
        return make_inlock(objects, seen, !current);

    known = find(&objects->by_unique_id, seen, compare_unique_ids);
    if (known && has_lapsed(seen, known->logouts))
        return make_inlock(objects, seen, true);
    if (known && !current)
        return known->ours;
    if (known && known->generation != objects->generation && !has_lapsed(known, seen->logouts)) {
        if (bind_inlock(objects, known, seen))
            return known->ours;
        known->generation = 0;
        return CK_INVALID_HANDLE;
    }
    if (known) /* the daemon has ended its handle, as a logout or a restore does */
        remove_inlock(objects, known);
    return make_inlock(objects, seen, false);
}

CK_OBJECT_HANDLE objects_add(struct objects *objects, const struct objects_scope *scope,
                             const struct wire_object *object)
{
    const struct record seen = {
        .slot = scope->slot, .generation = scope->generation, .logouts = scope->logouts, .name = *object
    };
    pthread_mutex_lock(&objects->lock);
    CK_OBJECT_HANDLE handle = add_inlock(objects, &seen);
    pthread_mutex_unlock(&objects->lock);
    return handle;
}

/* Records are removed only under the lock, so this one stays until it is released. NULL if there is none. */
static struct record *get_inlock(struct objects *objects, CK_OBJECT_HANDLE handle)
{
    struct record *record = handles_pin(objects->records, handle);
    if (record)
        handles_unpin(objects->records, handle);
    return record;
}

void objects_note_copy(struct objects *objects, CK_OBJECT_HANDLE original, CK_OBJECT_HANDLE copy,
                       struct buffer *request)
{
    pthread_mutex_lock(&objects->lock);
    struct record *from = get_inlock(objects, original), *made = get_inlock(objects, copy);
    if (from && from->name.id && made && made->name.is_session_key && !request->failed) {
        buffer_clear(&made->copying);
        made->copying = *request;
        *request = (struct buffer){ 0 };
    }
    pthread_mutex_unlock(&objects->lock);
    buffer_clear(request);
}

void objects_drop_copy(struct objects *objects, CK_OBJECT_HANDLE handle)
{
    pthread_mutex_lock(&objects->lock);
    struct record *record = get_inlock(objects, handle);
    if (record)
        buffer_clear(&record->copying);
    pthread_mutex_unlock(&objects->lock);
}

void objects_get_copy(struct objects *objects, CK_OBJECT_HANDLE handle, struct buffer *request)
{
    pthread_mutex_lock(&objects->lock);
    const struct record *record = get_inlock(objects, handle);
    if (record)
        buffer_put(request, record->copying.data, record->copying.size);
    pthread_mutex_unlock(&objects->lock);
}

bool objects_bind_copy(struct objects *objects, const struct objects_scope *scope, CK_OBJECT_HANDLE handle,
                       const struct wire_object *object)
{
    const struct record seen = { .generation = scope->generation,
                                 .logouts = scope->logouts,
                                 .name = *object };
    bool bound = true;
    pthread_mutex_lock(&objects->lock);
    bool current = seen.generation == objects->generation;
    struct record *before = current ? find(&objects->by_place, &seen, compare_places) : NULL;
    if (before && before->name.handle <= object->handle)
        remove_inlock(objects, before);
    struct record *record = current ? get_inlock(objects, handle) : NULL;
    if (record)
        bound = bind_inlock(objects, record, &seen);
    pthread_mutex_unlock(&objects->lock);
    return bound;
}

void objects_remove(struct objects *objects, CK_OBJECT_HANDLE handle)
{
    pthread_mutex_lock(&objects->lock);
    struct record *record = get_inlock(objects, handle);
    if (record)
        remove_inlock(objects, record);
    pthread_mutex_unlock(&objects->lock);
}

void objects_remove_slot(struct objects *objects, CK_SLOT_ID slot)
{
    struct record *record = NULL;
    pthread_mutex_lock(&objects->lock);
    for (size_t cursor = 0; (record = handles_pin_next(objects->records, &cursor));) {
        if (record->slot == slot)
            remove_inlock(objects, record);
        handles_unpin(objects->records, record->ours);
    }
    pthread_mutex_unlock(&objects->lock);
}

void objects_unbind(struct objects *objects, uint32_t generation)
{
    struct record *record = NULL;
    pthread_mutex_lock(&objects->lock);
    objects->generation = generation;
    tdestroy(objects->by_place, keep);
    objects->by_place = NULL;
    for (size_t cursor = 0; (record = handles_pin_next(objects->records, &cursor));) {
        if (!can_outlast_daemon(record))
            remove_inlock(objects, record);
        handles_unpin(objects->records, record->ours);
    }
    pthread_mutex_unlock(&objects->lock);
}
