/*
 * A new token that is stored together with its objects, in one transaction. The objects are collected first,
 * with no lock held, and wait in memory under a key of the import's own.
 */
#ifndef STORE_IMPORT_H
#define STORE_IMPORT_H

#include "store/attrs.h"
#include "store/token.h"

struct store_import;

/* Its objects have the indexes below count, and are absent at first. Free it on failure too. */
MUST_CHECK CK_RV store_import_new(size_t count, struct store_import **import);

/* NULL is ignored. */
void store_import_free(struct store_import *import);

/* Adds or replaces an object. */
MUST_CHECK CK_RV store_import_set(struct store_import *import, size_t index, const struct attrs *attrs);

/* Fills an empty list, which the caller clears on failure too. The object must be present. */
MUST_CHECK CK_RV store_import_get(const struct store_import *import, size_t index, struct attrs *attrs);

void store_import_remove(struct store_import *import, size_t index);

struct store_new_token {
    uint32_t slot; /* the blank one */
    const unsigned char *label, *serial;
    const void *pins[STORE_ROLES];
    size_t pin_sizes[STORE_ROLES];
};

/* Refuses as store_token_init does. Runs Argon2id for each PIN. */
MUST_CHECK CK_RV store_import_commit(struct store *store, const struct store_import *import,
                                     const struct store_new_token *wanted);

#endif
