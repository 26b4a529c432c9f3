#include "common/handles.h"

#include "common/log.h"
#include "common/memory.h"

#include <limits.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

enum {
    PIN_BITS = 23,        /* Linux allows 2^22 threads, and none holds more than two pins on an item */
    FIRST_CHUNK_BITS = 4, /* each chunk is twice the one before, so an idle table is small */
    CHUNKS = HANDLES_INDEX_BITS - FIRST_CHUNK_BITS,
    CACHE_LINE = 64,
};

/* An entry's state is its generation, above LIVE, above the number of pins. */
#define LIVE (UINT64_C(1) << PIN_BITS)
#define PINS (LIVE - 1)
#define GENERATION_SHIFT (PIN_BITS + 1)
#define LAST_GENERATION ((UINT64_MAX >> GENERATION_SHIFT) & (ULONG_MAX >> HANDLES_INDEX_BITS))

/* A line each, so that threads with neighbouring sessions do not slow one another. */
struct entry {
    alignas(CACHE_LINE) _Atomic uint64_t state;
    void *item;
    _Atomic uint32_t next_free; /* an index plus 1, or 0 */
};

struct handles {
    _Atomic uint64_t free_list; /* a count of changes, against the ABA problem, above an index plus 1 */
    _Atomic size_t used;        /* entries ever handed out; their chunks exist */
    alignas(CACHE_LINE) size_t capacity;
    void (*destroy)(void *item);
    _Atomic(struct entry *) chunks[CHUNKS]; /* never moved or freed while the table lives */
};

static size_t index_of(CK_ULONG handle)
{
    return (handle & ((1UL << HANDLES_INDEX_BITS) - 1)) - 1;
}

static CK_ULONG handle_of(size_t index, uint64_t state)
{
    return (CK_ULONG)(state >> GENERATION_SHIFT) << HANDLES_INDEX_BITS | (index + 1);
}

static size_t chunk_of(size_t index)
{
    return (size_t)(31 - __builtin_clz((uint32_t)(index >> FIRST_CHUNK_BITS) + 1));
}

static size_t start_of(size_t chunk)
{
    return (((size_t)1 << chunk) - 1) << FIRST_CHUNK_BITS;
}

static struct entry *entry_at(const struct handles *table, size_t index)
{
    if (index >= table->capacity)
        return NULL;
    size_t chunk = chunk_of(index);
    struct entry *entries = atomic_load(&table->chunks[chunk]);
    return entries ? &entries[index - start_of(chunk)] : NULL;
}

struct handles *handles_new(size_t capacity, void (*destroy)(void *item))
{
    struct handles *table = memory_alloc_aligned(alignof(struct handles), sizeof *table);
    if (table)
        *table = (struct handles){ .capacity = capacity, .destroy = destroy };
    return table;
}

void handles_free(struct handles *table)
{
    if (!table)
        return;
    for (size_t index = 0; index < table->used; index++)
        handles_remove(table, handle_of(index, entry_at(table, index)->state));
    for (size_t chunk = 0; chunk < CHUNKS; chunk++)
        memory_free_aligned(table->chunks[chunk]);
    memory_free_aligned(table);
}

static uint64_t next_list_head(uint64_t head, uint32_t first)
{
    return ((head >> 32) + 1) << 32 | first;
}

static bool take_freed_entry(struct handles *table, size_t *index)
{
    uint64_t head = table->free_list;
    while ((uint32_t)head) {
        *index = (uint32_t)head - 1;
        uint64_t rest = next_list_head(head, entry_at(table, *index)->next_free);
        if (atomic_compare_exchange_weak(&table->free_list, &head, rest))
            return true;
    }
    return false;
}

static bool make_chunk(struct handles *table, size_t index)
{
    size_t chunk = chunk_of(index), end = start_of(chunk + 1);
    size_t count = (end < table->capacity ? end : table->capacity) - start_of(chunk);
    struct entry *absent = NULL;
    struct entry *entries = memory_alloc_aligned(alignof(struct entry), count * sizeof *entries);
    if (!entries)
        return false;
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct entry){ 0 };
    if (!atomic_compare_exchange_strong(&table->chunks[chunk], &absent, entries))
        memory_free_aligned(entries);
    return true;
}

