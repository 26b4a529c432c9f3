#include "store/sqlite/file.h"

#include "common/buffer.h"
#include "common/clock.h"
#include "common/log.h"
#include "store/sqlite/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

/* From SQLite's "Database File Format", 1.3 and 1.4. Locking its bytes keeps the sqlite3 shell in step. */
enum {
    HEADER_SIZE = 100,
    READ_VERSION_OFFSET = 19,
    READ_VERSION_WAL = 2,
    CHANGE_COUNTER_OFFSET = 24,
    USER_VERSION_OFFSET = 60,
    APPLICATION_ID_OFFSET = 68,
    LOCK_OFFSET = 0x40000000,
    LOCK_SIZE = 512,
    TURNSTILE_OFFSET = LOCK_OFFSET + LOCK_SIZE, /* ours alone */
};

#define FIRST_PAUSE (20 * MICROSECONDS)
#define LONGEST_PAUSE MILLISECONDS

CK_RV file_write_error(int error)
{
    switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return CKR_DEVICE_MEMORY;
    case EACCES:
    case EPERM:
    case EROFS:
        return CKR_TOKEN_WRITE_PROTECTED;
    case ENOMEM:
        return CKR_HOST_MEMORY;
    default:
        return CKR_DEVICE_ERROR;
    }
}

CK_RV file_fail(CK_RV rv, const char *action, const char *path, int error)
{
    errno = error;
    return fail(rv, "cannot %s %s: %m", action, path);
}

CK_RV file_compare(const struct file *file, enum file_state *state)
{
    struct stat status;

    *state = FILE_MISSING;
    if (stat(file->path, &status) != 0)
        return errno == ENOENT ? CKR_OK : file_fail(CKR_DEVICE_ERROR, "reach the store", file->path, errno);
    if (!S_ISREG(status.st_mode))
        return fail(CKR_DEVICE_ERROR, "the store %s is not a regular file", file->path);
    bool same = file->fd >= 0 && status.st_dev == file->device && status.st_ino == file->inode;
    *state = same ? FILE_SAME : FILE_OTHER;
    return CKR_OK;
}

static bool is_on_network(int fd)
{
    /* FUSE stands for sshfs, GlusterFS, virtiofs and others, which cannot be told apart. */
    static const uint32_t types[] = {
        0x00006969, /* NFS */
        0xfe534d42, /* SMB 2 and 3 */
        0xff534d42, /* CIFS */
        0x65735546, /* FUSE */
        0x01021997, /* 9P */
        0x00c36400, /* Ceph */
        0x5346414f, /* OpenAFS */
        0x6b414653, /* kAFS */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x19830326, /* BeeGFS */
        0xaad7aaea, /* PanFS */
        0x18031977, /* WEKA */
        0x20030528, /* OrangeFS */
        0x01161970, /* GFS2 */
        0x7461636f, /* OCFS2 */
        0x73757245, /* Coda */
        0xbeefdead, /* StorNext */
        0x61636673, /* ACFS */
        0xa501fcf5, /* VxFS */
        0x786f4256, /* VirtualBox's shared folders */
        0xbacbacbc, /* VMware's */
        0x7c7c6673, /* Parallels' */
    };
    struct statfs system;

    if (fstatfs(fd, &system) != 0)
        return true;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if ((uint32_t)system.f_type == types[i])
            return true;
    return false;
}

CK_RV file_open(struct file *file)
{
    struct stat status;
    int fd = open(file->path, O_RDWR | O_CLOEXEC);
    bool writable = fd >= 0;

    if (fd < 0 && file_write_error(errno) == CKR_TOKEN_WRITE_PROTECTED)
        fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(CKR_DEVICE_ERROR, "open the store", file->path, errno);

    /* Above 2, or a host that has closed its standard streams would print into the database. */
    int kept = -1;
    if (fstat(fd, &status) == 0)
        kept = file->fd >= 0 ? dup3(fd, file->fd, O_CLOEXEC) : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno;
    close(fd);
    if (kept < 0)
        return file_fail(CKR_DEVICE_ERROR, "keep open the store", file->path, error);

    file->fd = kept;
    file->writable = writable;
    file->on_network = is_on_network(kept);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return CKR_OK;
}

void file_close(struct file *file)
{
    int fd = atomic_exchange(&file->fd, -1);

    if (fd >= 0)
        close(fd);
}

