/* The curves that the module has. */
#ifndef TOOLS_TOKEN_CURVE_H
#define TOOLS_TOKEN_CURVE_H

#include "common/cryptoki.h"

#include <stddef.h>
#include <stdint.h>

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

/*
 * From ECDSA's r and s side by side, as tokens have them, to DER (RFC 3279, 2.2.3). der is as for OpenSSL's
 * i2d functions, and may point to the signature itself. Returns the size, or 0.
 */
size_t curve_signature_to_der(const uint8_t *signature, size_t raw_size, uint8_t **der);

#endif
