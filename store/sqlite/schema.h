/* The database's tables, and the making of an empty store (docs/internals/store.md). */
#ifndef STORE_SQLITE_SCHEMA_H
#define STORE_SQLITE_SCHEMA_H

#include "common/cryptoki.h"

#include <sqlite3.h>
#include <stdbool.h>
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

/* Begins a transaction in an empty file, with no journal, and makes the tables. The caller closes *db. */
MUST_CHECK bool schema_begin(const char *path, sqlite3 **db);

/* The code for the last failure in such a file. */
CK_RV schema_error(sqlite3 *db);

/* Makes the name of a new file or directory durable. */
MUST_CHECK CK_RV schema_sync_parent(const char *path);

/* The tables and their indexes, up to one with no name. */
extern const struct schema_part {
    const char *name;
    const char *create;
    uint32_t format; /* the first that has it */
} schema_parts[];

#endif
