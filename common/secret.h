/* Memory for secrets: wiped when freed, and kept out of swap and core dumps as far as the system allows. */
#ifndef COMMON_SECRET_H
#define COMMON_SECRET_H

#include <stddef.h>

/* Returns zeroed memory aligned to 16 bytes, or NULL. */
void *secret_alloc(size_t size);

/* Wipes and releases what secret_alloc returned. NULL is ignored. */
void secret_free(void *memory);

/* Gives unused small blocks back to the system. It takes time in proportion to their number. */
void secret_trim(void);

/* Releases the large blocks that were kept for reuse, and keeps up to so many bytes of them from now on. */
void secret_keep_large(size_t bytes);

/* Zeroes any memory in a way that the compiler cannot drop. */
void secret_wipe(void *memory, size_t size);

/* More stack than a hash or cipher of OpenSSL's takes, and more than its arithmetic or Argon2 does. */
enum secret_stack { SECRET_STACK_SHALLOW = 3 * 1024, SECRET_STACK_DEEP = 16 * 1024 };

/* Zeroes the stack below the caller, where libraries leave copies of what they worked on. */
void secret_wipe_stack(enum secret_stack depth);

/* From now on a forked child gets zeroes for new secret memory, so it may use none that it inherits. */
void secret_withhold_from_children(void);

#endif
