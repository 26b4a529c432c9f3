/* HKDF (RFC 5869). A salt that is a key has been turned into data before it comes here. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/kdf.h"
#include "token/limits.h"

#include <string.h>

enum { MOST_BLOCKS = 255 };

static bool has_salt_data(const void *parameter)
{
    const struct cryptoki_hkdf_params *asked = parameter;
    return asked->bExtract && asked->ulSaltType == CKF_HKDF_SALT_DATA;
}

bool hkdf_has_salt_key(const void *parameter)
{
    const struct cryptoki_hkdf_params *asked = parameter;
    return asked->bExtract && asked->ulSaltType == CKF_HKDF_SALT_KEY;
}

static bool has_info(const void *parameter)
{
    return ((const struct cryptoki_hkdf_params *)parameter)->bExpand;
}

PARAMETER_LAYOUT(layout, struct cryptoki_hkdf_params,
                 PARAMETER_MEMBER(BYTES, struct cryptoki_hkdf_params, bExtract),
                 PARAMETER_MEMBER(BYTES, struct cryptoki_hkdf_params, bExpand),
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_hkdf_params, prfHashMechanism),
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_hkdf_params, ulSaltType),
                 PARAMETER_POINTER(struct cryptoki_hkdf_params, pSalt, ulSaltLen, has_salt_data),
                 PARAMETER_FIELDS(HANDLE, struct cryptoki_hkdf_params, hSaltKey,
                                  .is_used = hkdf_has_salt_key),
                 PARAMETER_POINTER(struct cryptoki_hkdf_params, pInfo, ulInfoLen, has_info));

/* PKCS#11 names the hash, and Java its HMAC. NULL if it is neither. */
static const struct digest_algorithm *find_hash(CK_MECHANISM_TYPE type)
{
    for (const struct mechanism *row = mechanisms; row < mechanisms + mechanism_count; row++)
        if (row->type == type && row->scheme == &hmac_scheme)
            return row->hash;
    return digest_by_mechanism(type);
}

static bool is_within(const void *data, size_t size, size_t limit)
{
    return bytes_exist((struct bytes){ data, size }) && size <= limit;
}

static CK_RV check_parameters(const struct cryptoki_hkdf_params *asked)
{
    if (!asked->bExtract && !asked->bExpand)
        return fail(CKR_MECHANISM_PARAM_INVALID, "HKDF needs bExtract or bExpand");
    if (asked->bExtract && !has_salt_data(asked) && asked->ulSaltType != CKF_HKDF_SALT_NULL)
        return fail(CKR_MECHANISM_PARAM_INVALID, "HKDF has no salt of type %#lx", asked->ulSaltType);
    if (has_salt_data(asked) && !is_within(asked->pSalt, asked->ulSaltLen, LIMIT_SECRET_SIZE))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the salt is missing, or has more than %d bytes",
                    LIMIT_SECRET_SIZE);
    if (has_info(asked) && !is_within(asked->pInfo, asked->ulInfoLen, KDF_HKDF_MAX_INFO))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the info is missing, or has more than %d bytes",
                    KDF_HKDF_MAX_INFO);
    return CKR_OK;
}

static CK_RV derive(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                    size_t size, struct buffer *secret)
{
    const struct secret_material *base = material;
    struct cryptoki_hkdf_params asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    if (rv != CKR_OK || (rv = check_parameters(&asked)) != CKR_OK)
        return rv;
    const struct digest_algorithm *hash = find_hash(asked.prfHashMechanism);
    if (!hash)
        return fail(CKR_MECHANISM_PARAM_INVALID, "the token has no hash %#lx", asked.prfHashMechanism);
    size_t most = asked.bExpand ? MOST_BLOCKS * hash->size : hash->size;
    if (size > most)
        return fail(CKR_KEY_SIZE_RANGE, "HKDF with %s gives at most %zu bytes here", hash->name, most);
    size = size ? size : hash->size;
    uint8_t *out = buffer_extend(secret, size);
    if (!out)
        return fail(CKR_HOST_MEMORY, "no memory for a derived secret");

    uint8_t extracted[DIGEST_MAX_SIZE];
    struct bytes key = { base->value, base->size };
    if (asked.bExtract) {
        rv = kdf_hkdf_extract(hash, key.data, key.size, asked.pSalt,
                              has_salt_data(&asked) ? asked.ulSaltLen : 0, extracted);
        key = (struct bytes){ extracted, hash->size };
    }
    if (rv == CKR_OK && asked.bExpand)
        rv = kdf_hkdf_expand(hash, key.data, key.size, asked.pInfo, asked.ulInfoLen, out, size);
    else if (rv == CKR_OK)
        memcpy(out, extracted, size);
    secret_wipe(extracted, sizeof extracted);
    return rv;
}

const struct scheme hkdf_scheme = { .family = &generic_family, .parameter = &layout, .derive = derive };
