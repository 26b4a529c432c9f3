#include "tools/io/outfile.h"

#include "tools/io/output.h"
#include "tools/io/signals.h"
#include "tools/io/store_files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

mode_t outfile_mode(mode_t mode)
{
    mode_t mask = umask(0);

    umask(mask);
    return mode & ~mask;
}

bool outfile_create(struct outfile *file, mode_t mode)
{
    signals_hold();
    if ((file->descriptor = mkostemp(file->temporary, O_CLOEXEC)) < 0) {
        signals_release();
        return false;
    }
    (void)fchmod(file->descriptor, mode); /* it fails where there are no modes, as on FAT */
    return true;
}

/* A file that has appeared meanwhile stays, where the file system can promise that. NFS does so by a link. */
static bool move_into_place(const struct outfile *file)
{
    if (!file->replaces) {
        if (renameat2(AT_FDCWD, file->temporary, AT_FDCWD, file->path, RENAME_NOREPLACE) == 0)
            return true;
        if (errno != EEXIST && link(file->temporary, file->path) == 0)
            return unlink(file->temporary) == 0;
        if (errno == EEXIST)
            return false;
    }
    return rename(file->temporary, file->path) == 0;
}

bool outfile_commit(struct outfile *file, bool ok)
{
    ok = close(file->descriptor) == 0 && ok && move_into_place(file);
    int error = errno;
    if (!ok)
        unlink(file->temporary);
    signals_release();
    errno = error;
    return ok;
}

static bool cannot_write(const struct outfile *file)
{
    output_error("%s: cannot write: %m", file->name);
    return false;
}

bool outfile_choose(struct outfile *file, const char *name, bool yes)
{
    struct stat status;

    if (store_file_is_at(name)) {
        output_error("%s " STORE_FILE_REFUSAL, name);
        return false;
    }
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
    return output_confirm(yes, "overwrite %s", name);
}

bool outfile_open(struct outfile *file, mode_t mode)
{
    errno = ENAMETOOLONG;
    if (snprintf(file->temporary, PATH_MAX, "%s.new-XXXXXX", file->path) >= PATH_MAX ||
        !outfile_create(file, outfile_mode(mode)))
        return cannot_write(file);
    /* Writing it may take long, so a signal removes it instead of waiting. */
    file->drafts[0] = file->temporary;
    signals_set_drafts(file->drafts);
    signals_release();
    return true;
}

bool outfile_write(const struct outfile *file, const char *data, size_t size)
{
    return output_write(file->descriptor, data, size) || cannot_write(file);
}

/* A directory that we may not read, or one that cannot be synced, is no failure. */
static bool sync_directory(struct outfile *file)
{
    int directory = open(dirname(file->temporary), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory < 0)
        return errno == EACCES || cannot_write(file);
    bool ok = fsync(directory) == 0 || errno == EINVAL || cannot_write(file);
    close(directory);
    return ok;
}

bool outfile_finish(struct outfile *file, bool ok)
{
    bool synced = ok && fsync(file->descriptor) == 0;

    signals_hold();
    signals_set_drafts(NULL);
    if (outfile_commit(file, synced))
        return sync_directory(file);
    return ok && cannot_write(file);
}
