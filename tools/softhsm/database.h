/* A SoftHSM token in the form of an SQLite database. It is read without a lock, and nothing is written. */
#ifndef TOOLS_SOFTHSM_DATABASE_H
#define TOOLS_SOFTHSM_DATABASE_H

#include "tools/softhsm/record.h"

struct database;

/* Checks its structure, and counts its objects. The first describes the token. NULL after saying why. */
struct database *database_open(const char *path, size_t *count);

/* Fills an empty record, and returns the object's id in the database. */
long long database_read(struct database *database, size_t index, struct record *record);

/* NULL is ignored. */
void database_close(struct database *database);

#endif
