/*
 * Moves the digits of long-lived secret numbers from OpenSSL's heap into secret memory. A protected number
 * can be read by any BN_* function, and must not be changed or freed by one.
 */
#ifndef CRYPTO_OPENSSL_BIGNUM_SECRET_H
#define CRYPTO_OPENSSL_BIGNUM_SECRET_H

#include "common/cryptoki.h"

#include <openssl/bn.h>
#include <stdbool.h>

/* Tries this OpenSSL on a public number, so that bignum_secret_exposed is right before any key is used. */
MUST_CHECK CK_RV bignum_secret_probe(void);

/* Whether this process has to leave digits on OpenSSL's heap, because it does not know their layout. */
bool bignum_secret_exposed(void);

/* False if memory runs out. Under an OpenSSL that we do not know, they succeed and move nothing. */
MUST_CHECK bool bignum_secret_protect(BIGNUM *number);
MUST_CHECK bool bignum_secret_protect_montgomery(BN_MONT_CTX *montgomery, const BIGNUM *modulus, BN_CTX *ctx);

/* Wipe what was moved, if anything, before OpenSSL frees the rest. NULL is ignored. */
void bignum_secret_release(BIGNUM *number);
void bignum_secret_release_montgomery(BN_MONT_CTX *montgomery);

#endif
