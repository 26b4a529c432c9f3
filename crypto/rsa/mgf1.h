/* The mask generation function of PSS and OAEP (RFC 8017, B.2.1). */
#ifndef CRYPTO_RSA_MGF1_H
#define CRYPTO_RSA_MGF1_H

#include "crypto/digest.h"

/* XORs the mask that seed generates into data. It fails only as digest_final does. */
CK_RV mgf1_apply(const struct digest_algorithm *hash, const uint8_t *seed, size_t seed_size, uint8_t *data,
                 size_t size);

#endif
