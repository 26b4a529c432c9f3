/* One SQLite connection and its prepared statements. The caller holds the file's lock for all but opening. */
#ifndef STORE_SQLITE_SQL_H
#define STORE_SQLITE_SQL_H

#include "common/buffer.h"
#include "common/cryptoki.h"

#include <sqlite3.h>

enum { SQL_MAX_STATEMENTS = 128 };

struct sql {
    const char *path;
    sqlite3 *db; /* NULL when closed: every query then finds no row, as in a store that does not exist */
    bool configured;
    int failed; /* an error that SQLite has reported, after which the connection is not worth keeping */
    size_t prepared;
    struct {
        const char *text;
        sqlite3_stmt *statement;
    } statements[SQL_MAX_STATEMENTS];
};

struct sql_value {
    int type; /* SQLITE_INTEGER, SQLITE_BLOB or SQLITE_NULL */
    int64_t number;
    const void *bytes;
    size_t size;
};

struct sql_values {
    const struct sql_value *items;
    size_t count;
};

#define SQL_INT(value) ((struct sql_value){ .type = SQLITE_INTEGER, .number = (int64_t)(value) })
#define SQL_BLOB(data, length) ((struct sql_value){ .type = SQLITE_BLOB, .bytes = (data), .size = (length) })
#define SQL_NULL ((struct sql_value){ .type = SQLITE_NULL })
#define SQL_VALUES(...)                                                                                      \
    ((struct sql_values){ (const struct sql_value[]){ __VA_ARGS__ },                                         \
                          sizeof((const struct sql_value[]){ __VA_ARGS__ }) / sizeof(struct sql_value) })
#define SQL_NO_VALUES ((struct sql_values){ NULL, 0 })

MUST_CHECK CK_RV sql_open(struct sql *sql, const char *path, bool writable);
void sql_close(struct sql *sql);

/* Whether a journal lies beside the database. Under the lock, that means that its writer died. */
bool sql_has_journal(const struct sql *sql);

/* Plays back a journal, if there is one, and makes the connection ready. */
MUST_CHECK CK_RV sql_recover(struct sql *sql);

MUST_CHECK CK_RV sql_begin(struct sql *sql);

/* Commits if rv is CKR_OK, and otherwise rolls back. Returns rv or the commit's error. */
MUST_CHECK CK_RV sql_finish(struct sql *sql, CK_RV rv);

/*
 * text must be a literal: its address finds the prepared statement. *row is NULL if there is no row, and
 * lasts until the next change, the next use of that text or the end of the transaction.
 */
MUST_CHECK CK_RV sql_query(struct sql *sql, const char *text, struct sql_values values, sqlite3_stmt **row);
MUST_CHECK CK_RV sql_next(struct sql *sql, sqlite3_stmt **row);
MUST_CHECK CK_RV sql_change(struct sql *sql, const char *text, struct sql_values values);

/* A column's bytes, in place. */
MUST_CHECK CK_RV sql_blob(struct sql *sql, sqlite3_stmt *row, int column, struct reader *blob);

#endif
