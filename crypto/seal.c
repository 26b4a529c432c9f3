#include "crypto/seal.h"

#include "common/log.h"
#include "crypto/hmac.h"
#include "crypto/library.h"
#include "crypto/random.h"

#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

enum direction { DECRYPT, ENCRYPT };

/* Writes the tag when encrypting, and checks it when decrypting. */
static CK_RV run_gcm(enum direction direction, const uint8_t *key, const uint8_t *nonce,
                     const struct buffer *context, const uint8_t *in, size_t size, uint8_t *out, uint8_t *tag)
{
    CK_RV rv = CKR_FUNCTION_FAILED;
    int length = 0;

    if (size > INT_MAX || context->size > INT_MAX)
        return fail(CKR_DATA_LEN_RANGE, "too many bytes for one AES-GCM message");

    crypto_library_enter();
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(crypto_library_context(), "AES-256-GCM", NULL);
    EVP_CIPHER_CTX *gcm = EVP_CIPHER_CTX_new();
    if (!cipher || !gcm || !EVP_CipherInit_ex2(gcm, cipher, key, nonce, direction == ENCRYPT, NULL))
        goto out;
    if (context->size && !EVP_CipherUpdate(gcm, NULL, &length, context->data, (int)context->size))
        goto out;
    if (size && !EVP_CipherUpdate(gcm, out, &length, in, (int)size))
        goto out;
    if (direction == ENCRYPT) {
        if (EVP_CipherFinal_ex(gcm, out + size, &length) &&
            EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_GET_TAG, SEAL_TAG_SIZE, tag) > 0)
            rv = CKR_OK;
    } else if (EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_SET_TAG, SEAL_TAG_SIZE, tag) > 0) {
        rv = EVP_CipherFinal_ex(gcm, out + size, &length) ? CKR_OK : CKR_ENCRYPTED_DATA_INVALID;
    }
out:
    EVP_CIPHER_CTX_free(gcm);
    EVP_CIPHER_free(cipher);
    crypto_library_leave();
    if (rv == CKR_FUNCTION_FAILED)
        log_error("OpenSSL could not run AES-256-GCM");
    return rv;
}

CK_RV seal_encrypt(const uint8_t key[SEAL_KEY_SIZE], const struct buffer *context, const void *plain,
                   size_t size, struct buffer *sealed)
{
    uint8_t *nonce = buffer_extend(sealed, size + SEAL_OVERHEAD);
    if (!nonce || context->failed)
        return fail(CKR_HOST_MEMORY, "no memory to seal %zu bytes", size);

    CK_RV rv = random_bytes(nonce, SEAL_NONCE_SIZE);
    if (rv != CKR_OK)
        return rv;
    uint8_t *text = nonce + SEAL_NONCE_SIZE;
    return run_gcm(ENCRYPT, key, nonce, context, plain, size, text, text + size);
}

CK_RV seal_decrypt(const uint8_t key[SEAL_KEY_SIZE], const struct buffer *context, const uint8_t *sealed,
                   size_t size, struct buffer *plain)
{
    uint8_t tag[SEAL_TAG_SIZE];
    CK_RV rv;

    if (size < SEAL_OVERHEAD)
        return CKR_ENCRYPTED_DATA_INVALID;
    memcpy(tag, sealed + size - SEAL_TAG_SIZE, sizeof tag);
    size -= SEAL_OVERHEAD;

    uint8_t *out = buffer_extend(plain, size);
    if (plain->failed || context->failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to unseal %zu bytes", size);
    else
        rv = run_gcm(DECRYPT, key, sealed, context, sealed + SEAL_NONCE_SIZE, size, out, tag);
    if (rv != CKR_OK)
        buffer_clear(plain);
    return rv;
}

void seal_mac(const uint8_t key[SEAL_KEY_SIZE], const void *data, size_t size, uint8_t mac[SEAL_MAC_SIZE])
{
    struct hmac hmac;

    hmac_init(&hmac, &digest_sha256, key, SEAL_KEY_SIZE);
    hmac_update(&hmac, data, size);
    hmac_final(&hmac, mac);
}
