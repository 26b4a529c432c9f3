/* X25519 (RFC 7748). Any 32 random bytes are a private key. */
#ifndef CRYPTO_EC_X25519_H
#define CRYPTO_EC_X25519_H

#include "common/cryptoki.h"

#include <stdint.h>

enum { X25519_SIZE = 32 };

MUST_CHECK CK_RV x25519_public_key(const uint8_t private_key[X25519_SIZE], uint8_t public_key[X25519_SIZE]);

/* CKR_ENCRYPTED_DATA_INVALID, which is not logged, for a peer's key of small order. */
MUST_CHECK CK_RV x25519_agree(const uint8_t private_key[X25519_SIZE], const uint8_t peer[X25519_SIZE],
                              uint8_t shared[X25519_SIZE]);

#endif
