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

#include <stddef.h>

/* As reallocarray, for a count and a size above zero. */
void *memory_resize_array(void *array, size_t count, size_t size);

/* As aligned_alloc, but only memory_free_aligned releases it. That ignores NULL. */
void *memory_alloc_aligned(size_t alignment, size_t size);
void memory_free_aligned(void *memory);

#endif
