/*
 * The copy is a database with the store's tables, beside the store. What was sealed stays so, and the PINs'
 * records are never copied, so it opens nothing by itself.
 */
#include "store/check/saved_rows.h"

#include "common/log.h"
#include "store/sqlite/schema.h"
#include "store/sqlite/transaction.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define TABLE(name, values)                                                                                  \
    {                                                                                                        \
        "SELECT * FROM " name " WHERE id = ?", "REPLACE INTO " name " VALUES (" values ")"                   \
    }

static const struct {
    const char *select, *insert;
} tables[] = {
    [SAVED_COUNTERS] = TABLE("counters", "?, ?"),
    [SAVED_TOKENS] = TABLE("tokens", "?, ?"),
    [SAVED_KEYRINGS] = TABLE("keyrings", "?, ?"),
    [SAVED_LEDGERS] = TABLE("ledgers", "?, ?"),
    [SAVED_CATALOG] = TABLE("catalog", "?, ?, ?, ?, ?, ?, ?"),
    [SAVED_OBJECTS] = TABLE("objects", "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?"),
};

static CK_RV cannot_save(const struct store_check *check)
{
    return fail(schema_error(check->copy), "nothing was repaired, because the copy %s cannot be written: %s",
                check->saved, sqlite3_errmsg(check->copy));
}

static CK_RV create(const struct store *store, struct store_check *check)
{
    int size = snprintf(check->saved, sizeof check->saved, "%s.saved-%jd-XXXXXX", store->file.path,
                        (intmax_t)time(NULL));

    errno = ENAMETOOLONG;
    check->descriptor = size < (int)sizeof check->saved ? mkostemp(check->saved, O_CLOEXEC) : -1;
    if (check->descriptor < 0) {
        check->saved[0] = '\0';
        return file_fail(file_write_error(errno), "keep a copy of the rows to repair beside",
                         store->file.path, errno);
    }
    return schema_begin(check->saved, &check->copy) ? CKR_OK : cannot_save(check);
}

CK_RV saved_rows_add(struct store *store, struct store_check *check, enum saved_table table, uint64_t id)
{
    sqlite3_stmt *row, *insert;
    CK_RV rv = sql_query(&store->sql, tables[table].select, SQL_VALUES(SQL_INT(id)), &row);

    if (!row || (!check->saved[0] && (rv = create(store, check)) != CKR_OK))
        return rv;
    int status = sqlite3_prepare_v2(check->copy, tables[table].insert, -1, &insert, NULL);
    for (int i = 0; status == SQLITE_OK && i < sqlite3_column_count(row); i++)
        status = sqlite3_bind_value(insert, i + 1, sqlite3_column_value(row, i));
    if (status != SQLITE_OK || sqlite3_step(insert) != SQLITE_DONE)
        rv = cannot_save(check);
    sqlite3_finalize(insert);
    return rv;
}

CK_RV saved_rows_finish(struct store_check *check, CK_RV rv)
{
    if (!check->saved[0])
        return rv;
    if (rv == CKR_OK && sqlite3_exec(check->copy, "COMMIT", NULL, NULL, NULL) != SQLITE_OK)
        rv = cannot_save(check);
    sqlite3_close(check->copy);
    check->copy = NULL;
    if (rv == CKR_OK && fsync(check->descriptor) != 0)
        rv = file_fail(file_write_error(errno), "sync the copy", check->saved, errno);
    close(check->descriptor);
    if (rv == CKR_OK)
        rv = schema_sync_parent(check->saved);
    if (rv != CKR_OK) {
        (void)unlink(check->saved);
        check->saved[0] = '\0';
    }
    return rv;
}
