/* The curves that the module has. */
#ifndef TOOLS_TOKEN_CURVE_H
#define TOOLS_TOKEN_CURVE_H

#include "common/cryptoki.h"

#include <stddef.h>

struct curve {
    const char *name;
    const char *aliases[3];
    CK_KEY_TYPE key_type;
    CK_MECHANISM_TYPE generator;
    CK_ULONG bits;
    const char *oid; /* in DER, as CKA_EC_PARAMS has it */
    size_t oid_size;
};

#define CURVE_NAMES "P-256, P-384, P-521 and Ed25519"

/* By its name or an alias, OpenSSL's among them, in any case. NULL if there is none. */
const struct curve *curve_by_name(const char *name);

/* For a key's CKA_KEY_TYPE and CKA_EC_PARAMS. NULL if there is none. */
const struct curve *curve_of_key(CK_KEY_TYPE type, const void *parameters, size_t size);

#endif
