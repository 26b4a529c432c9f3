/* A SoftHSM 2 token on disk. It is only read, with no lock. Failures are reported here. */
#ifndef TOOLS_SOFTHSM_SOURCE_H
#define TOOLS_SOFTHSM_SOURCE_H

#include "tools/softhsm/record.h"

#include <limits.h>

enum { SOURCE_LABEL_SIZE = 32, SOURCE_SERIAL_SIZE = 16, SOURCE_NAME_SIZE = NAME_MAX + 1 };

struct source {
    char path[PATH_MAX];
    CK_UTF8CHAR label[SOURCE_LABEL_SIZE], serial[SOURCE_SERIAL_SIZE]; /* padded with blanks */
    bool has_pin;
    size_t count; /* of its objects */

    /* The rest is private. */
    int folder;
    struct database *database; /* NULL if each object has a file */
    struct dirent **files;
    uint64_t state; /* of its folder when it was opened */
    struct record token;
    uint8_t *key;
};

/*
 * path is a token's folder, or a folder of such folders. There, the token with this label is taken, or with
 * NULL the only one. Pair with source_close, whatever this returns.
 */
MUST_CHECK bool source_open(struct source *source, const char *path, const CK_UTF8CHAR *label);
void source_close(struct source *source);

/* With the user's PIN. It reports nothing. */
MUST_CHECK bool source_unlock(struct source *source, const char *pin);

/*
 * Fills an empty record, whose fault says if it cannot be used, and names the object's place in the source.
 * Returns why it may not be whole, or NULL.
 */
const char *source_read(const struct source *source, size_t index, struct record *record,
                        char name[SOURCE_NAME_SIZE]);

/* Whether nobody has written to it since it was opened. */
MUST_CHECK bool source_check_unchanged(const struct source *source);

#endif