static CK_RV take_new_entry(struct handles *table, CK_RV when_full, size_t *index)
{
    *index = table->used;
    do {
        if (*index == table->capacity)
            return fail(when_full, "all %zu handles are in use", table->capacity);
        if (!entry_at(table, *index) && !make_chunk(table, *index))
            return fail(CKR_HOST_MEMORY, "no memory for more handles");
    } while (!atomic_compare_exchange_weak(&table->used, index, *index + 1));
    return CKR_OK;
}

CK_RV handles_reserve(struct handles *table, void *item, CK_RV when_full, CK_ULONG *handle)
{
    size_t index = 0;
    if (!take_freed_entry(table, &index)) {
        CK_RV rv = take_new_entry(table, when_full, &index);
        if (rv != CKR_OK)
            return rv;
    }
    struct entry *entry = entry_at(table, index);
    entry->item = item;
    *handle = handle_of(index, entry->state);
    return CKR_OK;
}

void handles_publish(struct handles *table, CK_ULONG handle)
{
    entry_at(table, index_of(handle))->state += LIVE + 1;
}

CK_RV handles_add(struct handles *table, void *item, CK_RV when_full, CK_ULONG *handle)
{
    CK_RV rv = handles_reserve(table, item, when_full, handle);
    if (rv == CKR_OK)
        handles_publish(table, *handle);
    return rv;
}

/* Destroys the item of an entry that is neither live nor pinned. An entry out of generations is retired. */
static void recycle(struct handles *table, size_t index, uint64_t state)
{
    struct entry *entry = entry_at(table, index);
    table->destroy(entry->item);
    if (state >> GENERATION_SHIFT == LAST_GENERATION)
        return;
    entry->state = state + (UINT64_C(1) << GENERATION_SHIFT);
    uint64_t head = table->free_list;
    do
        entry->next_free = (uint32_t)head;
    while (
        !atomic_compare_exchange_weak(&table->free_list, &head, next_list_head(head, (uint32_t)index + 1)));
}

void handles_cancel(struct handles *table, CK_ULONG handle)
{
    size_t index = index_of(handle);
    recycle(table, index, entry_at(table, index)->state);
}

/* Adds change to the state of the handle's entry if that is live, and returns the entry and its new state. */
static struct entry *change_live_entry(struct handles *table, CK_ULONG handle, uint64_t change,
                                       uint64_t *state)
{
    size_t index = index_of(handle);
    struct entry *entry = entry_at(table, index);
    if (!entry)
        return NULL;
    uint64_t seen = entry->state;
    do {
        if (!(seen & LIVE) || handle_of(index, seen) != handle)
            return NULL;
        *state = seen + change;
    } while (!atomic_compare_exchange_weak(&entry->state, &seen, *state));
    return entry;
}

void *handles_pin(struct handles *table, CK_ULONG handle)
{
    uint64_t state = 0;
    struct entry *entry = change_live_entry(table, handle, 1, &state);
    return entry ? entry->item : NULL;
}

void *handles_pin_next(struct handles *table, size_t *cursor)
{
    while (*cursor < table->used) {
        size_t index = (*cursor)++;
        void *item = handles_pin(table, handle_of(index, entry_at(table, index)->state));
        if (item)
            return item;
    }
    return NULL;
}

void handles_unpin(struct handles *table, CK_ULONG handle)
{
    size_t index = index_of(handle);
    uint64_t state = atomic_fetch_sub(&entry_at(table, index)->state, 1) - 1;
    if (!(state & (LIVE | PINS)))
        recycle(table, index, state);
}

bool handles_remove(struct handles *table, CK_ULONG handle)
{
    uint64_t state = 0;
    if (!change_live_entry(table, handle, -LIVE, &state))
        return false;
    if (!(state & PINS))
        recycle(table, index_of(handle), state);
    return true;
}
