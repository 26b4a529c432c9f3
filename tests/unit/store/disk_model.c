#include "tests/unit/store/disk_model.h"

#include "tests/unit/store/support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_FILES = 32, SECTOR = 512 };

/* The descriptor keeps an unlinked file readable, and its inode from being used again. */
struct file {
    int fd;
    ino_t inode;
    struct bytes synced;
};

struct name {
    const char *text;
    struct file *now, *synced; /* NULL where the name does not exist */
};

static struct {
    const char *directory;
    disk_hook *hook;
    struct file files[MAX_FILES];
    struct name names[MAX_FILES];
    size_t file_count, name_count;
} disk;

static struct bytes contents(const struct file *file)
{
    struct stat status;

    CHECK_EQ(fstat(file->fd, &status), 0);
    struct bytes bytes = { test_alloc((size_t)status.st_size + 1), (size_t)status.st_size };
    CHECK_EQ(pread(file->fd, bytes.data, bytes.size, 0), bytes.size);
    return bytes;
}

static struct file *file_at(const char *name)
{
    const char *path = test_format("%s/%s", disk.directory, name);
    struct stat status;

    CHECK_EQ(stat(path, &status), 0);
    for (struct file *file = disk.files; file < disk.files + disk.file_count; file++)
        if (file->inode == status.st_ino)
            return file;
    CHECK(disk.file_count < MAX_FILES);
    disk.files[disk.file_count] = (struct file){ .fd = open(path, O_RDONLY), .inode = status.st_ino };
    return &disk.files[disk.file_count++];
}

static struct name *name_of(const char *text)
{
    for (struct name *name = disk.names; name < disk.names + disk.name_count; name++)
        if (strcmp(name->text, text) == 0)
            return name;
    CHECK(disk.name_count < MAX_FILES);
    disk.names[disk.name_count] = (struct name){ .text = test_format("%s", text) };
    return &disk.names[disk.name_count++];
}

static void read_directory(void)
{
    DIR *directory = opendir(disk.directory);

    CHECK(directory);
    for (size_t i = 0; i < disk.name_count; i++)
        disk.names[i].now = NULL;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            name_of(entry->d_name)->now = file_at(entry->d_name);
    closedir(directory);
}

static void sync_names(void)
{
    for (size_t i = 0; i < disk.name_count; i++)
        disk.names[i].synced = disk.names[i].now;
}

void disk_stop(void)
{
    while (disk.file_count > 0)
        close(disk.files[--disk.file_count].fd);
    disk.name_count = 0;
    disk.hook = NULL;
}

void disk_watch(const char *directory, disk_hook *hook)
{
    test_before_cleanup(disk_stop);
    disk.directory = directory;
    disk.hook = hook;
    read_directory();
    sync_names();
    for (size_t i = 0; i < disk.file_count; i++)
        disk.files[i].synced = contents(&disk.files[i]);
}

static bool is_kept(enum disk_luck luck, enum disk_luck kind)
{
    return luck == DISK_KEEPS_SOME ? test_random_below(2) : luck == kind;
}

static void write_remains(const char *path, const struct file *file, enum disk_luck luck)
{
    struct bytes now = contents(file);
    size_t size = is_kept(luck, DISK_KEEPS_DATA) ? now.size : file->synced.size;
    uint8_t *remains = test_alloc(size + SECTOR);

    for (size_t at = 0; at < size; at += SECTOR) {
        struct bytes source = at < now.size && is_kept(luck, DISK_KEEPS_DATA) ? now : file->synced;
        if (at < source.size)
            memcpy(remains + at, source.data + at, source.size - at < SECTOR ? source.size - at : SECTOR);
    }
    write_file(path, remains, size);
}

void disk_cut_power(const char *copy, enum disk_luck luck)
{
    read_directory();
    for (const struct name *name = disk.names; name < disk.names + disk.name_count; name++) {
        const struct file *file = is_kept(luck, DISK_KEEPS_NAMES) ? name->now : name->synced;
        if (file)
            write_remains(test_format("%s/%s", copy, name->text), file, luck);
    }
}

/* Returns whether the call may go on. The hook's own calls are not steps. */
static bool step(const char *call)
{
    disk_hook *hook = disk.hook;

    if (!hook)
        return true;
    disk.hook = NULL;
    read_directory();
    int error = hook(call);
    disk.hook = hook;
    errno = error;
    return error == 0;
}

int fsync(int fd)
{
    struct stat status;

    CHECK_EQ(fstat(fd, &status), 0);
    if (!step(S_ISDIR(status.st_mode) ? "sync of the directory" : "sync"))
        return -1;
    if (disk.hook && S_ISDIR(status.st_mode))
        sync_names();
    for (size_t i = 0; disk.hook && i < disk.file_count; i++)
        if (disk.files[i].inode == status.st_ino)
            disk.files[i].synced = contents(&disk.files[i]);
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return step("write") ? syscall(SYS_pwrite64, fd, buf, n, offset) : -1;
}

int ftruncate64(int fd, off64_t length)
{
    return step("truncation") ? (int)syscall(SYS_ftruncate, fd, length) : -1;
}

int unlink(const char *name)
{
    return step("unlink") ? unlinkat(AT_FDCWD, name, 0) : -1;
}
