/*
 * The database file, beside SQLite: our own descriptor on it, its locks and its header.
 *
 * SQLite runs with no locking of its own. Its POSIX locks belong to the process, are dropped when any
 * descriptor on the file closes, and are tracked in a table that a forked child inherits. Ours belong to the
 * descriptor.
 */
#ifndef STORE_SQLITE_FILE_H
#define STORE_SQLITE_FILE_H

#include "common/cryptoki.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct file {
    char *path;
    /* -1 until the file is first found. The number then stays valid, for readers that hold no lock. */
    atomic_int fd;
    bool writable;
    atomic_bool on_network; /* other hosts may write it, and this one caches what it has read */
    dev_t device;
    ino_t inode;
};

enum file_state { FILE_MISSING, FILE_SAME, FILE_OTHER };

/* How the file now at the path relates to the one that is open. */
MUST_CHECK CK_RV file_compare(const struct file *file, enum file_state *state);

/* Opens the path, for writing if allowed, in place of whatever was open. */
MUST_CHECK CK_RV file_open(struct file *file);
void file_close(struct file *file);

/*
 * Waits its turn until the deadline, a time of clock_now. An exclusive lock needs a writable file. Reads then
 * see what other hosts have written.
 */
MUST_CHECK CK_RV file_lock(const struct file *file, bool exclusive, uint64_t deadline);
void file_unlock(const struct file *file);

/* Whether the header names a format that we read.
 * With a journal to play back, only a newer one is refused. */
MUST_CHECK CK_RV file_check_header(const struct file *file, bool may_be_torn, uint32_t *found);

/* SQLite's count of commits, or UINT64_MAX if there is none to read. Needs no lock. */
uint64_t file_change_counter(const struct file *file);

/* The code for an errno from a write. */
CK_RV file_write_error(int error);

/* Logs "cannot <action> <path>: <reason>" and returns rv. */
CK_RV file_fail(CK_RV rv, const char *action, const char *path, int error);

#endif
