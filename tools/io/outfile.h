/* A file that appears whole or not at all: it is written under a temporary name, and then renamed. */
#ifndef TOOLS_IO_OUTFILE_H
#define TOOLS_IO_OUTFILE_H

#include "common/cryptoki.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct outfile {
    const char *name; /* as the user gave it */
    int descriptor;   /* of the temporary file, for reading and writing */
    bool replaces;
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    const char *drafts[2]; /* for signals_set_drafts */
};

/* A mode less the umask. No other thread may be making files. */
mode_t outfile_mode(mode_t mode);

/* ---- These print nothing, and errno says why they fail. */

/* Makes the temporary file, whose name ends in XXXXXX. After success, signals wait for outfile_commit. */
MUST_CHECK bool outfile_create(struct outfile *file, mode_t mode);

/* Closes it. Renames it to path if ok, and otherwise removes it. Returns whether the file is in place. */
MUST_CHECK bool outfile_commit(struct outfile *file, bool ok);

/* ---- For a file that the user names, one at a time. These report their failures. */

/* Refuses a store's files. Asks before any other is replaced, unless yes. Makes nothing yet. */
MUST_CHECK bool outfile_choose(struct outfile *file, const char *name, bool yes);

/* Makes the temporary file, with mode less the umask. After success, outfile_finish must follow. */
MUST_CHECK bool outfile_open(struct outfile *file, mode_t mode);

MUST_CHECK bool outfile_write(const struct outfile *file, const char *data, size_t size);

/* As outfile_commit, and syncs the file and its directory. */
MUST_CHECK bool outfile_finish(struct outfile *file, bool ok);

#endif
