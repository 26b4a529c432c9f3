/*
 * The module takes ordinary memory only from malloc, calloc and realloc, called by its own code.
 *
 * A host that replaces the allocator need not replace more than those and free. If it also loads the module
 * with RTLD_DEEPBIND, our calls reach the C library's allocator while the library's own calls reach the
 * host's. So our free cannot take what strdup, asprintf, getline, scandir or reallocarray return.
 * tests/module/library.sh checks that none of them is used.
 */
#ifndef COMMON_MEMORY_H
#define COMMON_MEMORY_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* As reallocarray, for a count and a size above zero. */
static inline void *memory_resize_array(void *array, size_t count, size_t size)
{
    size_t total;

    return __builtin_mul_overflow(count, size, &total) ? NULL : realloc(array, total);
}

/* As aligned_alloc, for memory_free_aligned to release. malloc's address stands before the aligned one. */
static inline void *memory_alloc_aligned(size_t alignment, size_t size)
{
    size_t total;
    char *block = __builtin_add_overflow(size, sizeof block + alignment, &total) ? NULL : malloc(total);

    if (block == NULL)
        return NULL;
    char *memory = block + sizeof block;
    memory += -(uintptr_t)memory & (alignment - 1);
    memcpy(memory - sizeof block, (void *)&block, sizeof block);
    return memory;
}

static inline void memory_free_aligned(void *memory)
{
    void *block;

    if (memory == NULL)
        return;
    memcpy((void *)&block, (char *)memory - sizeof block, sizeof block);
    free(block);
}

#endif
