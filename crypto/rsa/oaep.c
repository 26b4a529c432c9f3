/* A block is: 0x00, the masked seed, the masked data (the label's digest, zeros, 0x01, the message). */
#include "crypto/rsa/oaep.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/ct.h"
#include "crypto/random.h"
#include "crypto/rsa/key.h"
#include "crypto/rsa/mgf1.h"

#include <string.h>

CK_RV oaep_params_init(struct oaep_params *params, const struct digest_algorithm *hash,
                       const struct digest_algorithm *mgf_hash, const void *label, size_t label_size)
{
    *params = (struct oaep_params){ .hash = hash, .mgf_hash = mgf_hash };
    return digest_once(hash, label, label_size, params->label_digest);
}

size_t oaep_overhead(const struct oaep_params *params)
{
    return 2 * params->hash->size + 2;
}

static CK_RV oaep_check_block(const struct oaep_params *params, size_t block_size)
{
    if (block_size < oaep_overhead(params) || block_size > RSA_MAX_BYTES)
        return fail(CKR_KEY_SIZE_RANGE, "OAEP with %s does not fit a modulus of %zu bytes",
                    params->hash->name, block_size);
    return CKR_OK;
}

CK_RV oaep_pad(const struct oaep_params *params, const uint8_t *message, size_t size, uint8_t *block,
               size_t block_size)
{
    CK_RV rv = oaep_check_block(params, block_size);

    if (rv != CKR_OK)
        return rv;
    if (size > block_size - oaep_overhead(params))
        return fail(CKR_DATA_LEN_RANGE, "OAEP with %s and this key takes up to %zu bytes, not %zu",
                    params->hash->name, block_size - oaep_overhead(params), size);
    size_t seed_size = params->hash->size;
    size_t data_size = block_size - seed_size - 1;
    uint8_t *seed = block + 1;
    uint8_t *data = seed + seed_size;

    memset(block, 0, block_size);
    if ((rv = random_bytes(seed, seed_size)) != CKR_OK)
        return rv;
    memcpy(data, params->label_digest, seed_size);
    data[data_size - size - 1] = 0x01;
    if (size != 0)
        memcpy(data + data_size - size, message, size);
    rv = mgf1_apply(params->mgf_hash, seed, seed_size, data, data_size);
    return rv == CKR_OK ? mgf1_apply(params->mgf_hash, data, data_size, seed, seed_size) : rv;
}

/*
 * Secret: the block, which check fails, and the message's length. Public: the sizes of block and hash.
 * Nothing is logged, so that even the verdict leaves only in the return code.
 */
CK_RV oaep_unpad(const struct oaep_params *params, const uint8_t *block, size_t block_size, uint8_t *message,
                 size_t *size)
{
    uint8_t plain[RSA_MAX_BYTES];
    CK_RV rv = oaep_check_block(params, block_size);

    *size = 0;
    if (rv != CKR_OK)
        return rv;
    size_t seed_size = params->hash->size;
    size_t data_size = block_size - seed_size - 1;
    size_t room = block_size - oaep_overhead(params);
    uint8_t *seed = plain + 1;
    uint8_t *data = seed + seed_size;

    memcpy(plain, block, block_size);
    if ((rv = mgf1_apply(params->mgf_hash, data, data_size, seed, seed_size)) != CKR_OK ||
        (rv = mgf1_apply(params->mgf_hash, seed, seed_size, data, data_size)) != CKR_OK) {
        secret_wipe(plain, block_size);
        return rv;
    }

    size_t good = ct_mask_zero(plain[0]) & ct_mask_same_bytes(data, params->label_digest, seed_size);
    size_t in_message = 0;
    size_t length = 0;

    for (size_t i = seed_size; i < data_size; i++) {
        size_t is_marker = ct_mask_equal(data[i], 0x01);

        length += in_message & 1;
        good &= in_message | is_marker | ct_mask_zero(data[i]);
        in_message |= is_marker;
    }
    good &= in_message;

    *size = length & good;
    memcpy(message, data + data_size - room, room);
    ct_keep_tail(message, room, *size);
    secret_wipe(plain, block_size);
    return ct_select(good, CKR_OK, CKR_ENCRYPTED_DATA_INVALID);
}
