#include "store/sqlite/transaction.h"

#include "common/clock.h"
#include "common/log.h"
#include "store/sqlite/fork.h"
#include "store/sqlite/schema.h"

#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BUSY_TIMEOUT (30 * SECONDS)

/* Connects to the file that is now at the path. If there is none, the connection is left closed. */
static CK_RV connect_to_file(struct store *store, enum transaction_mode mode)
{
    enum file_state state;
    CK_RV rv = file_compare(&store->file, &state);

    if (rv != CKR_OK)
        return rv;
    /* A store that was read-only may be so no longer. */
    if (state == FILE_SAME && store->sql.db && (store->file.writable || mode == TRANSACTION_READ))
        return CKR_OK;

    fork_gate_enter();
    sql_close(&store->sql);
    memset(store->none_lost, 0, sizeof store->none_lost);
    if (sqlite3_initialize() != SQLITE_OK) /* not every build of SQLite does it unasked */
        rv = fail(CKR_HOST_MEMORY, "SQLite cannot start");
    if (rv == CKR_OK && state == FILE_MISSING && mode == TRANSACTION_CREATE) {
        rv = schema_create(store->file.path);
        state = FILE_OTHER;
    }
    if (rv == CKR_OK && state != FILE_MISSING && (rv = file_open(&store->file)) == CKR_OK)
        rv = sql_open(&store->sql, store->file.path, store->file.writable);
    fork_gate_exit();
    return rv;
}

static bool has_journal(struct store *store)
{
    fork_gate_enter();
    bool found = sql_has_journal(&store->sql);
    fork_gate_exit();
    return found;
}

/* Locks the file at the path, if there is one. *journal tells whether a dead writer left one behind. */
static CK_RV lock_file(struct store *store, enum transaction_mode mode, uint64_t deadline, bool *journal)
{
    do {
        enum file_state state;
        CK_RV rv = connect_to_file(store, mode);
        if (rv != CKR_OK || !store->sql.db)
            return rv;

        bool exclusive = mode != TRANSACTION_READ && store->file.writable;
        if ((rv = file_lock(&store->file, exclusive, deadline)) != CKR_OK ||
            (rv = file_compare(&store->file, &state)) != CKR_OK)
            return rv;
        if (state == FILE_SAME) {
            *journal = has_journal(store);
            if (!*journal || mode != TRANSACTION_READ)
                return CKR_OK;
            mode = TRANSACTION_WRITE; /* playing the journal back is a write */
        }
        file_unlock(&store->file);
    } while (clock_now() < deadline);
    return fail(CKR_DEVICE_ERROR, "the store %s is busy, or keeps being replaced", store->file.path);
}

static CK_RV start(struct store *store, bool journal)
{
    if (!store->sql.db) {
        watch_record(&store->watch, &store->file, false);
        return CKR_OK;
    }

    /* The header comes first, so that SQLite never touches a newer store. */
    CK_RV rv = file_check_header(&store->file, journal, &store->format);
    if (rv == CKR_OK && (journal || !store->sql.configured))
        rv = sql_recover(&store->sql);
    if (rv == CKR_OK && journal)
        rv = file_check_header(&store->file, false, &store->format);
    if (rv != CKR_OK)
        return rv;

    /* SQLite would keep its cached pages if the file were overwritten by one with the same change counter. */
    if (watch_record(&store->watch, &store->file, true))
        sqlite3_db_release_memory(store->sql.db);
    return sql_begin(&store->sql);
}

static void release_locks(struct store *store)
{
    if (store->sql.failed)
        sql_close(&store->sql);
    fork_gate_exit();
    file_unlock(&store->file);
    pthread_mutex_unlock(&store->mutex);
}

CK_RV transaction_begin(struct store *store, enum transaction_mode mode)
{
    uint64_t deadline = clock_now() + BUSY_TIMEOUT;
    bool journal = false;

    if (store->owner != getpid())
        return fail(CKR_DEVICE_ERROR, "the store %s was opened before a fork", store->file.path);

    pthread_mutex_lock(&store->mutex);
    store->writing = false;
    CK_RV rv = lock_file(store, mode, deadline, &journal);
    fork_gate_enter();
    if (rv == CKR_OK)
        rv = start(store, journal);
    if (rv != CKR_OK)
        release_locks(store);
    return rv;
}

CK_RV transaction_end(struct store *store, CK_RV rv)
{
    bool wrote = store->writing;

    rv = sql_finish(&store->sql, rv);
    if (wrote)
        watch_record(&store->watch, &store->file, true);
    release_locks(store);
    if (wrote)
        watch_wait_out_leases(&store->file);
    return rv;
}

/* Past RLIMIT_FSIZE even the rollback would fail, and the store be unreadable to this process. */
static CK_RV check_size_limit(const struct file *file)
{
    struct rlimit limit;
    struct stat status;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        fstat(file->fd, &status) == 0 && (rlim_t)status.st_size > limit.rlim_cur)
        return file_fail(CKR_DEVICE_MEMORY, "write the store", file->path, EFBIG);
    return CKR_OK;
}

/* Part of the caller's transaction. SQLite is asked, because an earlier upgrade may have been rolled back. */
static CK_RV upgrade(struct store *store)
{
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql, "PRAGMA user_version", SQL_NO_VALUES, &row);

    if (rv != CKR_OK || !row || sqlite3_column_int(row, 0) == SCHEMA_FORMAT)
        return rv;
    for (const struct schema_part *part = schema_parts; rv == CKR_OK && part->name; part++)
        if (part->format > store->format)
            rv = sql_change(&store->sql, part->create, SQL_NO_VALUES);
    return rv == CKR_OK ? sql_change(&store->sql, schema_set_format, SQL_NO_VALUES) : rv;
}

CK_RV transaction_change(struct store *store, const char *text, struct sql_values values)
{
    if (!store->writing) {
        CK_RV rv = check_size_limit(&store->file);
        if (rv != CKR_OK)
            return rv;
        store->writing = true;
    }
    CK_RV rv = store->format < SCHEMA_FORMAT ? upgrade(store) : CKR_OK;
    return rv == CKR_OK ? sql_change(&store->sql, text, values) : rv;
}

CK_RV transaction_damage(struct store *store, const char *what, uint64_t number, const char *fault)
{
    store->fault = fault;
    return fail(CKR_DEVICE_ERROR, "the store %s is damaged: %s %" PRIu64 " %s", store->file.path, what,
                number, fault);
}
