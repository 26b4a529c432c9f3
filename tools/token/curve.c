#include "tools/token/curve.h"

#include <openssl/ec.h>
#include <openssl/objects.h>
#include <string.h>

#define OID(bytes) bytes, sizeof(bytes) - 1
#define PRIME CKK_EC, CKM_EC_KEY_PAIR_GEN, "EC"
#define EDWARDS CKK_EC_EDWARDS, CKM_EC_EDWARDS_KEY_PAIR_GEN, "EdDSA"
#define MONTGOMERY CKK_EC_MONTGOMERY, CKM_EC_MONTGOMERY_KEY_PAIR_GEN, "XDH"

/* clang-format off */
#define BRAINPOOL(bits, form, arc) \
    { "brainpoolP" #bits #form, { NULL }, PRIME, bits, OID("\x06\x09\x2b\x24\x03\x03\x02\x08\x01\x01" arc) }

static const struct curve curves[] = {
    { "P-192",     { "p192", "prime192v1", "secp192r1" }, PRIME,      192, OID("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x01") },
    { "P-224",     { "p224", "secp224r1" },               PRIME,      224, OID("\x06\x05\x2b\x81\x04\x00\x21") },
    { "P-256",     { "p256", "prime256v1", "secp256r1" }, PRIME,      256, OID("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07") },
    { "P-384",     { "p384", "secp384r1" },               PRIME,      384, OID("\x06\x05\x2b\x81\x04\x00\x22") },
    { "P-521",     { "p521", "secp521r1" },               PRIME,      521, OID("\x06\x05\x2b\x81\x04\x00\x23") },
    { "secp256k1", { NULL },                              PRIME,      256, OID("\x06\x05\x2b\x81\x04\x00\x0a") },
    { "X25519",    { "curve25519" },                      MONTGOMERY, 255, OID("\x06\x03\x2b\x65\x6e") },
    { "X448",      { "curve448" },                        MONTGOMERY, 448, OID("\x06\x03\x2b\x65\x6f") },
    { "Ed25519",   { "edwards25519" },                    EDWARDS,    255, OID("\x06\x03\x2b\x65\x70") },
    { "Ed448",     { "edwards448" },                      EDWARDS,    448, OID("\x06\x03\x2b\x65\x71") },
    BRAINPOOL(224, r1, "\x05"), BRAINPOOL(224, t1, "\x06"),
    BRAINPOOL(256, r1, "\x07"), BRAINPOOL(256, t1, "\x08"),
    BRAINPOOL(320, r1, "\x09"), BRAINPOOL(320, t1, "\x0a"),
    BRAINPOOL(384, r1, "\x0b"), BRAINPOOL(384, t1, "\x0c"),
    BRAINPOOL(512, r1, "\x0d"), BRAINPOOL(512, t1, "\x0e"),
};
/* clang-format on */

enum { CURVES = sizeof(curves) / sizeof(*curves), ALIASES = sizeof(curves->aliases) / sizeof(char *) };

const struct curve *curve_by_name(const char *name)
{
    for (const struct curve *curve = curves; curve < curves + CURVES; curve++) {
        if (strcasecmp(name, curve->name) == 0)
            return curve;
        for (size_t i = 0; i < ALIASES && curve->aliases[i] != NULL; i++) {
            if (strcasecmp(name, curve->aliases[i]) == 0)
                return curve;
        }
    }
    return NULL;
}

static const struct curve *curve_of_parameters(const uint8_t *der, long size)
{
    for (const struct curve *curve = curves; curve < curves + CURVES; curve++) {
        if ((size_t)size == curve->oid_size && memcmp(der, curve->oid, curve->oid_size) == 0)
            return curve;
    }

    ASN1_PRINTABLESTRING *string = d2i_ASN1_PRINTABLESTRING(NULL, &(const uint8_t *){ der }, size);
    EC_GROUP *numbers = d2i_ECPKParameters(NULL, &(const uint8_t *){ der }, size);
    const char *name = string != NULL    ? (const char *)ASN1_STRING_get0_data(string)
                       : numbers != NULL ? OBJ_nid2sn(EC_GROUP_get_curve_name(numbers))
                                         : NULL;
    const struct curve *curve = name != NULL ? curve_by_name(name) : NULL;

    EC_GROUP_free(numbers);
    ASN1_PRINTABLESTRING_free(string);
    return curve;
}

const struct curve *curve_of_key(CK_KEY_TYPE type, const void *parameters, size_t size)
{
    const struct curve *curve = parameters != NULL ? curve_of_parameters(parameters, (long)size) : NULL;

    return curve != NULL && (type == CKK_EC) == (curve->key_type == CKK_EC) ? curve : NULL;
}

size_t curve_value_size(const struct curve *curve)
{
    /* An Edwards point also holds the sign of x. */
    return (curve->bits + (curve->key_type == CKK_EC_EDWARDS) + 7) / 8;
}

size_t curve_signature_to_der(const uint8_t *signature, size_t raw_size, uint8_t **der)
{
    int half = (int)raw_size / 2, size = 0;
    ECDSA_SIG *numbers = ECDSA_SIG_new();
    BIGNUM *r = BN_bin2bn(signature, half, NULL);
    BIGNUM *s = BN_bin2bn(signature + half, half, NULL);

    if (numbers != NULL && ECDSA_SIG_set0(numbers, r, s)) {
        size = i2d_ECDSA_SIG(numbers, der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    ECDSA_SIG_free(numbers);
    return size > 0 ? (size_t)size : 0;
}
