#include "tools/io/store_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { APPLICATION_ID_OFFSET = 68 }; /* in SQLite's header; docs/internals/store.md gives the id */

static bool holds_store(const char *path)
{
    static const char magic[] = "SQLite format 3", id[] = { 'g', 'H', 'S', 'M' };
    char header[APPLICATION_ID_OFFSET + sizeof(id)];
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool whole = read(descriptor, header, sizeof(header)) == (ssize_t)sizeof(header);
    close(descriptor);
    return whole && memcmp(header, magic, sizeof(magic)) == 0 &&
           memcmp(header + APPLICATION_ID_OFFSET, id, sizeof(id)) == 0;
}

/* The name protects a store that is damaged, unreadable or not made yet. Some file systems ignore case. */
bool store_file_has_name(const char *path)
{
    const char *suffix = strrchr(path, '-');
    char database[PATH_MAX];

    if (suffix == NULL || (strcasecmp(suffix, "-journal") != 0 && strcasecmp(suffix, "-wal") != 0))
        return strcasecmp(basename(path), "store.db") == 0;
    /* If store.db is a symbolic link, the journal is beside the file that it names. */
    snprintf(database, sizeof(database), "%.*s", (int)(suffix - path), path);
    return strcasecmp(basename(database), "store.db") == 0 || holds_store(database);
}

bool store_file_is_at(const char *path)
{
    char real[PATH_MAX];

    return store_file_has_name(path) || holds_store(path) ||
           (realpath(path, real) != NULL && store_file_has_name(real));
}
