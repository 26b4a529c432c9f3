/*
 * A table from handles to items, for many threads at once and with no lock.
 *
 * A handle names an entry and its generation, so a stale one never reaches a later item. An item is used
 * only while pinned, and is destroyed by whoever drops the last pin after its removal.
 */
#ifndef COMMON_HANDLES_H
#define COMMON_HANDLES_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HANDLES_MAX_CAPACITY = 1 << 20,
    HANDLES_INDEX_BITS = 21, /* a handle is its generation above its entry's index plus 1, and so never 0 */
};

struct handles;

/* Memory grows with the entries in use, up to the capacity. */
struct handles *handles_new(size_t capacity, void (*destroy)(void *item));

/* Destroys the items that are left. No other thread may be using the table. NULL is ignored. */
void handles_free(struct handles *table);

/* Adds the item, pinned, and sets *handle before other threads can reach it. Fails with when_full or
 * CKR_HOST_MEMORY. */
MUST_CHECK CK_RV handles_add(struct handles *table, void *item, CK_RV when_full, CK_ULONG *handle);

/* handles_add in two steps, of which only the first can fail. Cancelling instead destroys the item. */
MUST_CHECK CK_RV handles_reserve(struct handles *table, void *item, CK_RV when_full, CK_ULONG *handle);
void handles_publish(struct handles *table, CK_ULONG handle);
void handles_cancel(struct handles *table, CK_ULONG handle);

/* Returns the item, pinned, or NULL if the handle is unknown or was removed. */
void *handles_pin(struct handles *table, CK_ULONG handle);

/* Pins the first item at or after *cursor, which starts at 0, and moves past it. NULL at the end. */
void *handles_pin_next(struct handles *table, size_t *cursor);

void handles_unpin(struct handles *table, CK_ULONG handle);

/* Makes the handle invalid. Of several threads that try, exactly one gets true. */
bool handles_remove(struct handles *table, CK_ULONG handle);

#endif
