/* ML-KEM. A ciphertext has the output_size of the key's set. */
#ifndef CRYPTO_LATTICE_ML_KEM_H
#define CRYPTO_LATTICE_ML_KEM_H

#include "crypto/lattice/key.h"

enum { ML_KEM_SECRET_SIZE = 32 };

MUST_CHECK CK_RV ml_kem_encapsulate(const struct lattice_key *key, uint8_t *ciphertext,
                                    uint8_t secret[ML_KEM_SECRET_SIZE]);

/* A ciphertext that is not for the key gives an unrelated secret, and no error (implicit rejection). */
MUST_CHECK CK_RV ml_kem_decapsulate(const struct lattice_key *key, const uint8_t *ciphertext,
                                    uint8_t secret[ML_KEM_SECRET_SIZE]);

#endif
