#include "token/mechanism/curves/ecx.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/ec/eddsa.h"
#include "crypto/random.h"
#include "token/limits.h"
#include "token/mechanism/curves/curves.h"
#include "token/operation/operation.h"

#include <string.h>

static struct bytes oid_of(const struct ecx_curve *curve)
{
    return (struct bytes){ curve->oid, sizeof curve->oid };
}

static CK_RV find_curve(const struct attrs *attrs, const struct ecx_curve **curve)
{
    bool takes_edwards = attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_EC_EDWARDS) == CKK_EC_EDWARDS;
    struct bytes given = attr_bytes(attrs, CKA_EC_PARAMS);
    for (size_t i = 0; i < ECX_CURVES; i++) {
        *curve = &ecx_curves[i];
        if ((takes_edwards || !(*curve)->edwards) &&
            (attr_holds(attrs_find(attrs, CKA_EC_PARAMS), oid_of(*curve)) ||
             der_is_printable_string(given.data, given.size, (*curve)->curve_name) ||
             der_is_printable_string(given.data, given.size, (*curve)->name)))
            return CKR_OK;
    }
    return curves_unsupported(given, takes_edwards ? "edwards25519, edwards448, curve25519 or curve448"
                                                   : "curve25519 or curve448");
}

CK_RV ecx_read_value(const struct ecx_curve *curve, const char *name, struct bytes *value)
{
    if (value->size != curve->size)
        *value = curves_unwrapped(*value);
    if (value->size != curve->size)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s for %s has %zu bytes, not %zu", name, curve->name,
                    curve->size, value->size);
    return CKR_OK;
}

static CK_RV read_key(const struct attrs *attrs, struct ecx_key **key)
{
    const struct ecx_curve *curve = NULL;
    CK_ATTRIBUTE_TYPE type = attrs_find(attrs, CKA_VALUE) ? CKA_VALUE : CKA_EC_POINT;
    struct bytes source = attr_bytes(attrs, type);
    CK_RV rv = find_curve(attrs, &curve);
    if (rv == CKR_OK)
        rv = ecx_read_value(curve, rules_name(type), &source);
    if (rv != CKR_OK)
        return rv;
    return (type == CKA_VALUE ? ecx_from_secret : ecx_from_point)(curve, source.data, key);
}

static CK_RV check_given_point(const struct ecx_key *key, struct bytes point)
{
    CK_RV rv = ecx_read_value(key->curve, "CKA_EC_POINT", &point);
    if (rv == CKR_OK && memcmp(point.data, key->point, point.size) != 0)
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "CKA_EC_POINT does not belong to the private value");
    return rv;
}

/* Gives an object every value of the key that its kind has. */
static CK_RV describe(struct attrs *attrs, const struct ecx_key *key)
{
    attrs_remove(attrs, CKA_VALUE); /* it comes back bare */
    CK_RV rv = template_derive(attrs, CKA_VALUE, (struct bytes){ key->secret, key->curve->size });
    if (rv != CKR_OK)
        return rv;
    return curves_set_point(attrs, oid_of(key->curve), (struct bytes){ 0 },
                            (struct bytes){ key->point, key->curve->size });
}

CK_RV ecx_complete(struct attrs *attrs)
{
    struct bytes point = attr_bytes(attrs, CKA_EC_POINT);
    struct ecx_key *key = NULL;
    CK_RV rv = read_key(attrs, &key);
    if (rv == CKR_OK && point.size > 0)
        rv = check_given_point(key, point);
    if (rv == CKR_OK)
        rv = describe(attrs, key);
    ecx_free(key);
    return rv;
}

/* OpenSC 0.23's pkcs11-tool gives this name a length that is one too great. */
static CK_RV correct_parameters(struct attrs *attrs)
{
    static const uint8_t wrong[] = "\023\013curve25519", right[] = "\023\012curve25519";
    return attr_holds(attrs_find(attrs, CKA_EC_PARAMS), (struct bytes){ wrong, sizeof wrong - 1 })
               ? attrs_set_bytes(attrs, CKA_EC_PARAMS, right, sizeof right - 1)
               : CKR_OK;
}

