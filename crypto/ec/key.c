/* EC_KEY is deprecated, but it alone lets us choose OpenSSL's own method over that of a host's ENGINE. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "crypto/ec/key.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/openssl/bignum.h"
#include "crypto/openssl/bignum_secret.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <openssl/obj_mac.h>
#include <string.h>

#define OID(der) (const uint8_t *)(der), sizeof(der) - 1
#define BRAINPOOL(bits, form, arc)                                                                           \
    {                                                                                                        \
        { "brainpoolP" #bits #form }, NID_brainpoolP##bits##form, (bits) / 8,                                \
            OID("\x06\x09\x2b\x24\x03\x03\x02\x08\x01\x01" arc)                                              \
    }

/*
 * RFC 5480, 2.1.1.1; SEC 2, A.2.1; RFC 5639, 4.1. Each has the cofactor 1, so any point on it but infinity
 * has the full order, and that order is as long as a coordinate.
 */
/* clang-format off */
static const struct ec_curve curves[] = {
    { { "P-256", "prime256v1", "secp256r1" }, NID_X9_62_prime256v1, 32, OID("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07") },
    { { "P-384", "secp384r1" },               NID_secp384r1,        48, OID("\x06\x05\x2b\x81\x04\x00\x22") },
    { { "P-521", "secp521r1" },               NID_secp521r1,        66, OID("\x06\x05\x2b\x81\x04\x00\x23") },
    { { "P-224", "secp224r1" },               NID_secp224r1,        28, OID("\x06\x05\x2b\x81\x04\x00\x21") },
    { { "P-192", "prime192v1", "secp192r1" }, NID_X9_62_prime192v1, 24, OID("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x01") },
    { { "secp256k1" },                        NID_secp256k1,        32, OID("\x06\x05\x2b\x81\x04\x00\x0a") },
    BRAINPOOL(224, r1, "\x05"),
    BRAINPOOL(224, t1, "\x06"),
    BRAINPOOL(256, r1, "\x07"),
    BRAINPOOL(256, t1, "\x08"),
    BRAINPOOL(320, r1, "\x09"),
    BRAINPOOL(320, t1, "\x0a"),
    BRAINPOOL(384, r1, "\x0b"),
    BRAINPOOL(384, t1, "\x0c"),
    BRAINPOOL(512, r1, "\x0d"),
    BRAINPOOL(512, t1, "\x0e"),
};
/* clang-format on */

enum { CURVE_COUNT = sizeof curves / sizeof curves[0] };

/* OpenSSL gives the numbers a curve's name only if all of them are that curve's, the generator too. */
static int nid_of_numbers(const uint8_t *der, size_t size)
{
    const uint8_t *end = der + size;
    crypto_context_enter();
    EC_GROUP *group = d2i_ECPKParameters(NULL, &der, (long)size);
    int nid = group && der == end ? EC_GROUP_get_curve_name(group) : NID_undef;
    EC_GROUP_free(group);
    crypto_context_leave();
    return nid;
}

const struct ec_curve *ec_curve_find(const uint8_t *der, size_t size)
{
    int nid = size > 0 && der[0] == DER_SEQUENCE ? nid_of_numbers(der, size) : NID_undef;
    for (const struct ec_curve *curve = curves; curve < curves + CURVE_COUNT; curve++) {
        bool found = nid == curve->nid || (size == curve->oid_size && memcmp(der, curve->oid, size) == 0);
        for (size_t i = 0; i < EC_MAX_NAMES && curve->names[i]; i++)
            found |= der_is_printable_string(der, size, curve->names[i]);
        if (found)
            return curve;
    }
    return NULL;
}

void ec_key_free(struct ec_key *key)
{
    if (key && key->openssl) {
        bignum_secret_release((BIGNUM *)EC_KEY_get0_private_key(key->openssl));
        EC_KEY_free(key->openssl);
    }
    secret_free(key);
}

/* Works out the key's point, and anything else that it has, from some bytes. */
typedef CK_RV key_filler(struct ec_key *key, const uint8_t *given, size_t size, EC_POINT *point, BN_CTX *ctx);

static CK_RV fill(struct ec_key *key, key_filler *filler, const uint8_t *given, size_t size, BN_CTX *ctx)
{
    /* A default ENGINE sees the new key while it is still empty, and never again. */
    key->openssl = EC_KEY_new_ex(crypto_context_get(), NULL);
    if (!key->openssl || !EC_KEY_set_method(key->openssl, EC_KEY_OpenSSL()))
        return fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not make an EC key");

    EC_GROUP *group = EC_GROUP_new_by_curve_name_ex(crypto_context_get(), NULL, key->curve->nid);
    if (!group)
        return fail(crypto_context_failure(CKR_CURVE_NOT_SUPPORTED), "this OpenSSL has no curve %s",
                    key->curve->names[0]);
    EC_POINT *point = EC_KEY_set_group(key->openssl, group) ? EC_POINT_new(group) : NULL;
    CK_RV rv = point ? filler(key, given, size, point, ctx) : bignum_failure();
    if (rv == CKR_OK) {
        key->point_size = EC_POINT_point2oct(group, point, POINT_CONVERSION_UNCOMPRESSED, key->point,
                                             sizeof key->point, ctx);
        if (key->point_size != 1 + 2 * key->curve->size || !EC_KEY_set_public_key(key->openssl, point))
            rv = bignum_failure();
    }
    EC_POINT_free(point);
    EC_GROUP_free(group);
    return rv;
}

