/* ML-DSA signatures. They are of mu, the hash of the key, the context and the message (FIPS 204, 6.2). */
#ifndef CRYPTO_LATTICE_ML_DSA_H
#define CRYPTO_LATTICE_ML_DSA_H

#include "crypto/digest.h"
#include "crypto/lattice/key.h"

enum { ML_DSA_MU_SIZE = 64, ML_DSA_MAX_CONTEXT = 255, ML_DSA_MAX_SIGNATURE = 4627 };

struct ml_dsa_options {
    const struct digest_algorithm *prehash; /* NULL unless it is HashML-DSA */
    bool deterministic;
    uint8_t context_size;
    uint8_t context[ML_DSA_MAX_CONTEXT];
};

/* Feeds a new SHAKE256 what comes before the message, or before its prehash. After that, its result is mu. */
void ml_dsa_start_mu(struct digest *shake256, const struct lattice_key *key,
                     const struct ml_dsa_options *options);

/* The signature has been verified. On failure it is wiped. */
MUST_CHECK CK_RV ml_dsa_sign(const struct lattice_key *key, const uint8_t mu[ML_DSA_MU_SIZE],
                             bool deterministic, uint8_t *signature);

/* Refuses with CKR_SIGNATURE_INVALID. */
MUST_CHECK CK_RV ml_dsa_verify(const struct lattice_key *key, const uint8_t mu[ML_DSA_MU_SIZE],
                               const uint8_t *signature);

#endif
