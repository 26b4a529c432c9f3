/*
 * A bound on the memory that is allocated on someone's behalf: secret memory, and what comes from
 * quota_alloc. A block is charged to the quota that its thread had in use, and any thread may free it at any
 * later time.
 */
#ifndef COMMON_QUOTA_H
#define COMMON_QUOTA_H

#include <stdbool.h>
#include <stddef.h>

struct quota;

/* NULL if memory runs out. */
struct quota *quota_new(size_t limit);

/* It lasts until its last block is freed. NULL is ignored. */
void quota_close(struct quota *quota);

/* For this thread's allocations from now on. With NULL, as at first, they are not counted. */
void quota_use(struct quota *quota);

/* Whether less than a quarter of it is left. */
bool quota_is_low(const struct quota *quota);

/* For allocators. *charged may become NULL, and is to be passed back with the same size. */
bool quota_charge(size_t size, struct quota **charged);
void quota_refund(struct quota *charged, size_t size);

/* As malloc and free. */
void *quota_alloc(size_t size);
void quota_free(void *memory);

#endif
