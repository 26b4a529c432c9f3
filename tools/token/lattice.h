/* The parameter sets of ML-DSA and ML-KEM. The module has them if its libcrypto does. */
#ifndef TOOLS_TOKEN_LATTICE_H
#define TOOLS_TOKEN_LATTICE_H

#include "tools/token/target.h"

struct lattice {
    const char *name; /* OpenSSL's too */
    const char *algorithm;
    CK_KEY_TYPE key_type;
    CK_ULONG parameter_set;
    size_t signature_size;
};

/* By a name such as ML-DSA-65, in any case. NULL if there is none. */
const struct lattice *lattice_by_name(const char *name);

/* NULL for a key of any other type. */
const struct lattice *lattice_of_key(const struct target *target, CK_OBJECT_HANDLE key, CK_KEY_TYPE type);

#endif
