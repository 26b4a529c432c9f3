#include "store/sqlite/sql.h"

#include "common/log.h"
#include "store/object.h"
#include "store/sqlite/file.h"
#include "store/sqlite/schema.h"

#include <errno.h>
#include <unistd.h>

/* Every setting is the connection's own, because the host may use SQLite too. */
static const char settings[] = "PRAGMA synchronous = EXTRA;"
                               "PRAGMA journal_mode = DELETE;"
                               "PRAGMA secure_delete = ON;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA cell_size_check = ON;"
                               "PRAGMA mmap_size = 0;";

/* Room for the largest object and the rest of its row. A damaged length can ask for no more. */
enum { MAX_ROW_SIZE = STORE_MAX_OBJECT_SIZE + 4096 };

static CK_RV code_for(int status, int error)
{
    if (status == SQLITE_IOERR_NOMEM)
        return CKR_HOST_MEMORY;
    if (status == SQLITE_READONLY_ROLLBACK) /* even a read fails until someone may write */
        return CKR_DEVICE_ERROR;

    switch (status & 0xff) {
    case SQLITE_NOMEM:
        return CKR_HOST_MEMORY;
    case SQLITE_FULL:
        return CKR_DEVICE_MEMORY;
    case SQLITE_READONLY:
        return CKR_TOKEN_WRITE_PROTECTED;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        return file_write_error(error);
    default:
        return CKR_DEVICE_ERROR;
    }
}

static CK_RV report(struct sql *sql)
{
    int status = sqlite3_extended_errcode(sql->db), error = sqlite3_system_errno(sql->db);
    CK_RV rv = code_for(status, error);

    sql->failed = status != SQLITE_OK ? status : SQLITE_ERROR;
    if (status == SQLITE_READONLY_ROLLBACK)
        return fail(rv, "the store %s has an interrupted write, and undoing it needs write access",
                    sql->path);
    errno = error;
    if (status == SQLITE_IOERR_DIR_FSYNC) /* the journal is gone, and with it the way back */
        return fail(rv, "the store %s may have been changed all the same, but its last sync failed",
                    sql->path);
    if (error && ((status & 0xff) == SQLITE_IOERR || (status & 0xff) == SQLITE_CANTOPEN))
        return fail(rv, "the store %s: %s: %m", sql->path, sqlite3_errmsg(sql->db));
    return fail(rv, "the store %s: %s", sql->path, sqlite3_errmsg(sql->db));
}

CK_RV sql_open(struct sql *sql, const char *path, bool writable)
{
    int flags = (writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY) | SQLITE_OPEN_NOMUTEX |
                SQLITE_OPEN_PRIVATECACHE;

    sql->path = path;
    if (sqlite3_open_v2(path, &sql->db, flags, SCHEMA_VFS) != SQLITE_OK) {
        CK_RV rv = report(sql);
        sql_close(sql);
        return rv == CKR_HOST_MEMORY ? rv : CKR_DEVICE_ERROR;
    }
    /* The file is not trusted to bring code of its own. */
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_limit(sql->db, SQLITE_LIMIT_LENGTH, MAX_ROW_SIZE);
    return CKR_OK;
}

void sql_close(struct sql *sql)
{
    for (size_t i = 0; i < sql->prepared; i++)
        sqlite3_finalize(sql->statements[i].statement);
    sqlite3_close(sql->db);
    *sql = (struct sql){ .path = sql->path };
}

bool sql_has_journal(const struct sql *sql)
{
    return access(sqlite3_filename_journal(sqlite3_db_filename(sql->db, "main")), F_OK) == 0;
}

CK_RV sql_recover(struct sql *sql)
{
    if (!sql->configured && sqlite3_exec(sql->db, settings, NULL, NULL, NULL) != SQLITE_OK)
        return report(sql);
    sql->configured = true;
    return sqlite3_exec(sql->db, "PRAGMA user_version", NULL, NULL, NULL) == SQLITE_OK ? CKR_OK : report(sql);
}

