#include "common/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void *memory_resize_array(void *array, size_t count, size_t size)
{
    size_t total;

    return __builtin_mul_overflow(count, size, &total) ? NULL : realloc(array, total);
}

/* The address that malloc gave stands just before the aligned one. */
void *memory_alloc_aligned(size_t alignment, size_t size)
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

void memory_free_aligned(void *memory)
{
    void *block;

    if (memory == NULL)
        return;
    memcpy((void *)&block, (char *)memory - sizeof block, sizeof block);
    free(block);
}
