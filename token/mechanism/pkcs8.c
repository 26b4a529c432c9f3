#include "token/mechanism/pkcs8.h"

#include "common/log.h"
#include "crypto/der.h"
#include "crypto/lattice/key.h"
#include "token/mechanism/curves/curves.h"
#include "token/mechanism/rsa.h"

#include <string.h>

static struct reader reader_of(struct bytes bytes)
{
    return (struct reader){ .data = bytes.data, .size = bytes.size };
}

static struct bytes rest_of(struct reader reader)
{
    return (struct bytes){ reader.data, reader.size };
}

struct reader pkcs8_algorithm_of(const struct attrs *attrs)
{
    struct reader whole = reader_of(attr_bytes(attrs, CKA_PUBLIC_KEY_INFO));
    struct reader info = der_get(&whole, DER_SEQUENCE);
    return der_get(&info, DER_SEQUENCE);
}

static CK_RV malformed(void)
{
    return fail(CKR_WRAPPED_KEY_INVALID, "the unwrapped bytes are not PKCS#8 of the template's key type");
}

/* RSAPrivateKey (RFC 8017, A.1.2) has its numbers in the order of enum rsa_part. */
static void put_rsa(struct buffer *out, const struct attrs *attrs)
{
    size_t start = out->size;
    der_put_integer(out, NULL, 0);
    for (size_t part = 0; part < RSA_PARTS; part++) {
        struct bytes number = attr_bytes(attrs, rsa_part_types[part]);
        der_put_integer(out, number.data, number.size);
    }
    der_enclose(out, start, DER_SEQUENCE);
}

static CK_RV get_rsa(struct reader algorithm, struct reader *in, struct attrs *attrs)
{
    struct reader key = der_get(in, DER_SEQUENCE);
    CK_RV rv = CKR_OK;
    der_get(&key, DER_INTEGER);
    for (size_t part = 0; rv == CKR_OK && part < RSA_PARTS; part++) {
        struct reader number = der_get(&key, DER_INTEGER);
        CK_ATTRIBUTE item = { rsa_part_types[part], (void *)number.data, number.size };
        rv = number.size == 0 ? malformed() : template_derive(attrs, item.type, template_value(&item));
    }
    if (rv != CKR_OK)
        return rv;
    return reader_done(&key) ? rsa_set_public_key_info(attrs, algorithm) : malformed();
}

/* ECPrivateKey (RFC 5915, 3). The curve is named once, in the algorithm. */
static void put_ec(struct buffer *out, const struct attrs *attrs)
{
    struct bytes scalar = attr_bytes(attrs, CKA_VALUE);
    struct bytes point = curves_unwrapped(attr_bytes(attrs, CKA_EC_POINT));
    size_t start = out->size;
    der_put_integer(out, &(uint8_t){ 1 }, 1);
    der_put(out, DER_OCTET_STRING, scalar.data, scalar.size);
    size_t public_start = out->size;
    der_put_bits(out, point.data, point.size);
    der_enclose(out, public_start, DER_EXPLICIT_1);
    der_enclose(out, start, DER_SEQUENCE);
}

static CK_RV get_ec(struct reader algorithm, struct reader *in, struct attrs *attrs)
{
    struct reader key = der_get(in, DER_SEQUENCE);
    der_get(&key, DER_INTEGER);
    struct reader scalar = der_get(&key, DER_OCTET_STRING);
    der_get(&algorithm, DER_OID);
    if (scalar.failed || algorithm.failed)
        return malformed();
    /* The template may name the same curve in another form. */
    struct bytes given = attr_bytes(attrs, CKA_EC_PARAMS);
    const struct ec_curve *curve = ec_curve_find(given.data, given.size);
    CK_RV rv = curve && curve == ec_curve_find(algorithm.data, algorithm.size)
                   ? CKR_OK
                   : template_derive(attrs, CKA_EC_PARAMS, rest_of(algorithm));
    return rv == CKR_OK ? template_derive(attrs, CKA_VALUE, rest_of(scalar)) : rv;
}

/* CurvePrivateKey (RFC 8410, 7). The algorithm is the curve. */
static void put_ecx(struct buffer *out, const struct attrs *attrs)
{
    struct bytes secret = attr_bytes(attrs, CKA_VALUE);
    der_put(out, DER_OCTET_STRING, secret.data, secret.size);
}

static CK_RV get_ecx(struct reader algorithm, struct reader *in, struct attrs *attrs)
{
    struct reader secret = der_get(in, DER_OCTET_STRING);
    CK_RV rv = secret.failed ? malformed() : template_derive(attrs, CKA_VALUE, rest_of(secret));
    if (rv == CKR_OK && !attrs_find(attrs, CKA_EC_PARAMS))
        rv = template_derive(attrs, CKA_EC_PARAMS, rest_of(algorithm));
    return rv;
}

