/* Modular inverses, several times as fast as BN_mod_inverse or a power at the sizes of elliptic curves. */
#ifndef CRYPTO_EC_INVERSE_H
#define CRYPTO_EC_INVERSE_H

#include "common/cryptoki.h"

#include <openssl/bn.h>
#include <stdbool.h>

/*
 * Not in constant time: number must be public, or blinded by a uniformly random factor. It lies below the
 * modulus. False if it has no inverse, or there is no memory.
 */
MUST_CHECK bool inverse_of_public(BIGNUM *inverse, const BIGNUM *number, const BIGNUM *modulus, BN_CTX *ctx);

#endif