static CK_RV prepare(struct sql *sql, const char *text, sqlite3_stmt **statement)
{
    for (size_t i = 0; i < sql->prepared; i++) {
        if (sql->statements[i].text == text) {
            *statement = sql->statements[i].statement;
            sqlite3_reset(*statement);
            return CKR_OK;
        }
    }
    if (sql->prepared == SQL_MAX_STATEMENTS)
        return fail(CKR_GENERAL_ERROR, "the store %s: too many prepared statements", sql->path);
    if (sqlite3_prepare_v3(sql->db, text, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL) != SQLITE_OK)
        return report(sql);
    sql->statements[sql->prepared].text = text;
    sql->statements[sql->prepared++].statement = *statement;
    return CKR_OK;
}

static int bind(sqlite3_stmt *statement, int index, const struct sql_value *value)
{
    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, index, value->number);
    if (value->type == SQLITE_BLOB)
        return sqlite3_bind_blob64(statement, index, value->size ? value->bytes : "", value->size,
                                   SQLITE_STATIC);
    return sqlite3_bind_null(statement, index);
}

CK_RV sql_query(struct sql *sql, const char *text, struct sql_values values, sqlite3_stmt **row)
{
    sqlite3_stmt *statement = NULL;

    *row = NULL;
    if (!sql->db)
        return CKR_OK;
    CK_RV rv = prepare(sql, text, &statement);
    if (rv != CKR_OK)
        return rv;
    for (size_t i = 0; i < values.count; i++)
        if (bind(statement, (int)i + 1, &values.items[i]) != SQLITE_OK)
            return report(sql);
    *row = statement;
    return sql_next(sql, row);
}

CK_RV sql_next(struct sql *sql, sqlite3_stmt **row)
{
    int status = sqlite3_step(*row);

    if (status == SQLITE_ROW)
        return CKR_OK;
    *row = NULL;
    return status == SQLITE_DONE ? CKR_OK : report(sql);
}

static void reset_all(struct sql *sql)
{
    for (size_t i = 0; i < sql->prepared; i++)
        sqlite3_reset(sql->statements[i].statement);
}

CK_RV sql_change(struct sql *sql, const char *text, struct sql_values values)
{
    sqlite3_stmt *statement = NULL, *row;
    CK_RV rv;

    if (!sql->db)
        return fail(CKR_DEVICE_ERROR, "the store %s has disappeared", sql->path);
    reset_all(sql);
    if ((rv = prepare(sql, text, &statement)) != CKR_OK)
        return rv;
    rv = sql_query(sql, text, values, &row);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement); /* SQLITE_STATIC promises the bytes for as long as they are bound */
    return rv;
}

CK_RV sql_begin(struct sql *sql)
{
    return sql->db ? sql_change(sql, "BEGIN", SQL_NO_VALUES) : CKR_OK;
}

CK_RV sql_finish(struct sql *sql, CK_RV rv)
{
    if (!sql->db)
        return rv;
    if (rv == CKR_OK)
        rv = sql_change(sql, "COMMIT", SQL_NO_VALUES);
    reset_all(sql);
    /* SQLite has already rolled back after some errors. If it cannot now, closing or the journal will. */
    if (!sqlite3_get_autocommit(sql->db) && sql_change(sql, "ROLLBACK", SQL_NO_VALUES) != CKR_OK)
        sql_close(sql);
    return rv;
}

CK_RV sql_blob(struct sql *sql, sqlite3_stmt *row, int column, struct reader *blob)
{
    *blob = (struct reader){ .data = sqlite3_column_blob(row, column) };
    if (!blob->data)
        return sqlite3_errcode(sql->db) == SQLITE_NOMEM ? report(sql) : CKR_OK;
    blob->size = (size_t)sqlite3_column_bytes(row, column);
    return CKR_OK;
}
