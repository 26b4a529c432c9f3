/* A block is: 0x00, its type, at least eight bytes of filler, 0x00, the message. */
#include "crypto/rsa/pkcs1.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/ct.h"
#include "crypto/random.h"
#include "crypto/rsa/implicit_rejection.h"

#include <string.h>

enum { TYPE_SIGNATURE = 1, TYPE_ENCRYPTION = 2, FILLER_OFFSET = 2 };

/* Writes all but the filler and the prefix that goes before the message, and gives the filler's size. */
static CK_RV pkcs1_frame(uint8_t type, size_t prefix_size, const uint8_t *message, size_t size,
                         uint8_t *block, size_t block_size, size_t *filler_size)
{
    if (block_size < PKCS1_OVERHEAD + prefix_size || block_size > RSA_MAX_BYTES)
        return fail(CKR_KEY_SIZE_RANGE, "v1.5 padding does not fit a modulus of %zu bytes", block_size);
    if (size > block_size - PKCS1_OVERHEAD - prefix_size)
        return fail(CKR_DATA_LEN_RANGE, "v1.5 padding with this key takes up to %zu bytes, not %zu",
                    block_size - PKCS1_OVERHEAD - prefix_size, size);
    *filler_size = block_size - FILLER_OFFSET - 1 - prefix_size - size;
    block[0] = 0;
    block[1] = type;
    block[FILLER_OFFSET + *filler_size] = 0;
    if (size != 0)
        memcpy(block + block_size - size, message, size);
    return CKR_OK;
}

CK_RV pkcs1_signature_pad(const struct digest_algorithm *hash, const uint8_t *data, size_t size,
                          uint8_t *block, size_t block_size)
{
    size_t prefix_size = hash != NULL ? hash->prefix_size : 0;
    size_t filler_size;

    if (hash != NULL && size != hash->size)
        return fail(CKR_DATA_LEN_RANGE, "a %s digest has %zu bytes, not %zu", hash->name, hash->size, size);
    CK_RV rv = pkcs1_frame(TYPE_SIGNATURE, prefix_size, data, size, block, block_size, &filler_size);
    if (rv != CKR_OK)
        return rv;
    memset(block + FILLER_OFFSET, 0xff, filler_size);
    if (hash != NULL)
        memcpy(block + block_size - size - prefix_size, hash->prefix, prefix_size);
    return CKR_OK;
}

/* Encodes and compares, as RFC 8017, 8.2.2 asks: parsers of this padding have let forgeries through. */
CK_RV pkcs1_signature_verify(const struct digest_algorithm *hash, const uint8_t *data, size_t size,
                             const uint8_t *block, size_t block_size)
{
    uint8_t expected[RSA_MAX_BYTES];
    CK_RV rv = pkcs1_signature_pad(hash, data, size, expected, block_size);

    if (rv == CKR_OK && memcmp(expected, block, block_size) != 0)
        return fail(CKR_SIGNATURE_INVALID, "the signature does not match the data and the key");
    return rv;
}

CK_RV pkcs1_signature_recover(const uint8_t *block, size_t block_size, const uint8_t **data, size_t *size)
{
    size_t separator = FILLER_OFFSET;

    *data = NULL;
    *size = 0;
    while (separator < block_size && block[separator] == 0xff)
        separator++;
    if (separator >= block_size || separator + 1 < PKCS1_OVERHEAD || block[0] != 0 ||
        block[1] != TYPE_SIGNATURE || block[separator] != 0)
        return fail(CKR_SIGNATURE_INVALID, "the signature has no v1.5 padding under this key");
    *data = block + separator + 1;
    *size = block_size - separator - 1;
    return CKR_OK;
}

CK_RV pkcs1_encryption_pad(const uint8_t *message, size_t size, uint8_t *block, size_t block_size)
{
    uint8_t *filler = block + FILLER_OFFSET;
    size_t filler_size;
    CK_RV rv = pkcs1_frame(TYPE_ENCRYPTION, 0, message, size, block, block_size, &filler_size);

    if (rv != CKR_OK)
        return rv;
    rv = random_bytes(filler, filler_size);
    for (size_t i = 0; i < filler_size; i++) {
        while (rv == CKR_OK && filler[i] == 0)
            rv = random_bytes(&filler[i], 1);
    }
    return rv;
}

/* Secret: the block, whether its padding is good, and the message's length. Public: the ciphertext. */
size_t pkcs1_encryption_unpad(const struct rsa_key *key, const uint8_t *ciphertext, const uint8_t *block,
                              uint8_t *message)
{
    size_t block_size = rsa_key_size(key);
    size_t room = block_size - PKCS1_OVERHEAD;
    uint8_t substitute[RSA_MAX_BYTES];
    size_t substitute_length = implicit_rejection_derive(key, ciphertext, substitute);
    size_t in_message = 0;
    size_t length = 0;

    for (size_t i = FILLER_OFFSET; i < block_size; i++) {
        length += in_message & 1;
        in_message |= ct_mask_zero(block[i]);
    }
    size_t good = ct_mask_zero(block[0]) & ct_mask_equal(block[1], TYPE_ENCRYPTION) & in_message &
                  ~ct_mask_less(room, length);

    length = ct_select(good, length, substitute_length);
    for (size_t i = 0; i < room; i++)
        message[i] = (uint8_t)ct_select(good, block[PKCS1_OVERHEAD + i], substitute[PKCS1_OVERHEAD + i]);
    ct_keep_tail(message, room, length);
    secret_wipe(substitute, block_size);
    return length;
}
