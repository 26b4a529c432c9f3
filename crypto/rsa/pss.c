#include "crypto/rsa/pss.h"

#include "common/log.h"
#include "crypto/random.h"
#include "crypto/rsa/key.h"
#include "crypto/rsa/mgf1.h"

#include <string.h>

enum { PSS_TRAILER = 0xbc };

/*
 * The encoding has one bit less than the modulus, so a whole byte less when bits is 8k + 1:
 *     [zero byte]  masked data (zeros, 0x01, salt)  hash  0xbc
 */
struct pss_layout {
    size_t data_offset;
    size_t data_size;
    size_t hash_offset;
    uint8_t top_mask; /* the bits of the data's first byte that may be set */
};

bool pss_fits(const struct pss_params *params, size_t bits)
{
    size_t size = (bits + 6) / 8;

    return size <= RSA_MAX_BYTES && params->salt_size <= size &&
           params->hash->size + params->salt_size + 2 <= size;
}

static CK_RV pss_lay_out(const struct pss_params *params, size_t digest_size, size_t bits,
                         struct pss_layout *layout)
{
    if (!pss_fits(params, bits))
        return fail(CKR_MECHANISM_PARAM_INVALID, "%s and a salt of %zu bytes do not fit a %zu-bit key",
                    params->hash->name, params->salt_size, bits);
    if (digest_size != params->hash->size)
        return fail(CKR_DATA_LEN_RANGE, "PSS with %s takes a digest of %zu bytes, not %zu",
                    params->hash->name, params->hash->size, digest_size);
    layout->data_offset = bits % 8 == 1;
    layout->hash_offset = (bits + 7) / 8 - params->hash->size - 1;
    layout->data_size = layout->hash_offset - layout->data_offset;
    layout->top_mask = (uint8_t)(0xff >> (7 - (bits - 2) % 8));
    return CKR_OK;
}

static CK_RV pss_hash(const struct pss_params *params, const uint8_t *digest, const uint8_t *salt,
                      uint8_t *out)
{
    static const uint8_t zeros[8];
    struct digest state;

    digest_init(&state, params->hash);
    digest_update(&state, zeros, sizeof(zeros));
    digest_update(&state, digest, params->hash->size);
    digest_update(&state, salt, params->salt_size);
    return digest_final(&state, out);
}

CK_RV pss_pad(const struct pss_params *params, const uint8_t *digest, size_t digest_size, uint8_t *block,
              size_t bits)
{
    struct pss_layout layout;
    CK_RV rv = pss_lay_out(params, digest_size, bits, &layout);

    if (rv != CKR_OK)
        return rv;
    uint8_t *data = block + layout.data_offset;
    uint8_t *hash = block + layout.hash_offset;
    uint8_t *salt = hash - params->salt_size;

    memset(block, 0, layout.hash_offset);
    salt[-1] = 0x01;
    if ((rv = random_bytes(salt, params->salt_size)) != CKR_OK)
        return rv;
    if ((rv = pss_hash(params, digest, salt, hash)) == CKR_OK)
        rv = mgf1_apply(params->mgf_hash, hash, digest_size, data, layout.data_size);
    data[0] &= layout.top_mask;
    hash[digest_size] = PSS_TRAILER;
    return rv;
}

static CK_RV pss_compare(const struct pss_params *params, const struct pss_layout *layout,
                         const uint8_t *digest, const uint8_t *block)
{
    const uint8_t *hash = block + layout->hash_offset;
    size_t marker = layout->data_size - params->salt_size - 1;
    uint8_t data[RSA_MAX_BYTES];
    uint8_t expected[DIGEST_MAX_SIZE];

    memcpy(data, block + layout->data_offset, layout->data_size);
    if ((layout->data_offset != 0 && block[0] != 0) || data[0] > layout->top_mask ||
        hash[params->hash->size] != PSS_TRAILER)
        return CKR_SIGNATURE_INVALID;

    CK_RV rv = mgf1_apply(params->mgf_hash, hash, params->hash->size, data, layout->data_size);
    if (rv != CKR_OK)
        return rv;
    data[0] &= layout->top_mask;
    for (size_t i = 0; i <= marker; i++) {
        if (data[i] != (i == marker))
            return CKR_SIGNATURE_INVALID;
    }
    rv = pss_hash(params, digest, data + marker + 1, expected);
    return rv == CKR_OK && memcmp(expected, hash, params->hash->size) != 0 ? CKR_SIGNATURE_INVALID : rv;
}

CK_RV pss_verify(const struct pss_params *params, const uint8_t *digest, size_t digest_size,
                 const uint8_t *block, size_t bits)
{
    struct pss_layout layout;
    CK_RV rv = pss_lay_out(params, digest_size, bits, &layout);

    if (rv == CKR_OK && (rv = pss_compare(params, &layout, digest, block)) == CKR_SIGNATURE_INVALID)
        return fail(CKR_SIGNATURE_INVALID, "the signature does not match the data, key and PSS parameters");
    return rv;
}
