#include "tools/softhsm/database.h"

#include "tools/io/output.h"

#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct database {
    sqlite3 *connection;
    sqlite3_stmt *select;
};

/* SoftHSM has no index by object, so one is made in memory. `form` is an enum record_form. */
static const char make_index[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TEMP TABLE ids(id);"
    "INSERT INTO ids SELECT id FROM main.object ORDER BY id;"
    "CREATE TEMP TABLE places(object, form, place, PRIMARY KEY(object, form, place)) WITHOUT ROWID;"
    "INSERT OR IGNORE INTO places SELECT object_id, 1, rowid FROM attribute_boolean"
    " UNION ALL SELECT object_id, 2, rowid FROM attribute_integer"
    " UNION ALL SELECT object_id, 3, rowid FROM attribute_binary"
    " UNION ALL SELECT object_id, 4, rowid FROM attribute_array;";

static const char select_object[] =
    "SELECT ids.id, form, coalesce(a.type, b.type, c.type, d.type), coalesce(a.value, b.value, c.value, "
    "d.value)"
    " FROM ids LEFT JOIN places ON object = ids.id"
    " LEFT JOIN attribute_boolean a ON a.rowid = CASE form WHEN 1 THEN place END"
    " LEFT JOIN attribute_integer b ON b.rowid = CASE form WHEN 2 THEN place END"
    " LEFT JOIN attribute_binary c ON c.rowid = CASE form WHEN 3 THEN place END"
    " LEFT JOIN attribute_array d ON d.rowid = CASE form WHEN 4 THEN place END"
    " WHERE ids.rowid = ? + 1 ORDER BY form, place";

/* Only a URI can ask SQLite to leave locks and journals alone. Every byte of the path is escaped. */
static int connect_to(const char *path, sqlite3 **connection)
{
    char uri[3 * PATH_MAX + 32], *end = stpcpy(uri, "file:");

    for (size_t i = 0; i < PATH_MAX && path[i] != '\0'; i++)
        end += snprintf(end, 4, "%%%02x", (unsigned char)path[i]);
    snprintf(end, (size_t)(uri + sizeof(uri) - end), "?immutable=1");
    int status = sqlite3_open_v2(uri, connection, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
    if (status != SQLITE_OK)
        return status;
    sqlite3_limit(*connection, SQLITE_LIMIT_LENGTH, RECORD_MAX_SIZE);
    return sqlite3_db_config(*connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
}

static int take_count(void *count, int columns, char **values, char **names)
{
    (void)columns, (void)names;
    *(size_t *)count = strtoul(values[0], NULL, 10);
    return 0;
}

struct database *database_open(const char *path, size_t *count)
{
    struct database *database = calloc(1, sizeof(*database));
    size_t faults = 0;

    if (database == NULL || connect_to(path, &database->connection) != SQLITE_OK ||
        sqlite3_exec(database->connection,
                     "SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'", take_count, &faults,
                     NULL) != SQLITE_OK ||
        sqlite3_exec(database->connection, make_index, NULL, NULL, NULL) != SQLITE_OK ||
        sqlite3_exec(database->connection, "SELECT count(*) FROM ids", take_count, count, NULL) !=
            SQLITE_OK ||
        sqlite3_prepare_v2(database->connection, select_object, -1, &database->select, NULL) != SQLITE_OK)
        output_error("%s: cannot read SoftHSM's database: %s", path,
                     sqlite3_errmsg(database != NULL ? database->connection : NULL));
    else if (faults > 0 || *count == 0)
        output_error("%s: SoftHSM's database is damaged", path);
    else
        return database;
    database_close(database);
    return NULL;
}

long long database_read(struct database *database, size_t index, struct record *record)
{
    sqlite3_stmt *select = database->select;
    long long id = 0;
    int status;

    sqlite3_bind_int64(select, 1, (sqlite3_int64)index);
    while ((status = sqlite3_step(select)) == SQLITE_ROW) {
        enum record_form form = (enum record_form)sqlite3_column_int(select, 1);
        CK_ATTRIBUTE_TYPE type = (CK_ATTRIBUTE_TYPE)sqlite3_column_int64(select, 2);

        id = sqlite3_column_int64(select, 0);
        if (form == RECORD_BOOL || form == RECORD_NUMBER) {
            record_add_number(record, type, form, (uint64_t)sqlite3_column_int64(select, 3));
        } else if (form == RECORD_BYTES || form == RECORD_TEMPLATE) {
            struct reader value = { .data = sqlite3_column_blob(select, 3) };

            value.size = (size_t)sqlite3_column_bytes(select, 3);
            record_add_blob(record, type, form, value);
        }
    }
    if (status != SQLITE_DONE || record->count == 0)
        record_fail(record, status != SQLITE_DONE ? sqlite3_errstr(status) : "it is empty", 0);
    sqlite3_reset(select);
    return id;
}

void database_close(struct database *database)
{
    if (database == NULL)
        return;
    sqlite3_finalize(database->select);
    sqlite3_close(database->connection);
    free(database);
}
