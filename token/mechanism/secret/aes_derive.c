/* Keys that are derived by encrypting data, with ECB or CBC. The key is the start of the ciphertext. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "token/limits.h"

enum { BLOCK = AES_BLOCK_BYTES };

PARAMETER_LAYOUT(ecb_layout, CK_KEY_DERIVATION_STRING_DATA,
                 PARAMETER_POINTER(CK_KEY_DERIVATION_STRING_DATA, pData, ulLen, NULL));

PARAMETER_LAYOUT(cbc_layout, CK_AES_CBC_ENCRYPT_DATA_PARAMS,
                 PARAMETER_MEMBER(BYTES, CK_AES_CBC_ENCRYPT_DATA_PARAMS, iv),
                 PARAMETER_POINTER(CK_AES_CBC_ENCRYPT_DATA_PARAMS, pData, length, NULL));

/* With no iv the mode is ECB. */
static CK_RV encrypt(const struct secret_material *key, const uint8_t *iv, struct bytes data, size_t size,
                     struct buffer *secret)
{
    if (!data.data || data.size == 0 || data.size % BLOCK != 0 || data.size > LIMIT_SECRET_SIZE)
        return fail(CKR_MECHANISM_PARAM_INVALID, "the data must be 1 to %d whole blocks of %d bytes",
                    LIMIT_SECRET_SIZE / BLOCK, BLOCK);
    if (size > data.size)
        return fail(CKR_MECHANISM_PARAM_INVALID, "%zu bytes of data cannot give a key of %zu", data.size,
                    size);
    struct aes_setup setup = { .mode = iv ? AES_MODE_CBC : AES_MODE_ECB,
                               .encrypts = true,
                               .key = key->value,
                               .key_size = key->size,
                               .iv = iv,
                               .iv_size = iv ? BLOCK : 0 };
    struct buffer whole = { 0 };
    CK_RV rv = buffer_extend(&whole, data.size) ? aes_once(&setup, data.data, data.size, whole.data) : CKR_OK;
    if (rv == CKR_OK && !whole.failed)
        buffer_put(secret, whole.data, size ? size : data.size);
    if (whole.failed || secret->failed)
        rv = fail(CKR_HOST_MEMORY, "no memory for a derived secret");
    buffer_clear(&whole);
    return rv;
}

static CK_RV derive_ecb(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                        size_t size, struct buffer *secret)
{
    CK_KEY_DERIVATION_STRING_DATA asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    return rv == CKR_OK ? encrypt(material, NULL, (struct bytes){ asked.pData, asked.ulLen }, size, secret)
                        : rv;
}

static CK_RV derive_cbc(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                        size_t size, struct buffer *secret)
{
    CK_AES_CBC_ENCRYPT_DATA_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    return rv == CKR_OK
               ? encrypt(material, asked.iv, (struct bytes){ asked.pData, asked.length }, size, secret)
               : rv;
}

const struct scheme aes_ecb_derive_scheme = { .family = &aes_family,
                                              .parameter = &ecb_layout,
                                              .derive = derive_ecb };
const struct scheme aes_cbc_derive_scheme = { .family = &aes_family,
                                              .parameter = &cbc_layout,
                                              .derive = derive_cbc };
