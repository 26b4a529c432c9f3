/*
 * The ids of the sealed objects that were deleted last, so that other processes can wipe their copies without
 * querying each one. It is only a hint: store_object_revision says whether an object is gone.
 */
#ifndef STORE_REMOVALS_H
#define STORE_REMOVALS_H

#include "store/store.h"

#include <stddef.h>

enum { REMOVALS_KEPT = 1 << 16, REMOVALS_AT_ONCE = 64 };

/* As a position: list nothing, and move to the end. */
#define REMOVALS_FROM_NOW UINT64_MAX

/* Lists removals after *position, of any token, and moves it. A full list means that there may be more. */
MUST_CHECK CK_RV store_removals(struct store *store, uint64_t *position, uint64_t ids[REMOVALS_AT_ONCE],
                                size_t *count);

/* Inside a transaction, before the rows are deleted. */
MUST_CHECK CK_RV removals_note(struct store *store, uint64_t id);
MUST_CHECK CK_RV removals_note_all(struct store *store, uint32_t slot);

#endif
