/* OAEP padding (RFC 8017, 7.1). A block is as long as the modulus and overlaps no input. */
#ifndef CRYPTO_RSA_OAEP_H
#define CRYPTO_RSA_OAEP_H

#include "crypto/digest.h"

struct oaep_params {
    const struct digest_algorithm *hash;
    const struct digest_algorithm *mgf_hash;
    uint8_t label_digest[DIGEST_MAX_SIZE];
};

/* The label is hashed here and need not be kept. */
CK_RV oaep_params_init(struct oaep_params *params, const struct digest_algorithm *hash,
                       const struct digest_algorithm *mgf_hash, const void *label, size_t label_size);

/* A message is at least this much shorter than its block. A smaller block gives CKR_KEY_SIZE_RANGE below. */
size_t oaep_overhead(const struct oaep_params *params);

/* Gives CKR_DATA_LEN_RANGE if the message is too long. */
MUST_CHECK CK_RV oaep_pad(const struct oaep_params *params, const uint8_t *message, size_t size,
                          uint8_t *block, size_t block_size);

/*
 * Gives CKR_ENCRYPTED_DATA_INVALID for every kind of bad padding, in the same time. message needs room for
 * block_size - oaep_overhead() bytes, all of which are written. The caller wipes block.
 */
MUST_CHECK CK_RV oaep_unpad(const struct oaep_params *params, const uint8_t *block, size_t block_size,
                            uint8_t *message, size_t *size);

#endif
