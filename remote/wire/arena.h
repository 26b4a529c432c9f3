/* Secret memory for the arguments of one request, all released together. Start from { 0 }. */
#ifndef REMOTE_WIRE_ARENA_H
#define REMOTE_WIRE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

struct arena {
    struct arena_chunk *newest;
    bool exhausted; /* an allocation has failed */
};

/* Zeroed and aligned for any type, or NULL. */
void *arena_alloc(struct arena *arena, size_t size);

/* Wipes everything, and keeps a little memory for the next request. */
void arena_reset(struct arena *arena);

/* Wipes and releases everything. */
void arena_clear(struct arena *arena);

#endif
