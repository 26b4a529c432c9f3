/* PKCS#1 v1.5 padding (RFC 8017, 7.2 and 9.2). A block is as long as the modulus and overlaps no input. */
#ifndef CRYPTO_RSA_PKCS1_H
#define CRYPTO_RSA_PKCS1_H

#include "crypto/digest.h"
#include "crypto/rsa/key.h"

/* A message is at least this much shorter than its block. */
enum { PKCS1_OVERHEAD = 11 };

/*
 * With a hash, data is its digest and gets a DigestInfo; with NULL, data is signed as it is.
 * Gives CKR_DATA_LEN_RANGE if it is too long, or is not of the hash's size.
 */
MUST_CHECK CK_RV pkcs1_signature_pad(const struct digest_algorithm *hash, const uint8_t *data, size_t size,
                                     uint8_t *block, size_t block_size);

/* As above, and CKR_SIGNATURE_INVALID unless block is the padding of data. */
MUST_CHECK CK_RV pkcs1_signature_verify(const struct digest_algorithm *hash, const uint8_t *data, size_t size,
                                        const uint8_t *block, size_t block_size);

/* Points at the signed data inside block, or gives CKR_SIGNATURE_INVALID. */
MUST_CHECK CK_RV pkcs1_signature_recover(const uint8_t *block, size_t block_size, const uint8_t **data,
                                         size_t *size);

/* Gives CKR_DATA_LEN_RANGE if the message is too long. */
MUST_CHECK CK_RV pkcs1_encryption_pad(const uint8_t *message, size_t size, uint8_t *block, size_t block_size);

/*
 * Unpads block, the raw decryption of ciphertext under the private key, and returns the message's length.
 * It cannot fail: bad padding yields a substitute that depends only on the key and the ciphertext (implicit
 * rejection, draft-irtf-cfrg-rsa-guidance). message needs room for rsa_key_size() - PKCS1_OVERHEAD bytes,
 * all of which are written. The caller wipes block.
 */
size_t pkcs1_encryption_unpad(const struct rsa_key *key, const uint8_t *ciphertext, const uint8_t *block,
                              uint8_t *message);

#endif
