/* What RSA needs of OpenSSL's numbers beyond arithmetic, with randomness from crypto/random.h alone. */
#ifndef CRYPTO_OPENSSL_BIGNUM_H
#define CRYPTO_OPENSSL_BIGNUM_H

#include "common/cryptoki.h"

#include <openssl/bn.h>
#include <stdbool.h>

/* Opens a bracket of crypto/openssl/context.h and returns temporaries for it. After NULL, still call
 * bignum_leave. */
BN_CTX *bignum_enter(void);

/* Wipes and releases the temporaries, and closes the bracket. */
void bignum_leave(BN_CTX *ctx);

/* Logs and returns the code for a failed BN_* call. On valid operands they fail only for want of memory. */
CK_RV bignum_failure(void);

/* Draws from 2 to limit - 2, with a bias below 2^-128. limit is at least 5, and of at most RSA_MAX_BITS. */
MUST_CHECK CK_RV bignum_random_base(BIGNUM *out, const BIGNUM *limit, BN_CTX *ctx);

/* Miller and Rabin's test. Each round lets at most a quarter of composites through. */
MUST_CHECK CK_RV bignum_is_prime(const BIGNUM *number, int rounds, BN_CTX *ctx, bool *prime);

/* A random prime with its top two bits set, whose predecessor shares no factor with the exponent. */
MUST_CHECK CK_RV bignum_generate_prime(BIGNUM *prime, int bits, const BIGNUM *exponent, BN_CTX *ctx);

#endif