/* RFC 9881, 6: the seed, which it recommends, or the expanded key, or both. ML-KEM's has the same form. */
static void put_lattice(struct buffer *out, const struct attrs *attrs)
{
    struct bytes seed = attr_bytes(attrs, CKA_SEED), value = attr_bytes(attrs, CKA_VALUE);
    if (seed.size > 0)
        der_put(out, DER_IMPLICIT_0, seed.data, seed.size);
    else
        der_put(out, DER_OCTET_STRING, value.data, value.size);
}

static CK_RV take_part(struct reader *in, enum der_tag tag, struct attrs *attrs, CK_ATTRIBUTE_TYPE type)
{
    struct reader part = der_get(in, tag);
    return part.size == 0 ? malformed() : template_derive(attrs, type, rest_of(part));
}

static CK_RV get_lattice(struct reader algorithm, struct reader *in, struct attrs *attrs)
{
    struct reader oid = der_get(&algorithm, DER_OID);
    const struct lattice_set *set = lattice_set_by_oid(oid.data, oid.size);
    if (!set || set->type != attrs_get_ulong(attrs, CKA_KEY_TYPE, 0) || in->size == 0)
        return malformed();
    CK_RV rv = template_derive(attrs, CKA_PARAMETER_SET,
                               (struct bytes){ (const uint8_t *)&set->id, sizeof set->id });
    if (rv != CKR_OK)
        return rv;
    if (in->data[0] == DER_IMPLICIT_0)
        return take_part(in, DER_IMPLICIT_0, attrs, CKA_SEED);
    if (in->data[0] == DER_OCTET_STRING)
        return take_part(in, DER_OCTET_STRING, attrs, CKA_VALUE);
    struct reader both = der_get(in, DER_SEQUENCE);
    if ((rv = take_part(&both, DER_OCTET_STRING, attrs, CKA_SEED)) == CKR_OK)
        rv = take_part(&both, DER_OCTET_STRING, attrs, CKA_VALUE);
    return rv == CKR_OK && !reader_done(&both) ? malformed() : rv;
}

static const struct format {
    CK_KEY_TYPE type;
    void (*put)(struct buffer *out, const struct attrs *attrs);
    CK_RV (*get)(struct reader algorithm, struct reader *in, struct attrs *attrs);
} formats[] = { { CKK_RSA, put_rsa, get_rsa },
                { CKK_EC, put_ec, get_ec },
                { CKK_EC_EDWARDS, put_ecx, get_ecx },
                { CKK_EC_MONTGOMERY, put_ecx, get_ecx },
                { CKK_ML_DSA, put_lattice, get_lattice },
                { CKK_ML_KEM, put_lattice, get_lattice } };

static const struct format *format_of(const struct attrs *attrs)
{
    for (size_t i = 0; i < sizeof formats / sizeof formats[0]; i++)
        if (formats[i].type == attrs_get_ulong(attrs, CKA_KEY_TYPE, CK_UNAVAILABLE_INFORMATION))
            return &formats[i];
    return NULL;
}

CK_RV pkcs8_encode(const struct attrs *attrs, struct buffer *out)
{
    const struct format *format = format_of(attrs);
    struct reader algorithm = pkcs8_algorithm_of(attrs);
    if (!format || algorithm.failed)
        return fail(CKR_KEY_NOT_WRAPPABLE, "the key has no form in PKCS#8");
    der_put_integer(out, NULL, 0);
    der_put(out, DER_SEQUENCE, algorithm.data, algorithm.size);
    size_t start = out->size;
    format->put(out, attrs);
    der_enclose(out, start, DER_OCTET_STRING);
    der_enclose(out, 0, DER_SEQUENCE);
    return out->failed ? fail(CKR_HOST_MEMORY, "no memory to encode a private key") : CKR_OK;
}

static bool have_same_oid(struct reader first, struct reader second)
{
    first = der_get(&first, DER_OID);
    second = der_get(&second, DER_OID);
    return first.size > 0 && first.size == second.size && memcmp(first.data, second.data, first.size) == 0;
}

/* Attributes and a public key may follow the private one. The token has no use for them. */
CK_RV pkcs8_decode(struct reader *in, struct attrs *attrs)
{
    const struct format *format = format_of(attrs);
    struct reader info = der_get(in, DER_SEQUENCE);
    der_get(&info, DER_INTEGER);
    struct reader algorithm = der_get(&info, DER_SEQUENCE);
    struct reader key = der_get(&info, DER_OCTET_STRING);
    CK_RV rv = format && !key.failed ? format->get(algorithm, &key, attrs) : malformed();
    if (rv == CKR_OK)
        rv = reader_done(&key) ? rules_kind_of(attrs)->complete(attrs) : malformed();
    return rv == CKR_OK && !have_same_oid(algorithm, pkcs8_algorithm_of(attrs)) ? malformed() : rv;
}
