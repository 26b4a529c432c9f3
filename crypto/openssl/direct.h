/*
 * The algorithms of OpenSSL's default provider, called without EVP. EVP would offer each key to a host's
 * default ENGINE first, and takes shared locks to find an algorithm.
 */
#ifndef CRYPTO_OPENSSL_DIRECT_H
#define CRYPTO_OPENSSL_DIRECT_H

#include "common/cryptoki.h"

#include <openssl/core_dispatch.h>

struct direct_algorithm {
    int operation; /* OSSL_OP_CIPHER and the like */
    const char *name;
    const OSSL_DISPATCH *_Atomic functions; /* a constant of libcrypto, so good in a forked child too */
};

/* The entry for one of an algorithm's functions. It holds NULL if the provider lacks either. */
const OSSL_DISPATCH *direct_function(struct direct_algorithm *algorithm, int function);

/* The first argument of the functions that make a context or a key. */
void *direct_provider_context(void);

/*
 * Some of the provider's algorithms hand their key to a hash or a cipher through EVP, with no way round an
 * ENGINE that offers it. These refuse with CKR_FUNCTION_FAILED if there is one.
 */
MUST_CHECK CK_RV direct_check_hash(int nid, const char *algorithm);
MUST_CHECK CK_RV direct_check_cipher(int nid, const char *algorithm);

#endif
