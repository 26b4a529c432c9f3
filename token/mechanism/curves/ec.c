#include "token/mechanism/curves/ec.h"

#include "common/log.h"
#include "crypto/der.h"
#include "crypto/ec/ecdsa.h"
#include "token/mechanism/curves/curves.h"
#include "token/operation/operation.h"

#include <string.h>

static CK_RV find_curve(const struct attrs *attrs, const struct ec_curve **curve)
{
    struct bytes parameters = attr_bytes(attrs, CKA_EC_PARAMS);
    *curve = ec_curve_find(parameters.data, parameters.size);
    return *curve ? CKR_OK
                  : curves_unsupported(
                        parameters,
                        "one of P-192 to P-521, secp256k1, or a Brainpool curve of 224 bits or more");
}

CK_RV ec_read_point(const struct ec_curve *curve, struct bytes given, struct ec_key **key)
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
                  : ec_read_point(curve, attr_bytes(attrs, CKA_EC_POINT), key);
}

/* Gives an object every value of the key that its kind has. */
static CK_RV describe(struct attrs *attrs, const struct ec_key *key)
{
    /* RFC 5480, 2.1.1, which allows a curve only by its identifier. */
    static const uint8_t id_ec_public_key[] = { DER_OID, 7, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01 };
    attrs_remove(attrs, CKA_VALUE); /* it comes back at the curve's full width */
    CK_RV rv = template_derive(attrs, CKA_VALUE, (struct bytes){ key->scalar, key->curve->size });
    if (rv != CKR_OK)
        return rv;
    return curves_set_point(attrs, (struct bytes){ id_ec_public_key, sizeof id_ec_public_key },
                            (struct bytes){ key->curve->oid, key->curve->oid_size },
                            (struct bytes){ key->point, key->point_size });
}

static CK_RV check_given_point(const struct ec_key *key, struct bytes point)
{
    struct ec_key *given = NULL;
    CK_RV rv = ec_read_point(key->curve, point, &given);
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
    return rv == CKR_OK ? curves_keep((struct curve_key){ .ec = key }, material) : rv;
}

const struct key_family ec_family = { .type = CKK_EC,
                                      .min_size = EC_MIN_BITS,
                                      .max_size = EC_MAX_BITS,
                                      .prepare = prepare,
                                      .release = curves_release };

const struct scheme ec_generation_scheme = { .family = &ec_family, .generate_pair = generate_pair };

/* ECDSA */

enum { MAX_RAW_INPUT = 1024 }; /* far above any digest: more is a message that was meant to be hashed */

static CK_RV begin_ecdsa(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct curve_key *key = material;
    operation->max_input = MAX_RAW_INPUT;
    operation->max_output = 2 * key->ec->curve->size;
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

static CK_RV finish_ecdsa(const struct scheme_call *call)
{
    const struct curve_key *key = call->material;
    size_t size = call->operation->max_output;
    if (call->input.size == 0)
        return fail(CKR_DATA_LEN_RANGE, "CKM_ECDSA needs a digest");
    if (call->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(call, size);
        return rv == CKR_OK ? ecdsa_verify(key->ec, call->input.data, call->input.size, call->signature.data)
                            : rv;
    }
    uint8_t signature[2 * EC_MAX_BYTES];
    CK_RV rv = ecdsa_sign(key->ec, call->input.data, call->input.size, signature);
    return rv == CKR_OK ? output_put(call->output, signature, size) : rv;
}

const struct scheme ecdsa_scheme = { .family = &ec_family, .begin = begin_ecdsa, .finish = finish_ecdsa };
