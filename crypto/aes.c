#include "crypto/aes.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <openssl/core_names.h>
#include <openssl/params.h>

#define CIPHER(text)                                                                                         \
    {                                                                                                        \
        .operation = OSSL_OP_CIPHER, .name = (text)                                                          \
    }
#define KEY_SIZES(mode)                                                                                      \
    {                                                                                                        \
        CIPHER("AES-128-" mode), CIPHER("AES-192-" mode), CIPHER("AES-256-" mode)                            \
    }
#define FUNCTION(aes, name, ID)                                                                              \
    OSSL_FUNC_cipher_##name(direct_function((aes)->algorithm, OSSL_FUNC_CIPHER_##ID))

static struct direct_algorithm algorithms[AES_MODES][3] = {
    [AES_MODE_ECB] = KEY_SIZES("ECB"),
    [AES_MODE_CBC] = KEY_SIZES("CBC"),
    [AES_MODE_CTR] = KEY_SIZES("CTR"),
    [AES_MODE_GCM] = KEY_SIZES("GCM"),
};

/* Closes the bracket of crypto/openssl/context.h. */
static CK_RV leave(const struct aes *aes, bool done)
{
    crypto_context_leave();
    return done ? CKR_OK
                : fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not run %s",
                       aes->algorithm->name);
}

CK_RV aes_begin(struct aes *aes, const struct aes_setup *setup)
{
    *aes = (struct aes){ 0 };
    if (!aes_is_key_size(setup->key_size))
        return fail(CKR_KEY_SIZE_RANGE, "AES has no key of %zu bytes", setup->key_size);
    aes->algorithm = &algorithms[setup->mode][setup->key_size / 8 - 2];
    OSSL_FUNC_cipher_newctx_fn *new_context = FUNCTION(aes, newctx, NEWCTX);
    OSSL_FUNC_cipher_encrypt_init_fn *init = setup->encrypts ? FUNCTION(aes, encrypt_init, ENCRYPT_INIT)
                                                             : FUNCTION(aes, decrypt_init, DECRYPT_INIT);
    unsigned padding = 0;
    OSSL_PARAM unpadded[] = { OSSL_PARAM_uint(OSSL_CIPHER_PARAM_PADDING, &padding), OSSL_PARAM_END };

    crypto_context_enter();
    aes->context = new_context ? new_context(direct_provider_context()) : NULL;
    return leave(aes, aes->context && init(aes->context, setup->key, setup->key_size, setup->iv,
                                           setup->iv_size, setup->mode == AES_MODE_GCM ? NULL : unpadded));
}

CK_RV aes_run(const struct aes *aes, const uint8_t *in, size_t size, uint8_t *out)
{
    size_t written = 0;
    if (size == 0)
        return CKR_OK;
    crypto_context_enter();
    return leave(aes, FUNCTION(aes, update, UPDATE)(aes->context, out, &written, size, in, size) &&
                          written == size);
}

void aes_end(struct aes *aes)
{
    if (aes->context)
        FUNCTION(aes, freectx, FREECTX)(aes->context);
    aes->context = NULL;
    secret_wipe_stack(SECRET_STACK_SHALLOW);
}

CK_RV aes_once(const struct aes_setup *setup, const uint8_t *in, size_t size, uint8_t *out)
{
    struct aes aes;
    CK_RV rv = aes_begin(&aes, setup);
    if (rv == CKR_OK)
        rv = aes_run(&aes, in, size, out);
    aes_end(&aes);
    return rv;
}

CK_RV aes_gcm_associate(const struct aes *aes, const uint8_t *data, size_t size)
{
    return aes_run(aes, data, size, NULL);
}

static bool finish_gcm(const struct aes *aes)
{
    uint8_t nothing[AES_BLOCK_BYTES];
    size_t written = 0;
    return FUNCTION(aes, final, FINAL)(aes->context, nothing, &written, sizeof nothing);
}

CK_RV aes_gcm_make_tag(const struct aes *aes, uint8_t *tag, size_t size)
{
    OSSL_PARAM wanted[] = { OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, size), OSSL_PARAM_END };
    crypto_context_enter();
    return leave(aes, finish_gcm(aes) && FUNCTION(aes, get_ctx_params, GET_CTX_PARAMS)(aes->context, wanted));
}

CK_RV aes_gcm_check_tag(const struct aes *aes, const uint8_t *tag, size_t size)
{
    OSSL_PARAM given[] = { OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)tag, size),
                           OSSL_PARAM_END };
    crypto_context_enter();
    bool taken = FUNCTION(aes, set_ctx_params, SET_CTX_PARAMS)(aes->context, given);
    bool right = taken && finish_gcm(aes);
    CK_RV rv = leave(aes, taken);
    return rv == CKR_OK && !right ? CKR_ENCRYPTED_DATA_INVALID : rv;
}
