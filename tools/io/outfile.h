/* A file that appears whole and synced, or not at all. Failures are reported here. */
#ifndef TOOLS_IO_OUTFILE_H
#define TOOLS_IO_OUTFILE_H

#include "common/cryptoki.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct outfile {
    const char *name;
    int descriptor; /* of the draft, for reading and writing */
    bool replaces;
    char path[PATH_MAX];
    char draft[PATH_MAX];
};

/* Asks before an existing file is replaced, unless yes. Makes nothing yet. */
MUST_CHECK bool outfile_choose(struct outfile *file, const char *name, bool yes);

/* Makes the draft, with mode less the umask. After success, outfile_finish must follow. */
MUST_CHECK bool outfile_open(struct outfile *file, mode_t mode);

MUST_CHECK bool outfile_write(const struct outfile *file, const char *data, size_t size);

/* Gives the draft its name if ok, and otherwise removes it. Returns whether the file is in place. */
MUST_CHECK bool outfile_finish(struct outfile *file, bool ok);

#endif
