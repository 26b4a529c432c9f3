#include "crypto/cmac.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>

/* Closes the bracket of crypto/openssl/context.h. */
static CK_RV leave(bool done)
{
    crypto_context_leave();
    secret_wipe_stack(SECRET_STACK_SHALLOW);
    return done ? CKR_OK : fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not run CMAC");
}

CK_RV cmac_new(const uint8_t *key, size_t size, EVP_MAC_CTX **cmac)
{
    int nid = size == 16 ? NID_aes_128_cbc : size == 24 ? NID_aes_192_cbc : NID_aes_256_cbc;
    *cmac = NULL;
    CK_RV rv = direct_check_cipher(nid, "CMAC");
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    OSSL_PARAM given[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_CIPHER, (char *)OBJ_nid2sn(nid), 0), OSSL_PARAM_END
    };
    EVP_MAC *algorithm = EVP_MAC_fetch(crypto_context_get(), "CMAC", NULL);
    *cmac = algorithm ? EVP_MAC_CTX_new(algorithm) : NULL;
    EVP_MAC_free(algorithm);
    return leave(*cmac && EVP_MAC_init(*cmac, key, size, given));
}

CK_RV cmac_copy(const EVP_MAC_CTX *original, EVP_MAC_CTX **cmac)
{
    crypto_context_enter();
    *cmac = EVP_MAC_CTX_dup(original);
    return leave(*cmac != NULL);
}

CK_RV cmac_update(EVP_MAC_CTX *cmac, const uint8_t *data, size_t size)
{
    crypto_context_enter();
    return leave(EVP_MAC_update(cmac, data, size));
}

CK_RV cmac_final(EVP_MAC_CTX *cmac, uint8_t mac[AES_BLOCK_BYTES])
{
    size_t size = 0;
    crypto_context_enter();
    return leave(EVP_MAC_final(cmac, mac, &size, AES_BLOCK_BYTES));
}

void cmac_free(EVP_MAC_CTX *cmac)
{
    EVP_MAC_CTX_free(cmac);
}
