/* AES from OpenSSL's default provider. Input and output may be the same bytes. */
#ifndef CRYPTO_AES_H
#define CRYPTO_AES_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { AES_BLOCK_BYTES = 16, AES_GCM_MAX_IV_SIZE = 128 };

enum aes_mode { AES_MODE_ECB, AES_MODE_CBC, AES_MODE_CTR, AES_MODE_GCM, AES_MODES };

struct aes_setup {
    enum aes_mode mode;
    bool encrypts;
    const uint8_t *key, *iv;
    size_t key_size, iv_size;
};

struct aes {
    struct direct_algorithm *algorithm;
    void *context;
};

static inline bool aes_is_key_size(size_t size)
{
    return size == 16 || size == 24 || size == 32;
}

/* Pair with aes_end, whatever this returns. */
MUST_CHECK CK_RV aes_begin(struct aes *aes, const struct aes_setup *setup);

/* Writes as many bytes as it reads, which are whole blocks in ECB and CBC. Nothing is padded. */
MUST_CHECK CK_RV aes_run(const struct aes *aes, const uint8_t *in, size_t size, uint8_t *out);

/* Wipes the key. A zeroed struct is ignored. */
void aes_end(struct aes *aes);

/* The three above. */
MUST_CHECK CK_RV aes_once(const struct aes_setup *setup, const uint8_t *in, size_t size, uint8_t *out);

/* GCM: the associated data comes before aes_run, and the tag after it. */
MUST_CHECK CK_RV aes_gcm_associate(const struct aes *aes, const uint8_t *data, size_t size);
MUST_CHECK CK_RV aes_gcm_make_tag(const struct aes *aes, uint8_t *tag, size_t size);

/* Gives CKR_ENCRYPTED_DATA_INVALID, without logging, for a wrong tag. */
MUST_CHECK CK_RV aes_gcm_check_tag(const struct aes *aes, const uint8_t *tag, size_t size);

#endif