static CK_RV key_new(const struct ec_curve *curve, key_filler *filler, const uint8_t *given, size_t size,
                     struct ec_key **made)
{
    struct ec_key *key = secret_alloc(sizeof *key);
    BN_CTX *ctx = bignum_enter();
    if (key)
        key->curve = curve;
    CK_RV rv = key && ctx ? fill(key, filler, given, size, ctx) : bignum_failure();
    if (rv != CKR_OK)
        ec_key_free(key);
    bignum_leave(ctx);
    *made = rv == CKR_OK ? key : NULL;
    return rv;
}

static CK_RV read_point(struct ec_key *key, const uint8_t *given, size_t size, EC_POINT *point, BN_CTX *ctx)
{
    const EC_GROUP *group = EC_KEY_get0_group(key->openssl);
    /* The first byte also rules out infinity, and the hybrid form that RFC 5480 forbids. */
    if (size == 0 || given[0] < POINT_CONVERSION_COMPRESSED || given[0] > POINT_CONVERSION_UNCOMPRESSED ||
        !EC_POINT_oct2point(group, point, given, size, ctx) || EC_POINT_is_on_curve(group, point, ctx) != 1)
        return fail(crypto_context_failure(CKR_ATTRIBUTE_VALUE_INVALID),
                    "these %zu bytes are not a point on %s", size, key->curve->names[0]);
    return CKR_OK;
}

static CK_RV set_scalar(struct ec_key *key, BIGNUM *scalar, EC_POINT *point, BN_CTX *ctx)
{
    const EC_GROUP *group = EC_KEY_get0_group(key->openssl);
    if (BN_is_zero(scalar) || BN_cmp(scalar, EC_GROUP_get0_order(group)) >= 0)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "the private value is out of range for %s",
                    key->curve->names[0]);
    BN_set_flags(scalar, BN_FLG_CONSTTIME);
    if (!EC_KEY_set_private_key(key->openssl, scalar) ||
        !bignum_secret_protect((BIGNUM *)EC_KEY_get0_private_key(key->openssl)))
        return bignum_failure();
    if (BN_bn2binpad(scalar, key->scalar, (int)key->curve->size) < 0 ||
        !EC_POINT_mul(group, point, scalar, NULL, NULL, ctx))
        return fail(crypto_context_failure(CKR_FUNCTION_FAILED),
                    "OpenSSL could not work out a public key on %s", key->curve->names[0]);
    return CKR_OK;
}

static CK_RV read_scalar(struct ec_key *key, const uint8_t *given, size_t size, EC_POINT *point, BN_CTX *ctx)
{
    if (size > 2 * EC_MAX_BYTES)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%zu bytes are too many for a private value", size);
    BIGNUM *scalar = BN_CTX_get(ctx);
    return scalar && BN_bin2bn(given, (int)size, scalar) ? set_scalar(key, scalar, point, ctx)
                                                         : bignum_failure();
}

/* FIPS 186-5, A.2.1: many more random bits than the order has, reduced to the range from 1 to order - 1. */
static CK_RV reduce_to_scalar(struct ec_key *key, const uint8_t *random, size_t size, EC_POINT *point,
                              BN_CTX *ctx)
{
    BIGNUM *wide = BN_CTX_get(ctx);
    BIGNUM *range = BN_CTX_get(ctx);
    BIGNUM *scalar = BN_CTX_get(ctx);
    if (!scalar || !BN_bin2bn(random, (int)size, wide))
        return bignum_failure();
    BN_set_flags(wide, BN_FLG_CONSTTIME);
    if (!BN_sub(range, EC_GROUP_get0_order(EC_KEY_get0_group(key->openssl)), BN_value_one()) ||
        !BN_nnmod(scalar, wide, range, ctx) || !BN_add_word(scalar, 1))
        return bignum_failure();
    return set_scalar(key, scalar, point, ctx);
}

CK_RV ec_key_from_point(const struct ec_curve *curve, const uint8_t *point, size_t size, struct ec_key **key)
{
    return key_new(curve, read_point, point, size, key);
}

CK_RV ec_key_from_scalar(const struct ec_curve *curve, const uint8_t *scalar, size_t size,
                         struct ec_key **key)
{
    return key_new(curve, read_scalar, scalar, size, key);
}

CK_RV ec_key_generate(const struct ec_curve *curve, struct ec_key **key)
{
    uint8_t random[2 * EC_MAX_BYTES];
    CK_RV rv = random_bytes(random, 2 * curve->size);
    if (rv == CKR_OK)
        rv = key_new(curve, reduce_to_scalar, random, 2 * curve->size, key);
    secret_wipe(random, sizeof random);
    return rv;
}

CK_RV ec_key_check_intact(const struct ec_key *key)
{
    uint8_t in_use[EC_MAX_BYTES];
    bool intact = BN_bn2binpad(EC_KEY_get0_private_key(key->openssl), in_use, (int)key->curve->size) >= 0 &&
                  CRYPTO_memcmp(in_use, key->scalar, key->curve->size) == 0;
    secret_wipe(in_use, sizeof in_use);
    return intact ? CKR_OK
                  : fail(CKR_FUNCTION_FAILED, "a key on %s has changed in memory", key->curve->names[0]);
}

CK_RV ec_key_agree(const struct ec_key *key, const struct ec_key *peer, uint8_t *secret)
{
    CK_RV rv = ec_key_check_intact(key);
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    int size =
        ECDH_compute_key(secret, key->curve->size, EC_KEY_get0_public_key(peer->openssl), key->openssl, NULL);
    crypto_context_leave();
    secret_wipe_stack(SECRET_STACK_DEEP);
    if (size != (int)key->curve->size)
        return fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not run ECDH on %s",
                    key->curve->names[0]);
    return CKR_OK;
}
