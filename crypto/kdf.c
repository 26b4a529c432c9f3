#include "crypto/kdf.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/hmac.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>

void kdf_x963(const struct digest_algorithm *hash, const uint8_t *secret, size_t secret_size,
              const uint8_t *shared, size_t shared_size, uint8_t *out, size_t size)
{
    uint8_t block[DIGEST_MAX_SIZE];
    for (size_t done = 0; done < size; done += hash->size) {
        uint32_t counter = htobe32((uint32_t)(done / hash->size + 1));
        struct digest digest;
        digest_init(&digest, hash);
        digest_update(&digest, secret, secret_size);
        digest_update(&digest, &counter, sizeof counter);
        if (shared_size > 0)
            digest_update(&digest, shared, shared_size);
        digest_final(&digest, block);
        memcpy(out + done, block, size - done < hash->size ? size - done : hash->size);
    }
    secret_wipe(block, sizeof block);
}

/* Not OpenSSL's, which frees its copy of the salt without wiping it. A salt may be a key. */
CK_RV kdf_hkdf_extract(const struct digest_algorithm *hash, const uint8_t *secret, size_t secret_size,
                       const uint8_t *salt, size_t salt_size, uint8_t *out)
{
    struct hmac hmac;
    hmac_init(&hmac, hash, salt, salt_size);
    hmac_update(&hmac, secret, secret_size);
    return hmac_final(&hmac, out);
}

CK_RV kdf_hkdf_expand(const struct digest_algorithm *hash, const uint8_t *key, size_t key_size,
                      const uint8_t *info, size_t info_size, uint8_t *out, size_t size)
{
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    OSSL_PARAM given[] = { OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
                           OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)hash->name, 0),
                           OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, key_size),
                           OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO,
                                                             info_size ? (void *)info : "", info_size),
                           OSSL_PARAM_END };
    crypto_context_enter();
    EVP_MD *digest = EVP_MD_fetch(crypto_context_get(), hash->name, NULL);
    CK_RV rv = digest ? direct_check_hash(EVP_MD_get_type(digest), "HKDF") : CKR_OK;
    EVP_KDF *algorithm = digest && rv == CKR_OK ? EVP_KDF_fetch(crypto_context_get(), "HKDF", NULL) : NULL;
    EVP_KDF_CTX *context = algorithm ? EVP_KDF_CTX_new(algorithm) : NULL;
    bool done = context && EVP_KDF_derive(context, out, size, given) > 0;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(algorithm);
    EVP_MD_free(digest);
    crypto_context_leave();
    secret_wipe_stack(SECRET_STACK_DEEP);
    if (rv == CKR_OK && !done)
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not run HKDF");
    return rv;
}
