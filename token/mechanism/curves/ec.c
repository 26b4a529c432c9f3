#include "token/mechanism/curves/ec.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/ec/ecdsa.h"
#include "crypto/kdf.h"
#include "token/limits.h"
#include "token/mechanism/curves/curves.h"
#include "token/operation/operation.h"

#include <string.h>

static CK_RV find_curve(const struct attrs *attrs, const struct ec_curve **curve)
{
    struct bytes parameters = attr_bytes(attrs, CKA_EC_PARAMS);
    *curve = ec_curve_by_oid(parameters.data, parameters.size);
    return *curve ? CKR_OK : curves_unsupported(parameters, "P-256, P-384 or P-521 by its object identifier");
}

/* Reads a point, bare or inside an OCTET STRING. Refuses with CKR_ATTRIBUTE_VALUE_INVALID. */
static CK_RV read_point(const struct ec_curve *curve, struct bytes given, struct ec_key **key)
{
    /* A bare point may begin just as an OCTET STRING does. Only the length tells them apart. */
    if (given.size != 1 + 2 * curve->size)
        given = curves_unwrapped(given);
    return ec_key_from_point(curve, given.data, given.size, key);
}

static CK_RV read_key(const struct attrs *attrs, struct ec_key **key)
{
    const struct ec_curve *curve = NULL;
    const struct attr *scalar = attrs_find(attrs, CKA_VALUE);
    CK_RV rv = find_curve(attrs, &curve);
    if (rv != CKR_OK)
        return rv;
    return scalar ? ec_key_from_scalar(curve, scalar->value, scalar->size, key)
                  : read_point(curve, attr_bytes(attrs, CKA_EC_POINT), key);
}

/* RFC 5480, 2.1.1. */
static void put_algorithm(struct buffer *out, const struct attrs *attrs)
{
    static const uint8_t id_ec_public_key[] = { 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01 };
    struct bytes parameters = attr_bytes(attrs, CKA_EC_PARAMS);
    size_t start = out->size;
    der_put(out, DER_OID, id_ec_public_key, sizeof id_ec_public_key);
    buffer_put(out, parameters.data, parameters.size);
    der_enclose(out, start, DER_SEQUENCE);
}

/* Gives an object every value of the key that its kind has. */
static CK_RV describe(struct attrs *attrs, const struct ec_key *key)
{
    attrs_remove(attrs, CKA_VALUE); /* it comes back at the curve's full width */
    CK_RV rv = template_derive(attrs, CKA_VALUE, (struct bytes){ key->scalar, key->curve->size });
    if (rv != CKR_OK)
        return rv;
    return curves_set_point(attrs, put_algorithm, (struct bytes){ key->point, key->point_size });
}

static CK_RV check_given_point(const struct ec_key *key, struct bytes point)
{
    struct ec_key *given = NULL;
    CK_RV rv = read_point(key->curve, point, &given);
    if (rv == CKR_OK && memcmp(given->point, key->point, key->point_size) != 0)
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "CKA_EC_POINT does not belong to the private value");
    ec_key_free(given);
    return rv;
}

CK_RV ec_complete(struct attrs *attrs)
{
    struct bytes point = attr_bytes(attrs, CKA_EC_POINT);
    struct ec_key *key = NULL;
    CK_RV rv = read_key(attrs, &key);
    if (rv == CKR_OK && attrs_find(attrs, CKA_VALUE) && point.size > 0)
        rv = check_given_point(key, point);
    if (rv == CKR_OK)
        rv = describe(attrs, key);
    ec_key_free(key);
    return rv;
}

static CK_RV generate_pair(struct attrs *public_key, struct attrs *private_key)
{
    const struct ec_curve *curve = NULL;
    struct ec_key *key = NULL;
    CK_RV rv = curves_share_parameters(public_key, private_key);
    if (rv == CKR_OK)
        rv = find_curve(public_key, &curve);
    if (rv == CKR_OK)
        rv = ec_key_generate(curve, &key);
    if (rv == CKR_OK && (rv = describe(public_key, key)) == CKR_OK)
        rv = describe(private_key, key);
    ec_key_free(key);
    return rv;
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    struct ec_key *key = NULL;
    CK_RV rv = read_key(attrs, &key);
    *material = key;
    return rv;
}

static void release(void *material)
{
    ec_key_free(material);
}

const struct key_family ec_family = {
    .type = CKK_EC, .min_size = EC_MIN_BITS, .max_size = EC_MAX_BITS, .prepare = prepare, .release = release
};

const struct scheme ec_generation_scheme = { .family = &ec_family, .generate_pair = generate_pair };

/* ECDSA */

enum { MAX_RAW_INPUT = 1024 }; /* far above any digest: more is a message that was meant to be hashed */

static CK_RV begin_ecdsa(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct ec_key *key = material;
    operation->max_input = MAX_RAW_INPUT;
    operation->max_output = 2 * key->curve->size;
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

static CK_RV finish_ecdsa(const struct scheme_call *call)
{
    size_t size = call->operation->max_output;
    if (call->input.size == 0)
        return fail(CKR_DATA_LEN_RANGE, "CKM_ECDSA needs a digest");
    if (call->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(call, size);
        return rv == CKR_OK
                   ? ecdsa_verify(call->material, call->input.data, call->input.size, call->signature.data)
                   : rv;
    }
    uint8_t signature[2 * EC_MAX_BYTES];
    CK_RV rv = ecdsa_sign(call->material, call->input.data, call->input.size, signature);
    return rv == CKR_OK ? output_put(call->output, signature, size) : rv;
}

const struct scheme ecdsa_scheme = { .family = &ec_family, .begin = begin_ecdsa, .finish = finish_ecdsa };

/* ECDH */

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

static CK_RV agree(const struct ec_key *key, const CK_ECDH1_DERIVE_PARAMS *asked, uint8_t *shared)
{
    struct ec_key *peer = NULL;
    struct bytes point = { asked->pPublicData, asked->pPublicData ? asked->ulPublicDataLen : 0 };
    CK_RV rv = read_point(key->curve, point, &peer);
    if (rv == CKR_OK)
        rv = ec_key_agree(key, peer, shared);
    ec_key_free(peer);
    return rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_MECHANISM_PARAM_INVALID : rv;
}

static CK_RV derive_ecdh(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                         size_t size, struct buffer *secret)
{
    const struct ec_key *key = material;
    const struct digest_algorithm *hash = NULL;
    size_t width = key->curve->size;
    CK_ECDH1_DERIVE_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = find_kdf(&asked, &hash);
    if (rv != CKR_OK)
        return rv;
    if (!hash && size > width)
        return fail(CKR_TEMPLATE_INCONSISTENT, "%s gives only %zu bytes without a kdf", key->curve->name,
                    width);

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

const struct scheme ecdh_scheme = { .family = &ec_family, .parameter = &ecdh_layout, .derive = derive_ecdh };
