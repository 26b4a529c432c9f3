/* RSA keys and the raw operations on the CPU. A key never changes and may be used by many threads at once. */
#ifndef CRYPTO_RSA_KEY_H
#define CRYPTO_RSA_KEY_H

#include "common/cryptoki.h"

#include <openssl/bn.h>
#include <stddef.h>
#include <stdint.h>

enum { RSA_MIN_BITS = 1024, RSA_MAX_BITS = 8192, RSA_MAX_BYTES = RSA_MAX_BITS / 8 };
enum { RSA_MIN_VERIFYING_BITS = 512 }; /* of a public key, for old signatures */

enum rsa_part { RSA_N, RSA_E, RSA_D, RSA_P, RSA_Q, RSA_DP, RSA_DQ, RSA_QINV, RSA_PARTS };

/* A big-endian integer, with or without leading zeros. An absent one has no data. */
struct rsa_integer {
    const uint8_t *data;
    size_t size;
};

struct rsa_key;

/*
 * Builds a key from untrusted parts: a public one from n and e, a private one if any other part is there.
 * Works out the parts that are absent (e only up to 65537), and keeps those that are given. Refuses with
 * CKR_TEMPLATE_INCOMPLETE, CKR_ATTRIBUTE_VALUE_INVALID for a part out of range, or CKR_TEMPLATE_INCONSISTENT
 * if the parts disagree.
 */
MUST_CHECK CK_RV rsa_key_import(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key);

/*
 * The same, for a caller that goes on to sign with the key. It leaves out the tests of the primes, which are
 * most of the cost: a private operation on a random value is Fermat's test of both.
 */
MUST_CHECK CK_RV rsa_key_import_for_trial(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key);

/* Builds a key from all the parts of one that was imported or generated before, without the costly checks. */
MUST_CHECK CK_RV rsa_key_load(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key);

/* An absent exponent means 65537.
 * Gives CKR_KEY_SIZE_RANGE or CKR_ATTRIBUTE_VALUE_INVALID for a bad request. */
MUST_CHECK CK_RV rsa_key_generate(size_t bits, struct rsa_integer exponent, struct rsa_key **key);

/* Wipes and releases the key. NULL is ignored. */
void rsa_key_free(struct rsa_key *key);

size_t rsa_key_bits(const struct rsa_key *key);

/* The length in bytes of the modulus, and so of every block. */
size_t rsa_key_size(const struct rsa_key *key);

/* The modulus as one big-endian block. */
const uint8_t *rsa_key_modulus(const struct rsa_key *key);

/* NULL for the secret parts of a public key. */
const BIGNUM *rsa_key_part(const struct rsa_key *key, enum rsa_part part);

/* out = in^e mod n. Gives CKR_DATA_INVALID unless in is below the modulus. The blocks may be the same. */
MUST_CHECK CK_RV rsa_key_public(const struct rsa_key *key, const uint8_t *in, uint8_t *out);

/* out = in^d mod n, blinded and checked; otherwise as above. Other layers go through queue/. */
MUST_CHECK CK_RV rsa_key_private(const struct rsa_key *key, const uint8_t *in, uint8_t *out);

#endif
