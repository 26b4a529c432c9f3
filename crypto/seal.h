/* Authenticated encryption and keyed hashing for data at rest: AES-256-GCM and HMAC-SHA-256. */
#ifndef CRYPTO_SEAL_H
#define CRYPTO_SEAL_H

#include "common/buffer.h"
#include "common/cryptoki.h"

enum {
    SEAL_KEY_SIZE = 32,
    SEAL_NONCE_SIZE = 12,
    SEAL_TAG_SIZE = 16,
    SEAL_OVERHEAD = SEAL_NONCE_SIZE + SEAL_TAG_SIZE,
    SEAL_MAC_SIZE = 32,
};

/*
 * Appends nonce, ciphertext and tag to sealed. The context is authenticated and not stored.
 * Nonces are random, which limits a key to 2^32 seals (NIST SP 800-38D, 8.3).
 */
MUST_CHECK CK_RV seal_encrypt(const uint8_t key[SEAL_KEY_SIZE], const struct buffer *context,
                              const void *plain, size_t size, struct buffer *sealed);

/*
 * Fills the empty buffer plain. If the key, the context or any byte is wrong, leaves it empty and returns
 * CKR_ENCRYPTED_DATA_INVALID without logging: only the caller knows what that means.
 */
MUST_CHECK CK_RV seal_decrypt(const uint8_t key[SEAL_KEY_SIZE], const struct buffer *context,
                              const uint8_t *sealed, size_t size, struct buffer *plain);

void seal_mac(const uint8_t key[SEAL_KEY_SIZE], const void *data, size_t size, uint8_t mac[SEAL_MAC_SIZE]);

#endif
