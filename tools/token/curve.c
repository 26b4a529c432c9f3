#include "tools/token/curve.h"

#include <openssl/ec.h>
#include <string.h>

#define OID(bytes) bytes, sizeof(bytes) - 1

/* clang-format off */
static const struct curve curves[] = {
    { "P-256",   { "p256", "prime256v1", "secp256r1" }, CKK_EC, CKM_EC_KEY_PAIR_GEN, 256, OID("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07") },
    { "P-384",   { "p384", "secp384r1" },               CKK_EC, CKM_EC_KEY_PAIR_GEN, 384, OID("\x06\x05\x2b\x81\x04\x00\x22") },
    { "P-521",   { "p521", "secp521r1" },               CKK_EC, CKM_EC_KEY_PAIR_GEN, 521, OID("\x06\x05\x2b\x81\x04\x00\x23") },
    { "Ed25519", { "edwards25519" }, CKK_EC_EDWARDS, CKM_EC_EDWARDS_KEY_PAIR_GEN,    255, OID("\x06\x03\x2b\x65\x70") },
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

const struct curve *curve_of_key(CK_KEY_TYPE type, const void *parameters, size_t size)
{
    for (const struct curve *curve = curves; curve < curves + CURVES; curve++) {
        /* There is one Edwards curve, which clients also name by a string. */
        if (type == curve->key_type &&
            (type == CKK_EC_EDWARDS ||
             (size == curve->oid_size && memcmp(parameters, curve->oid, size) == 0)))
            return curve;
    }
    return NULL;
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
