/* The key derivation function of ANSI X9.63 (SEC 1, 3.6.1), with SHA-1 or SHA-2. */
#ifndef CRYPTO_KDF_H
#define CRYPTO_KDF_H

#include "crypto/digest.h"

void kdf_x963(const struct digest_algorithm *hash, const uint8_t *secret, size_t secret_size,
              const uint8_t *shared, size_t shared_size, uint8_t *out, size_t size);

#endif
