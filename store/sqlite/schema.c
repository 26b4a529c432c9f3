#include "store/sqlite/schema.h"

#include "common/log.h"
#include "store/sqlite/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUOTE(text) #text
#define NUMBER(macro) QUOTE(macro)

/* clang-format off */
#define TABLE_SINCE(format, name, columns) \
    { name, "CREATE TABLE IF NOT EXISTS " name " (id INTEGER PRIMARY KEY, " columns ")", format }
#define TABLE(name, columns) TABLE_SINCE(1, name, columns)
#define INDEX(table, column) { table "_" column, "CREATE INDEX " table "_" column " ON " table " (slot, " column ")", 1 }
#define OBJECT_TABLE(name, more) \
    TABLE(name, "slot INTEGER, revision INTEGER, sealing INTEGER, class_tag INTEGER, id_tag INTEGER, " \
                "label_tag INTEGER" more), \
    INDEX(name, "sealing"), INDEX(name, "class_tag"), INDEX(name, "id_tag"), INDEX(name, "label_tag")
#define LOOKUP_INDEX(table, column) \
    { table "_" column, \
      "CREATE INDEX IF NOT EXISTS " table "_" column " ON " table " (slot, " column ") WHERE " column " IS NOT NULL", 2 }
#define LOOKUP_TABLE(name) \
    TABLE_SINCE(2, name, "slot INTEGER, subject_tag INTEGER, serial_tag INTEGER"), \
    LOOKUP_INDEX(name, "subject_tag"), LOOKUP_INDEX(name, "serial_tag")

const struct schema_part schema_parts[] = {
    TABLE("counters", "record BLOB"),
    TABLE("tokens", "record BLOB"),
    TABLE("pins", "record BLOB"),
    TABLE("ledgers", "record BLOB"),
    TABLE("removals", "object INTEGER"),
    OBJECT_TABLE("catalog", ""),
    OBJECT_TABLE("objects", ", format INTEGER, checksum BLOB, clear BLOB, sealed BLOB"),
    TABLE_SINCE(2, "keyrings", "record BLOB"),
    LOOKUP_TABLE("catalog_lookup"),
    LOOKUP_TABLE("objects_lookup"),
    { NULL, NULL, 0 },
};

const char schema_set_format[] = "PRAGMA user_version = " NUMBER(SCHEMA_FORMAT);

/* The temporary file is private until it is synced and renamed, so it needs no journal. */
static const char prologue[] =
    "PRAGMA journal_mode = OFF;"
    "PRAGMA synchronous = OFF;"
    "PRAGMA page_size = 4096;"
    "PRAGMA auto_vacuum = NONE;"
    "BEGIN;";
static const char epilogue[] =
    "PRAGMA application_id = " NUMBER(SCHEMA_APPLICATION_ID) ";"
    "PRAGMA user_version = " NUMBER(SCHEMA_FORMAT) ";"
    "COMMIT;";
/* clang-format on */

static CK_RV cannot(const char *action, const char *path)
{
    return file_fail(file_write_error(errno), action, path, errno);
}

CK_RV schema_sync_parent(const char *path)
{
    char parent[PATH_MAX] = ".";
    const char *slash = strrchr(path, '/');

    if (slash)
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path + 1), path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) /* We may be allowed to write in a directory that we cannot read. */
        return errno == EACCES ? CKR_OK : cannot("open the directory", parent);
    /* Some file systems cannot sync a directory, and say EINVAL. */
    CK_RV rv = fsync(fd) == 0 || errno == EINVAL ? CKR_OK : cannot("sync the directory", parent);
    close(fd);
    return rv;
}

/* Cuts path short at each slash in turn, and restores it. */
static CK_RV make_parents(char *path)
{
    CK_RV rv = CKR_OK;

    for (char *slash = strchr(path + 1, '/'); slash && rv == CKR_OK; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, S_IRWXU) == 0)
            rv = schema_sync_parent(path);
        else if (errno != EEXIST)
            rv = cannot("make the store's directory", path);
        *slash = '/';
    }
    return rv;
}

bool schema_begin(const char *path, sqlite3 **db)
{
    int status = sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_PRIVATECACHE, SCHEMA_VFS);

    if (status == SQLITE_OK)
        status = sqlite3_exec(*db, prologue, NULL, NULL, NULL);
    for (const struct schema_part *part = schema_parts; status == SQLITE_OK && part->name; part++)
        status = sqlite3_exec(*db, part->create, NULL, NULL, NULL);
    return status == SQLITE_OK;
}

CK_RV schema_error(sqlite3 *db)
{
    int status = sqlite3_errcode(db);

    return file_write_error(status == SQLITE_NOMEM  ? ENOMEM
                            : status == SQLITE_FULL ? ENOSPC
                                                    : sqlite3_system_errno(db));
}

static CK_RV write_tables(const char *temporary)
{
    sqlite3 *db = NULL;
    CK_RV rv = CKR_OK;

    if (!schema_begin(temporary, &db) || sqlite3_exec(db, epilogue, NULL, NULL, NULL) != SQLITE_OK)
        rv = fail(schema_error(db), "cannot make the store %s: %s", temporary, sqlite3_errmsg(db));
    sqlite3_close(db);
    return rv;
}

/* Never replaces a store. NFS lacks the flag, and FAT lacks links. */
static CK_RV publish(const char *temporary, const char *path)
{
    if (renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) != 0 && errno != EEXIST &&
        link(temporary, path) != 0 && errno != EEXIST)
        return cannot("make the store", path);
    return CKR_OK;
}

static CK_RV create_through(char *temporary, const char *path)
{
    int fd = mkostemp(temporary, O_CLOEXEC); /* for the owner only; SQLite gives journals the same mode */
    if (fd < 0)
        return cannot("make the store", path);
    CK_RV rv = write_tables(temporary);
    if (rv == CKR_OK && fsync(fd) != 0)
        rv = cannot("sync the store", temporary);
    close(fd);
    if (rv == CKR_OK)
        rv = publish(temporary, path);
    (void)unlink(temporary);
    return rv;
}

CK_RV schema_create(const char *path)
{
    char temporary[PATH_MAX], journal[PATH_MAX];

    if (snprintf(temporary, sizeof temporary, "%s.new-XXXXXX", path) >= (int)sizeof temporary)
        return file_fail(CKR_DEVICE_ERROR, "make the store", path, ENAMETOOLONG);
    /* SQLite would play a lost database's journal into the new one. */
    snprintf(journal, sizeof journal, "%s-journal", path);
    if (access(journal, F_OK) == 0 && access(path, F_OK) != 0)
        return fail(CKR_DEVICE_ERROR, "the store %s is missing but its journal is there", path);

    CK_RV rv = make_parents(temporary);
    if (rv != CKR_OK)
        return rv;
    /* A signal that ends the process waits until the temporary file is gone. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    rv = create_through(temporary, path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return rv == CKR_OK ? schema_sync_parent(path) : rv;
}
