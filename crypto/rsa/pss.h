/* PSS padding (RFC 8017, 9.1). bits is the modulus's length, and a block has (bits + 7) / 8 bytes. */
#ifndef CRYPTO_RSA_PSS_H
#define CRYPTO_RSA_PSS_H

#include "crypto/digest.h"

struct pss_params {
    const struct digest_algorithm *hash;
    const struct digest_algorithm *mgf_hash;
    size_t salt_size;
};

/* Whether the digest and the salt fit the modulus.
 * If not, the calls below give CKR_MECHANISM_PARAM_INVALID. */
bool pss_fits(const struct pss_params *params, size_t bits);

/* Both give CKR_DATA_LEN_RANGE unless digest_size is that of params->hash. */
MUST_CHECK CK_RV pss_pad(const struct pss_params *params, const uint8_t *digest, size_t digest_size,
                         uint8_t *block, size_t bits);

/* Gives CKR_SIGNATURE_INVALID unless block is a padding of digest with exactly this length of salt. */
MUST_CHECK CK_RV pss_verify(const struct pss_params *params, const uint8_t *digest, size_t digest_size,
                            const uint8_t *block, size_t bits);

#endif
