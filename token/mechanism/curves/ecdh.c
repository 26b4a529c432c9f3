#include "token/mechanism/curves/ecdh.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/kdf.h"
#include "token/limits.h"
#include "token/mechanism/curves/curves.h"
#include "token/mechanism/curves/ec.h"
#include "token/mechanism/curves/ecx.h"

_Static_assert((int)ECX_MAX_BYTES <= (int)EC_MAX_BYTES, "one buffer holds the secret of any curve");

static bool has_kdf(const void *parameter)
{
    return ((const CK_ECDH1_DERIVE_PARAMS *)parameter)->kdf != CKD_NULL;
}

PARAMETER_LAYOUT(ecdh_layout, CK_ECDH1_DERIVE_PARAMS, PARAMETER_MEMBER(NUMBER, CK_ECDH1_DERIVE_PARAMS, kdf),
                 PARAMETER_POINTER(CK_ECDH1_DERIVE_PARAMS, pSharedData, ulSharedDataLen, has_kdf),
                 PARAMETER_POINTER(CK_ECDH1_DERIVE_PARAMS, pPublicData, ulPublicDataLen, NULL));

/* The hash is NULL for CKD_NULL. */
static CK_RV find_kdf(const CK_ECDH1_DERIVE_PARAMS *asked, const struct digest_algorithm **hash)
{
    static const struct {
        CK_ULONG type;
        const struct digest_algorithm *hash;
    } kdfs[] = { { CKD_NULL, NULL },
                 { CKD_SHA1_KDF, &digest_sha1 },
                 { CKD_SHA224_KDF, &digest_sha224 },
                 { CKD_SHA256_KDF, &digest_sha256 },
                 { CKD_SHA384_KDF, &digest_sha384 },
                 { CKD_SHA512_KDF, &digest_sha512 } };
    if (asked->ulSharedDataLen > 0 &&
        (asked->kdf == CKD_NULL || !asked->pSharedData || asked->ulSharedDataLen > LIMIT_ATTRIBUTE_SIZE))
        return fail(CKR_MECHANISM_PARAM_INVALID,
                    "the shared data is missing, too long, or has no kdf to go into");
    for (size_t i = 0; i < sizeof kdfs / sizeof kdfs[0]; i++) {
        *hash = kdfs[i].hash;
        if (kdfs[i].type == asked->kdf)
            return CKR_OK;
    }
    return fail(CKR_MECHANISM_PARAM_INVALID, "kdf %#lx is neither CKD_NULL nor that of X9.63", asked->kdf);
}

static CK_RV agree_on_prime_curve(const struct ec_key *key, struct bytes point, uint8_t *shared)
{
    struct ec_key *peer = NULL;
    CK_RV rv = ec_read_point(key->curve, point, &peer);
    if (rv == CKR_OK)
        rv = ec_key_agree(key, peer, shared);
    ec_key_free(peer);
    return rv;
}

static CK_RV agree_on_montgomery_curve(const struct ecx_key *key, struct bytes point, uint8_t *shared)
{
    CK_RV rv = ecx_read_value(key->curve, "the other party's point", &point);
    if (rv == CKR_OK && (rv = ecx_agree(key, point.data, shared)) == CKR_ENCRYPTED_DATA_INVALID)
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "the other party's point has small order");
    return rv;
}

static CK_RV agree(const struct curve_key *key, const CK_ECDH1_DERIVE_PARAMS *asked, uint8_t *shared)
{
    struct bytes point = { asked->pPublicData, asked->pPublicData ? asked->ulPublicDataLen : 0 };
    CK_RV rv = key->ecx ? agree_on_montgomery_curve(key->ecx, point, shared)
                        : agree_on_prime_curve(key->ec, point, shared);
    return rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_MECHANISM_PARAM_INVALID : rv;
}

static CK_RV derive_ecdh(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                         size_t size, struct buffer *secret)
{
    const struct curve_key *key = material;
    if (key->ecx && key->ecx->curve->edwards)
        return fail(CKR_KEY_TYPE_INCONSISTENT, "an %s key only signs", key->ecx->curve->name);

    const struct digest_algorithm *hash = NULL;
    size_t width = key->ecx ? key->ecx->curve->size : key->ec->curve->size;
    CK_ECDH1_DERIVE_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = find_kdf(&asked, &hash);
    if (rv != CKR_OK)
        return rv;
    if (!hash && size > width)
        return fail(CKR_TEMPLATE_INCONSISTENT, "the curve gives only %zu bytes without a kdf", width);

    uint8_t shared[EC_MAX_BYTES];
    size = size ? size : width;
    rv = agree(key, &asked, shared);
    if (rv == CKR_OK && !hash) /* PKCS#11 cuts bytes off the leading end */
        buffer_put(secret, shared + width - size, size);
    else if (rv == CKR_OK && buffer_extend(secret, size))
        kdf_x963(hash, shared, width, asked.pSharedData, asked.ulSharedDataLen,
                 secret->data + secret->size - size, size);
    secret_wipe(shared, sizeof shared);
    return secret->failed ? fail(CKR_HOST_MEMORY, "no memory for a derived secret") : rv;
}

const struct scheme ecdh_scheme = { .family = &ec_family,
                                    .other_families = { &montgomery_family, &edwards_family },
                                    .parameter = &ecdh_layout,
                                    .derive = derive_ecdh };
