/* Memory for secrets: wiped when freed, and kept out of swap and core dumps as far as the system allows. */
#ifndef COMMON_SECRET_H
#define COMMON_SECRET_H

#include <stddef.h>

/* Returns zeroed memory aligned to 16 bytes, or NULL. */
void *secret_alloc(size_t size);

/* Wipes and releases what secret_alloc returned. NULL is ignored. */
void secret_free(void *memory);

/* Zeroes any memory in a way that the compiler cannot drop. */
void secret_wipe(void *memory, size_t size);

#endif
