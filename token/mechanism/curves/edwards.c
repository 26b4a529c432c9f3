#include "token/mechanism/curves/edwards.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/ec/ed25519.h"
#include "crypto/random.h"
#include "token/limits.h"
#include "token/mechanism/curves/curves.h"
#include "token/operation/operation.h"

#include <string.h>

/* RFC 8410, 3. */
static const uint8_t id_ed25519[] = { DER_OID, 3, 0x2b, 0x65, 0x70 };

static void put_algorithm(struct buffer *out, const struct attrs *attrs)
{
    (void)attrs;
    der_put(out, DER_SEQUENCE, id_ed25519, sizeof id_ed25519);
}

static CK_RV check_curve(const struct attrs *attrs)
{
    static const uint8_t by_name[] = "\x13\x0c"
                                     "edwards25519";
    const struct attr *parameters = attrs_find(attrs, CKA_EC_PARAMS);
    if (attr_holds(parameters, (struct bytes){ id_ed25519, sizeof id_ed25519 }) ||
        attr_holds(parameters, (struct bytes){ by_name, sizeof by_name - 1 }))
        return CKR_OK;
    return curves_unsupported(attr_bytes(attrs, CKA_EC_PARAMS), "edwards25519");
}

/* Clients differ on whether a value goes inside an OCTET STRING. */
static CK_RV read_part(const struct attrs *attrs, CK_ATTRIBUTE_TYPE type, struct bytes *value)
{
    *value = attr_bytes(attrs, type);
    if (value->size != ED25519_KEY_SIZE)
        *value = curves_unwrapped(*value);
    if (value->size != ED25519_KEY_SIZE)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s of an Ed25519 key has %d bytes, not %zu",
                    rules_name(type), ED25519_KEY_SIZE, value->size);
    return CKR_OK;
}

/* source is the seed of a private key, or the point of a public one. */
static CK_RV read_key(const struct attrs *attrs, struct bytes *source, struct ed25519_key **key)
{
    bool is_private = attrs_find(attrs, CKA_VALUE);
    CK_RV rv = check_curve(attrs);
    if (rv == CKR_OK)
        rv = read_part(attrs, is_private ? CKA_VALUE : CKA_EC_POINT, source);
    if (rv != CKR_OK)
        return rv;
    return is_private ? ed25519_from_seed(source->data, key) : ed25519_from_point(source->data, key);
}

static CK_RV check_given_point(const struct attrs *attrs, const struct ed25519_key *key)
{
    struct bytes point;
    CK_RV rv = read_part(attrs, CKA_EC_POINT, &point);
    if (rv == CKR_OK && memcmp(point.data, key->point, sizeof key->point) != 0)
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "CKA_EC_POINT does not belong to the private value");
    return rv;
}

CK_RV edwards_complete(struct attrs *attrs)
{
    struct ed25519_key *key = NULL;
    struct bytes source = { 0 };
    CK_RV rv = read_key(attrs, &source, &key);
    if (rv == CKR_OK && attr_bytes(attrs, CKA_EC_POINT).size > 0)
        rv = check_given_point(attrs, key);
    if (rv == CKR_OK && attrs_find(attrs, CKA_VALUE))
        rv = attrs_set_secret(attrs, CKA_VALUE, source.data, source.size);
    if (rv == CKR_OK)
        rv = curves_set_point(attrs, put_algorithm, (struct bytes){ key->point, sizeof key->point });
    ed25519_free(key);
    return rv;
}

static CK_RV generate_pair(struct attrs *public_key, struct attrs *private_key)
{
    uint8_t seed[ED25519_KEY_SIZE];
    CK_RV rv = curves_share_parameters(public_key, private_key);
    if (rv == CKR_OK)
        rv = random_bytes(seed, sizeof seed);
    if (rv == CKR_OK)
        rv = attrs_set_secret(private_key, CKA_VALUE, seed, sizeof seed);
    secret_wipe(seed, sizeof seed);
    if (rv == CKR_OK)
        rv = edwards_complete(private_key);
    if (rv == CKR_OK)
        rv = attrs_set(public_key, attrs_find(private_key, CKA_EC_POINT));
    return rv == CKR_OK ? edwards_complete(public_key) : rv;
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    struct ed25519_key *key = NULL;
    CK_RV rv = read_key(attrs, &(struct bytes){ 0 }, &key);
    *material = key;
    return rv;
}

static void release(void *material)
{
    ed25519_free(material);
}

/* PKCS#11 counts the curve as 255 bits, and some clients as 256. */
const struct key_family edwards_family = {
    .type = CKK_EC_EDWARDS, .min_size = 255, .max_size = 256, .prepare = prepare, .release = release
};

PARAMETER_LAYOUT(layout, struct cryptoki_eddsa_params,
                 PARAMETER_MEMBER(BYTES, struct cryptoki_eddsa_params, phFlag),
                 PARAMETER_MEMBER(NUMBER, struct cryptoki_eddsa_params, ulContextDataLen));

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    struct cryptoki_eddsa_params asked = { 0 };
    operation->max_input = GPUHSM_MAX_MESSAGE_SIZE;
    operation->max_output = ED25519_SIGNATURE_SIZE;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked,
                                        given->ulParameterLen ? sizeof asked : 0);
    if (rv == CKR_OK && (asked.phFlag || asked.ulContextDataLen > 0))
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "the token offers neither Ed25519ph nor Ed25519ctx");
    return rv;
}

static CK_RV finish(const struct scheme_call *call)
{
    if (call->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(call, ED25519_SIGNATURE_SIZE);
        return rv == CKR_OK
                   ? ed25519_verify(call->material, call->input.data, call->input.size, call->signature.data)
                   : rv;
    }
    /* Not into the caller's buffer, which may be the message: that is read twice, and must not change. */
    uint8_t signature[ED25519_SIGNATURE_SIZE];
    CK_RV rv = ed25519_sign(call->material, call->input.data, call->input.size, signature);
    return rv == CKR_OK ? output_put(call->output, signature, sizeof signature) : rv;
}

const struct scheme eddsa_scheme = { .family = &edwards_family,
                                     .parameter = &layout,
                                     .begin = begin,
                                     .finish = finish,
                                     .generate_pair = generate_pair };
