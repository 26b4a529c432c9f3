#include "remote/wire/arena.h"

#include "common/secret.h"

#include <stdalign.h>
#include <stdint.h>

/* With both headers, the first chunk just fills a block of secret memory. */
enum { ALIGNMENT = 16, FIRST_ROOM = 2048 - 64, LARGEST_STEP = 1 << 20 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t room, used;
    alignas(ALIGNMENT) uint8_t bytes[];
};

static bool grow(struct arena *arena, size_t needed)
{
    size_t room = arena->newest ? 4 * arena->newest->room : FIRST_ROOM;
    room = room < LARGEST_STEP ? room : LARGEST_STEP;
    room = room > needed ? room : needed;
    struct arena_chunk *chunk = secret_alloc(sizeof *chunk + room);
    if (!chunk)
        return false;
    chunk->older = arena->newest;
    chunk->room = room;
    arena->newest = chunk;
    return true;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    size_t padded = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    bool fits = arena->newest && padded <= arena->newest->room - arena->newest->used;
    if (size > INT32_MAX || !(fits || grow(arena, padded))) {
        arena->exhausted = true;
        return NULL;
    }
    void *memory = arena->newest->bytes + arena->newest->used;
    arena->newest->used += padded;
    return memory;
}

static void release_down_to(struct arena *arena, size_t kept_room)
{
    while (arena->newest && (arena->newest->older || arena->newest->room > kept_room)) {
        struct arena_chunk *chunk = arena->newest;
        arena->newest = chunk->older;
        secret_free(chunk);
    }
    arena->exhausted = false;
}

void arena_reset(struct arena *arena)
{
    release_down_to(arena, FIRST_ROOM);
    if (arena->newest) {
        secret_wipe(arena->newest->bytes, arena->newest->used);
        arena->newest->used = 0;
    }
}

void arena_clear(struct arena *arena)
{
    release_down_to(arena, 0);
}
