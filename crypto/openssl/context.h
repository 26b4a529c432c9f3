/*
 * The module's private OpenSSL library context, which keeps the host's providers and policies out.
 *
 * It does not keep a host's default ENGINE out: RAND_*, BN_rand*, BN_check_prime, RSA_new and the EVP
 * initialisers all consult it. Draw random bytes from crypto/random.h, hash with crypto/digest.h, and reach
 * other algorithms through crypto/openssl/direct.h.
 */
#ifndef CRYPTO_OPENSSL_CONTEXT_H
#define CRYPTO_OPENSSL_CONTEXT_H

#include "common/cryptoki.h"

#include <openssl/types.h>

/* Calls nest. A forked child calls it again, and gets a context of its own. */
MUST_CHECK CK_RV crypto_context_open(void);

/* Safe in an exit handler, even one that runs after OpenSSL's own. */
void crypto_context_close(void);

/* Valid between open and close. Keep nothing fetched from it in a static: a forked child's differs. */
OSSL_LIB_CTX *crypto_context_get(void);

/* The default provider in that context, for crypto/openssl/direct.h. */
const OSSL_PROVIDER *crypto_context_provider(void);

/* Bracket every use of OpenSSL, so that the thread's error queue stays as the host left it. They nest. */
void crypto_context_enter(void);
void crypto_context_leave(void);

/* After OpenSSL has failed: CKR_HOST_MEMORY if an allocation in the last bracket did, and otherwise rv. */
CK_RV crypto_context_failure(CK_RV rv);

#endif
