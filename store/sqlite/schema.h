/* The database's tables, and the making of an empty store (docs/internals/store.md). */
#ifndef STORE_SQLITE_SCHEMA_H
#define STORE_SQLITE_SCHEMA_H

#include "common/cryptoki.h"

#include <stdint.h>

/* SQLite's file layer with its locking left out: see store/sqlite/file.h. */
#define SCHEMA_VFS "unix-none"

#define SCHEMA_APPLICATION_ID 0x6748534d /* "gHSM" */
#define SCHEMA_FORMAT 2

/*
 * Makes the missing directories and an empty store at path, unless another process is faster.
 * The file appears whole, so one that is empty or has no tables is damaged, never new.
 */
MUST_CHECK CK_RV schema_create(const char *path);

/* The statement that marks a file as having this format. */
extern const char schema_set_format[];

/* The tables and their indexes, up to one with no name. */
extern const struct schema_part {
    const char *name;
    const char *create;
    uint32_t format; /* the first that has it */
} schema_parts[];

#endif
