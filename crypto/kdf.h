/* Key derivation functions. */
#ifndef CRYPTO_KDF_H
#define CRYPTO_KDF_H

#include "crypto/digest.h"

enum { KDF_HKDF_MAX_INFO = 1024 }; /* the most that every OpenSSL takes */

/* That of ANSI X9.63 (SEC 1, 3.6.1), with SHA-1 or SHA-2. */
void kdf_x963(const struct digest_algorithm *hash, const uint8_t *secret, size_t secret_size,
              const uint8_t *shared, size_t shared_size, uint8_t *out, size_t size);

/* The two steps of HKDF (RFC 5869). The first writes as many bytes as the hash does. */
MUST_CHECK CK_RV kdf_hkdf_extract(const struct digest_algorithm *hash, const uint8_t *secret,
                                  size_t secret_size, const uint8_t *salt, size_t salt_size, uint8_t *out);
MUST_CHECK CK_RV kdf_hkdf_expand(const struct digest_algorithm *hash, const uint8_t *key, size_t key_size,
                                 const uint8_t *info, size_t info_size, uint8_t *out, size_t size);

#endif
