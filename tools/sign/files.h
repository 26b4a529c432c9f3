/* Files to sign or verify, and the files that hold their signatures. Problems go to the item. */
#ifndef TOOLS_SIGN_FILES_H
#define TOOLS_SIGN_FILES_H

#include "tools/io/encoding.h"
#include "tools/sign/signer.h"

#include <sys/types.h>

struct files {
    const struct signer *signer;
    const char *directory; /* of the signatures; NULL if they lie beside their files */
    enum encoding encoding;
    bool replace;
    mode_t mode; /* of a new signature file */
};

/* Reads the items' files on all cores. Then signs them and saves the signatures, or verifies them. */
void files_run(const struct files *files, struct items items, struct gpuhsm_request *requests);

#endif
