#include "crypto/seal.h"

#include "common/log.h"
#include "crypto/aes.h"
#include "crypto/hmac.h"
#include "crypto/random.h"

#include <string.h>

enum direction { DECRYPT, ENCRYPT };

/* Writes the tag when encrypting, and checks it when decrypting. */
static CK_RV run_gcm(enum direction direction, const uint8_t *key, const uint8_t *nonce,
                     const struct buffer *context, const uint8_t *in, size_t size, uint8_t *out, uint8_t *tag)
{
    struct aes_setup setup = { .mode = AES_MODE_GCM,
                               .encrypts = direction == ENCRYPT,
                               .key = key,
                               .key_size = SEAL_KEY_SIZE,
                               .iv = nonce,
                               .iv_size = SEAL_NONCE_SIZE };
    struct aes aes;
    CK_RV rv = aes_begin(&aes, &setup);
    if (rv == CKR_OK)
        rv = aes_gcm_associate(&aes, context->data, context->size);
    if (rv == CKR_OK)
        rv = aes_run(&aes, in, size, out);
    if (rv == CKR_OK)
        rv = setup.encrypts ? aes_gcm_make_tag(&aes, tag, SEAL_TAG_SIZE)
                            : aes_gcm_check_tag(&aes, tag, SEAL_TAG_SIZE);
    aes_end(&aes);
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
