/* ECDSA over a digest of any length. A signature is r and then s, each of curve->size bytes. */
#ifndef CRYPTO_EC_ECDSA_H
#define CRYPTO_EC_ECDSA_H

#include "crypto/ec/key.h"

MUST_CHECK CK_RV ecdsa_sign(const struct ec_key *key, const uint8_t *digest, size_t size, uint8_t *signature);

/* Refuses with CKR_SIGNATURE_INVALID. */
MUST_CHECK CK_RV ecdsa_verify(const struct ec_key *key, const uint8_t *digest, size_t size,
                              const uint8_t *signature);

#endif
