/* The hashes that signatures may use, as OpenSSL and PKCS#11 name them. */
#ifndef TOOLS_TOKEN_HASH_H
#define TOOLS_TOKEN_HASH_H

#include "common/cryptoki.h"

#include <stddef.h>
#include <stdint.h>

enum { HASH_MAX_SIZE = 64, HASH_MAX_PREFIX = 19 };

struct hash {
    const char *name; /* OpenSSL knows it too */
    size_t size;
    CK_MECHANISM_TYPE mechanism;
    CK_RSA_PKCS_MGF_TYPE mgf;
    const char *oid; /* the contents of its DER */
};

/* By a name such as sha256, SHA-256 or SHA2-256, or by a digest's size, where SHA-2 comes first. NULL if
 * there is none. */
const struct hash *hash_find(const char *name);
const struct hash *hash_of_size(size_t size);

/* Writes what precedes the digest in a DigestInfo (RFC 8017, 9.2), and returns its size. */
size_t hash_put_prefix(const struct hash *hash, uint8_t *out);

#endif
