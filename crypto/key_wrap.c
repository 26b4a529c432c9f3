/* The provider's own wrapping ciphers look AES up in tables. Its ECB uses the processor's instructions. */
#include "crypto/key_wrap.h"

#include "common/log.h"

#include <openssl/modes.h>

struct block_cipher {
    struct aes aes;
    CK_RV rv;
};

static void run_block(const unsigned char in[AES_BLOCK_BYTES], unsigned char out[AES_BLOCK_BYTES],
                      const void *key)
{
    struct block_cipher *cipher = (void *)key;
    if (cipher->rv == CKR_OK)
        cipher->rv = aes_run(&cipher->aes, in, AES_BLOCK_BYTES, out);
}

CK_RV key_wrap_run(const struct aes_setup *setup, bool padded, const uint8_t *in, size_t size, uint8_t *out,
                   size_t *written)
{
    __typeof__(CRYPTO_128_wrap) *const ways[2][2] = { { CRYPTO_128_unwrap, CRYPTO_128_wrap },
                                                      { CRYPTO_128_unwrap_pad, CRYPTO_128_wrap_pad } };
    struct aes_setup blocks = *setup;
    struct block_cipher cipher;
    blocks.iv = NULL;
    blocks.iv_size = 0;
    *written = 0;
    if ((cipher.rv = aes_begin(&cipher.aes, &blocks)) == CKR_OK)
        *written = ways[padded][setup->encrypts](&cipher, setup->iv, out, in, size, run_block);
    aes_end(&cipher.aes);
    if (cipher.rv == CKR_OK && *written == 0)
        return fail(CKR_ENCRYPTED_DATA_INVALID, "the wrapping is damaged, or was made with another key");
    return cipher.rv;
}