static CK_RV generate_pair(struct attrs *public_key, struct attrs *private_key)
{
    const struct ecx_curve *curve = NULL;
    struct ecx_key *key = NULL;
    uint8_t secret[ECX_MAX_BYTES];
    CK_RV rv = correct_parameters(public_key);
    if (rv == CKR_OK)
        rv = curves_share_parameters(public_key, private_key);
    if (rv == CKR_OK)
        rv = find_curve(public_key, &curve);
    if (rv == CKR_OK && (rv = random_bytes(secret, curve->size)) == CKR_OK)
        rv = ecx_from_secret(curve, secret, &key);
    secret_wipe(secret, sizeof secret);
    if (rv == CKR_OK && (rv = describe(public_key, key)) == CKR_OK)
        rv = describe(private_key, key);
    ecx_free(key);
    return rv;
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    struct ecx_key *key = NULL;
    CK_RV rv = read_key(attrs, &key);
    return rv == CKR_OK ? curves_keep((struct curve_key){ .ecx = key }, material) : rv;
}

/* PKCS#11 counts Ed448 as 448 bits, and some clients as the 456 of its encoding. */
const struct key_family edwards_family = {
    .type = CKK_EC_EDWARDS, .min_size = 255, .max_size = 456, .prepare = prepare, .release = curves_release
};

const struct key_family montgomery_family = {
    .type = CKK_EC_MONTGOMERY, .min_size = 255, .max_size = 448, .prepare = prepare, .release = curves_release
};

const struct scheme montgomery_generation_scheme = { .family = &montgomery_family,
                                                     .generate_pair = generate_pair };

/* EdDSA */

PARAMETER_LAYOUT(layout, struct cryptoki_eddsa_params,
                 PARAMETER_MEMBER(BYTES, struct cryptoki_eddsa_params, phFlag),
                 PARAMETER_POINTER(struct cryptoki_eddsa_params, pContextData, ulContextDataLen, NULL));

/* The operation's state is its variant. The plain one, which is the usual one, needs none. */
static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct ecx_curve *curve = ((const struct curve_key *)material)->ecx->curve;
    struct cryptoki_eddsa_params asked = { 0 };
    if (!curve->edwards)
        return fail(CKR_KEY_TYPE_INCONSISTENT, "an %s key cannot sign or verify", curve->name);
    operation->max_input = GPUHSM_MAX_MESSAGE_SIZE;
    operation->max_output = 2 * curve->size;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked,
                                        given->ulParameterLen ? sizeof asked : 0);
    if (rv != CKR_OK || (!asked.phFlag && asked.ulContextDataLen == 0))
        return rv;
    if (asked.ulContextDataLen > EDDSA_MAX_CONTEXT || (asked.ulContextDataLen > 0 && !asked.pContextData))
        return fail(CKR_MECHANISM_PARAM_INVALID, "the context is missing, or has more than %d bytes",
                    EDDSA_MAX_CONTEXT);
    if ((rv = operation_new_state(operation, sizeof(struct eddsa_variant))) != CKR_OK)
        return rv;

    struct eddsa_variant *variant = operation->state;
    variant->prehash = asked.phFlag;
    variant->context_size = (uint8_t)asked.ulContextDataLen;
    if (variant->context_size > 0)
        memcpy(variant->context, asked.pContextData, variant->context_size);
    return eddsa_check_variant(curve, variant);
}

static CK_RV finish(const struct scheme_call *call)
{
    static const struct eddsa_variant plain;
    const struct eddsa_variant *variant = call->operation->state ? call->operation->state : &plain;
    const struct curve_key *key = call->material;
    size_t size = call->operation->max_output;
    if (call->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(call, size);
        return rv == CKR_OK
                   ? eddsa_verify(key->ecx, variant, call->input.data, call->input.size, call->signature.data)
                   : rv;
    }
    uint8_t signature[2 * ECX_MAX_BYTES];
    CK_RV rv = eddsa_sign(key->ecx, variant, call->input.data, call->input.size, signature);
    return rv == CKR_OK ? output_put(call->output, signature, size) : rv;
}

const struct scheme eddsa_scheme = { .family = &edwards_family,
                                     .parameter = &layout,
                                     .begin = begin,
                                     .finish = finish,
                                     .generate_pair = generate_pair };
