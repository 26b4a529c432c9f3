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
    const char *algorithm; /* as gpuhsm list has it */
    CK_ULONG bits;
    const char *oid; /* in DER, as CKA_EC_PARAMS has it */
    size_t oid_size;
};

#define CURVE_NAMES                                                                                          \
    "P-192 to P-521, secp256k1, brainpoolP224r1 to brainpoolP512t1, Ed25519, Ed448, X25519 and X448"

/* By its name or an alias, OpenSSL's among them, in any case. NULL if there is none. */
const struct curve *curve_by_name(const char *name);

/*
 * For a key's CKA_KEY_TYPE and CKA_EC_PARAMS. NULL if there is none. The curve's key_type may differ from the
 * key's, since SoftHSM makes X25519 and X448 keys as CKK_EC_EDWARDS.
 */
const struct curve *curve_of_key(CK_KEY_TYPE type, const void *parameters, size_t size);

/* The bytes of a private value, which are also half of a signature as tokens have it. */
size_t curve_value_size(const struct curve *curve);

/*
 * From ECDSA's r and s side by side, as tokens have them, to DER (RFC 3279, 2.2.3). der is as for OpenSSL's
 * i2d functions, and may point to the signature itself. Returns the size, or 0.
 */
size_t curve_signature_to_der(const uint8_t *signature, size_t raw_size, uint8_t **der);

#endif
