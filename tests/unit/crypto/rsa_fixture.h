/* RSA keys for the tests of crypto/, made with OpenSSL's arithmetic alone.
 * All is freed when the case ends. */
#ifndef TESTS_UNIT_CRYPTO_RSA_FIXTURE_H
#define TESTS_UNIT_CRYPTO_RSA_FIXTURE_H

#include "crypto/rsa/key.h"

#include <openssl/evp.h>

#define PART(part) (1U << (part))
#define PUBLIC_PARTS (PART(RSA_N) | PART(RSA_E))
#define ALL_PARTS (PART(RSA_PARTS) - 1)

struct fixture {
    BIGNUM *parts[RSA_PARTS];
    size_t leading_zeros; /* put before every part on import */
};

BIGNUM *fixture_number(const char *hex);
BN_CTX *fixture_ctx(void);
struct rsa_integer fixture_integer(const BIGNUM *number, size_t leading_zeros);

/* The modulus has p_bits + q_bits bits. d is the inverse modulo (p - 1)(q - 1), so not the least one. */
struct fixture fixture_new(int p_bits, int q_bits, const BIGNUM *e);
struct fixture fixture_from_primes(const BIGNUM *p, const BIGNUM *q, const BIGNUM *e);

/* Passes the chosen parts to rsa_key_import or rsa_key_load. */
CK_RV fixture_build(CK_RV (*build)(const struct rsa_integer *, struct rsa_key **),
                    const struct fixture *fixture, unsigned chosen, struct rsa_key **key);
struct rsa_key *fixture_import(const struct fixture *fixture, unsigned chosen);
struct rsa_key *fixture_generate(size_t bits, const BIGNUM *e);

EVP_PKEY *fixture_evp(const struct fixture *fixture);

/* Compares both operations with BN_mod_exp, on edge values and on this many random blocks. */
void fixture_check_operations(const struct rsa_key *key, int random_blocks);

#endif
