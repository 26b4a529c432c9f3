#include "tools/io/outfile.h"

#include "tools/io/confirm.h"
#include "tools/io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot_write(const struct outfile *file)
{
    output_error("%s: cannot write: %m", file->name);
    return false;
}

bool outfile_choose(struct outfile *file, const char *name, bool yes)
{
    struct stat status;

    *file = (struct outfile){ .name = name, .descriptor = -1, .replaces = stat(name, &status) == 0 };
    if (!file->replaces) {
        if (errno != ENOENT)
            return cannot_write(file);
        snprintf(file->path, sizeof(file->path), "%s", name);
        return true;
    }
    if (!S_ISREG(status.st_mode)) {
        output_error("%s: not a regular file", name);
        return false;
    }
    /* A symbolic link stays, and the file that it names is replaced. */
    if (realpath(name, file->path) == NULL)
        return cannot_write(file);
    return confirm(yes, "overwrite %s", name);
}

bool outfile_open(struct outfile *file, mode_t mode)
{
    mode_t mask = umask(0);

    umask(mask);
    errno = ENAMETOOLONG;
    if (snprintf(file->draft, sizeof(file->draft), "%s.new-XXXXXX", file->path) >= (int)sizeof(file->draft) ||
        (file->descriptor = mkostemp(file->draft, O_CLOEXEC)) < 0)
        return cannot_write(file);
    (void)fchmod(file->descriptor, mode & ~mask); /* it fails where there are no modes, as on FAT */
    return true;
}

bool outfile_write(const struct outfile *file, const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(file->descriptor, data + done, size - done));
        if (count < 0)
            return cannot_write(file);
        done += (size_t)count;
    }
    return true;
}

/* A file that has appeared since we looked stays, where the file system can promise that. */
static bool publish(const struct outfile *file)
{
    if (!file->replaces && renameat2(AT_FDCWD, file->draft, AT_FDCWD, file->path, RENAME_NOREPLACE) == 0)
        return true;
    return (file->replaces || errno != EEXIST) && rename(file->draft, file->path) == 0;
}

/* A directory that we may not read, or one that cannot be synced, is no failure. */
static bool sync_directory(struct outfile *file)
{
    int directory = open(dirname(file->draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory < 0)
        return errno == EACCES || cannot_write(file);
    bool ok = fsync(directory) == 0 || errno == EINVAL || cannot_write(file);
    close(directory);
    return ok;
}

bool outfile_finish(struct outfile *file, bool ok)
{
    ok = ok && ((fsync(file->descriptor) == 0 && publish(file)) || cannot_write(file));
    close(file->descriptor);
    if (!ok)
        unlink(file->draft);
    return ok && sync_directory(file);
}
