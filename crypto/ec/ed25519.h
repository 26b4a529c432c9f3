/* Ed25519 (RFC 8032). A key never changes and may be used by many threads at once. */
#ifndef CRYPTO_EC_ED25519_H
#define CRYPTO_EC_ED25519_H

#include "common/cryptoki.h"

#include <stddef.h>
#include <stdint.h>

enum { ED25519_KEY_SIZE = 32, ED25519_SIGNATURE_SIZE = 64 };

/* It lives in secret memory. */
struct ed25519_key {
    uint8_t seed[ED25519_KEY_SIZE]; /* zero in a public key */
    uint8_t point[ED25519_KEY_SIZE];
    uint8_t parity[ED25519_KEY_SIZE]; /* seed XOR point */
    void *openssl;                    /* OpenSSL's, of the point alone */
};

/* Gives CKR_ATTRIBUTE_VALUE_INVALID unless the bytes are the one encoding of a point on the curve. */
MUST_CHECK CK_RV ed25519_from_point(const uint8_t point[ED25519_KEY_SIZE], struct ed25519_key **key);
MUST_CHECK CK_RV ed25519_from_seed(const uint8_t seed[ED25519_KEY_SIZE], struct ed25519_key **key);

/* Wipes and releases the key. NULL is ignored. */
void ed25519_free(struct ed25519_key *key);

MUST_CHECK CK_RV ed25519_sign(const struct ed25519_key *key, const uint8_t *message, size_t size,
                              uint8_t signature[ED25519_SIGNATURE_SIZE]);

/* Refuses with CKR_SIGNATURE_INVALID. */
MUST_CHECK CK_RV ed25519_verify(const struct ed25519_key *key, const uint8_t *message, size_t size,
                                const uint8_t signature[ED25519_SIGNATURE_SIZE]);

#endif
