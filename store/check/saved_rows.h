/* Inside the store: the copy that a repair keeps of every row that it removes or overwrites. */
#ifndef STORE_CHECK_SAVED_ROWS_H
#define STORE_CHECK_SAVED_ROWS_H

#include "store/check/check.h"

enum saved_table {
    SAVED_COUNTERS,
    SAVED_TOKENS,
    SAVED_KEYRINGS,
    SAVED_LEDGERS,
    SAVED_CATALOG,
    SAVED_OBJECTS
};

/* Copies a row as it is stored, if it exists. The first one makes the file, and sets check->saved. */
MUST_CHECK CK_RV saved_rows_add(struct store *store, struct store_check *check, enum saved_table table,
                                uint64_t id);

/* Comes before the repair's commit. Makes the copy durable if rv is CKR_OK, and otherwise deletes it. */
MUST_CHECK CK_RV saved_rows_finish(struct store_check *check, CK_RV rv);

#endif
