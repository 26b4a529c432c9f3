/* One run of gpuhsm sign or verify, from its input to its last message. */
#ifndef TOOLS_SIGN_STREAM_H
#define TOOLS_SIGN_STREAM_H

#include "tools/sign/files.h"

struct sign_options {
    struct files files; /* its signer and encoding serve digests too */
    char **arguments;   /* the files, up to a NULL, if there is no list */
    size_t argument_count;
    const char *list;   /* a file, or "-" */
    bool lists_digests; /* and not the names of files */
    bool quiet;
};

/* Whether every item succeeded. Each failure is reported. */
MUST_CHECK bool stream_run(const struct sign_options *options);

#endif
