/* The substitute message of implicit rejection (draft-irtf-cfrg-rsa-guidance). */
#ifndef CRYPTO_RSA_IMPLICIT_REJECTION_H
#define CRYPTO_RSA_IMPLICIT_REJECTION_H

#include "crypto/rsa/key.h"

/* Fills a block whose tail is the substitute for this ciphertext, and returns that tail's secret length. */
size_t implicit_rejection_derive(const struct rsa_key *key, const uint8_t *ciphertext, uint8_t *block);

#endif