static int set_lock(const struct file *file, short type, off_t offset, off_t size)
{
    struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = size };

    return fcntl(file->fd, F_OFD_SETLK, &lock);
}

/* Polls, because a blocking lock cannot time out without a signal. */
static CK_RV wait_for_lock(const struct file *file, short type, off_t offset, off_t size, uint64_t deadline)
{
    for (uint64_t pause = FIRST_PAUSE; set_lock(file, type, offset, size) != 0;) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR)
            return file_fail(CKR_DEVICE_ERROR, "lock the store", file->path, errno);
        if (clock_now() > deadline)
            return fail(CKR_DEVICE_ERROR, "the store %s is busy: another process keeps it locked",
                        file->path);
        clock_sleep_fully(pause);
        if (pause < LONGEST_PAUSE)
            pause *= 2;
    }
    return CKR_OK;
}

/*
 * On NFS, taking the lock refreshes the cache of the file (nfs(5), "Using file locks with NFS"), but not that
 * of the directory, whose cached names could hide a journal or a replacement. If these fail, so will the
 * reads.
 */
static void drop_caches(const struct file *file)
{
    char directory[PATH_MAX];
    struct statx status;

    snprintf(directory, sizeof directory, "%.*s", (int)(strrchr(file->path, '/') - file->path + 1),
             file->path);
    (void)statx(AT_FDCWD, directory, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
    (void)statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
    (void)posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
}

/* Whoever is next holds the turnstile, so neither a busy writer nor a stream of readers can keep the lock. */
CK_RV file_lock(const struct file *file, bool exclusive, uint64_t deadline)
{
    short type = exclusive ? F_WRLCK : F_RDLCK;
    CK_RV rv = wait_for_lock(file, type, TURNSTILE_OFFSET, 1, deadline);

    if (rv != CKR_OK)
        return rv;
    rv = wait_for_lock(file, type, LOCK_OFFSET, LOCK_SIZE, deadline);
    (void)set_lock(file, F_UNLCK, TURNSTILE_OFFSET, 1);
    if (rv == CKR_OK && file->on_network)
        drop_caches(file);
    return rv;
}

void file_unlock(const struct file *file)
{
    if (file->fd >= 0)
        (void)set_lock(file, F_UNLCK, LOCK_OFFSET, LOCK_SIZE + 1);
}

static uint32_t word_at(const uint8_t *bytes)
{
    return reader_get_u32(&(struct reader){ .data = bytes, .size = sizeof(uint32_t) });
}

CK_RV file_check_header(const struct file *file, bool may_be_torn, uint32_t *found)
{
    static const char magic[] = "SQLite format 3";
    uint8_t header[HEADER_SIZE] = { 0 };

    if (pread(file->fd, header, sizeof header, 0) < 0)
        return file_fail(CKR_DEVICE_ERROR, "read the store", file->path, errno);

    uint32_t format = *found = word_at(header + USER_VERSION_OFFSET);
    bool ours = memcmp(header, magic, sizeof magic) == 0 &&
                word_at(header + APPLICATION_ID_OFFSET) == SCHEMA_APPLICATION_ID && format != 0;
    if (ours && format > SCHEMA_FORMAT)
        return fail(CKR_TOKEN_NOT_RECOGNIZED,
                    "the store %s has format %u; this version reads up to format %d", file->path, format,
                    SCHEMA_FORMAT);
    if (!ours && !may_be_torn)
        return fail(CKR_DEVICE_ERROR, "%s is damaged, or is not a gpuhsm store", file->path);
    /* In that mode the change counter stands still, and other locks apply. */
    if (header[READ_VERSION_OFFSET] == READ_VERSION_WAL && !may_be_torn)
        return fail(CKR_DEVICE_ERROR,
                    "the store %s has been put in WAL mode; undo that with sqlite3 and "
                    "\"PRAGMA journal_mode = DELETE\"",
                    file->path);
    return CKR_OK;
}

uint64_t file_change_counter(const struct file *file)
{
    uint8_t counter[sizeof(uint32_t)];
    int fd = file->fd;

    if (fd < 0 || pread(fd, counter, sizeof counter, CHANGE_COUNTER_OFFSET) != sizeof counter)
        return UINT64_MAX;
    return word_at(counter);
}
