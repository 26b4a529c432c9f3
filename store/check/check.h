/* Reads all of a store, says what is damaged, and repairs what it can (docs/reference/check.md). */
#ifndef STORE_CHECK_CHECK_H
#define STORE_CHECK_CHECK_H

#include "store/object.h"

enum { STORE_SAVED_PATH_SIZE = 1024 };

/* Start with the first three set, and the rest zero. Damage is a finding, not a failure of the call. */
struct store_check {
    bool repair;
    char *report; /* gets a line for each fault that fits, escaped for a terminal, and a terminator */
    size_t room;

    size_t used;
    uint64_t faults;
    uint64_t objects;
    uint64_t unopened; /* objects whose seal could not be checked without the key */

    char saved[STORE_SAVED_PATH_SIZE]; /* where a repair has kept the rows that it changed; empty if none */
    struct sqlite3 *copy;              /* that file, while it is written */
    int descriptor;
};

/* SQLite's own structures, the counters and the tokens' records. */
MUST_CHECK CK_RV store_check_file(struct store *store, struct store_check *check);

/* One token's PINs, objects and ledger. A repair needs the key. */
MUST_CHECK CK_RV store_check_token(const struct store_access *access, struct store_check *check);

#endif
