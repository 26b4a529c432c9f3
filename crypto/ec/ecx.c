#include "crypto/ec/ecx.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/bignum.h"
#include "crypto/openssl/context.h"

#include <openssl/core_names.h>
#include <openssl/obj_mac.h>
#include <openssl/params.h>
#include <string.h>

/* RFC 8032, 5.1 and 5.2. */
static const struct edwards_equation edwards25519 = {
    "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed", -1, 121665, 121666
};
static const struct edwards_equation edwards448 = {
    "fffffffffffffffffffffffffffffffffffffffffffffffffffffffe"
    "ffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
    1, 39081, 1
};

#define ALGORITHMS(OPERATION, NAME)                                                                          \
    &(struct direct_algorithm){ .operation = OSSL_OP_KEYMGMT, .name = (NAME) }, &(struct direct_algorithm)   \
    {                                                                                                        \
        .operation = OSSL_OP_##OPERATION, .name = (NAME)                                                     \
    }

/* The identifiers are those of RFC 8410, 3. */
/* clang-format off */
const struct ecx_curve ecx_curves[ECX_CURVES] = {
    { "X25519",  "curve25519",   32, { 6, 3, 0x2b, 0x65, 0x6e }, NID_undef,    NULL,          ALGORITHMS(KEYEXCH, "X25519") },
    { "X448",    "curve448",     56, { 6, 3, 0x2b, 0x65, 0x6f }, NID_undef,    NULL,          ALGORITHMS(KEYEXCH, "X448") },
    { "Ed25519", "edwards25519", 32, { 6, 3, 0x2b, 0x65, 0x70 }, NID_sha512,   &edwards25519, ALGORITHMS(SIGNATURE, "ED25519") },
    { "Ed448",   "edwards448",   57, { 6, 3, 0x2b, 0x65, 0x71 }, NID_shake256, &edwards448,   ALGORITHMS(SIGNATURE, "ED448") },
};
/* clang-format on */

#define KEYS(curve, name, ID) OSSL_FUNC_keymgmt_##name(direct_function((curve)->keys, OSSL_FUNC_KEYMGMT_##ID))
#define EXCHANGES(curve, name, ID)                                                                           \
    OSSL_FUNC_keyexch_##name(direct_function((curve)->operations, OSSL_FUNC_KEYEXCH_##ID))

/* OpenSSL's key, on its own heap, or NULL. Without a point it works one out. */
static void *openssl_key_new(const struct ecx_curve *curve, const uint8_t *secret, const uint8_t *point)
{
    OSSL_PARAM given[] = { OSSL_PARAM_END, OSSL_PARAM_END, OSSL_PARAM_END };
    OSSL_PARAM *next = given;
    if (secret)
        *next++ = OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, (void *)secret, curve->size);
    if (point)
        *next = OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)point, curve->size);
    int selection = secret ? OSSL_KEYMGMT_SELECT_KEYPAIR : OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
    void *openssl = KEYS(curve, new, NEW) ? KEYS(curve, new, NEW)(direct_provider_context()) : NULL;
    if (!openssl || KEYS(curve, import, IMPORT)(openssl, selection, given))
        return openssl;
    KEYS(curve, free, FREE)(openssl);
    return NULL;
}

static void openssl_key_free(const struct ecx_curve *curve, void *openssl)
{
    if (openssl)
        KEYS(curve, free, FREE)(openssl);
}

void *ecx_open_private(const struct ecx_key *key)
{
    return openssl_key_new(key->curve, key->secret, key->point);
}

void ecx_close_private(const struct ecx_key *key, void *openssl)
{
    openssl_key_free(key->curve, openssl);
    secret_wipe_stack(SECRET_STACK_DEEP);
}

void ecx_free(struct ecx_key *key)
{
    if (key)
        openssl_key_free(key->curve, key->openssl);
    secret_free(key);
}

static bool derive_point(struct ecx_key *key)
{
    const struct ecx_curve *curve = key->curve;
    OSSL_PARAM wanted[] = { OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, key->point, curve->size),
                            OSSL_PARAM_END };
    void *pair = openssl_key_new(curve, key->secret, NULL);
    bool done =
        pair && KEYS(curve, get_params, GET_PARAMS)(pair, wanted) && wanted->return_size == curve->size;
    ecx_close_private(key, pair);
    return done;
}

static CK_RV key_new(const struct ecx_curve *curve, const uint8_t *value, bool is_secret,
                     struct ecx_key **made)
{
    struct ecx_key *key = secret_alloc(sizeof *key);
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for an %s key", curve->name);
    key->curve = curve;
    memcpy(is_secret ? key->secret : key->point, value, curve->size);
    crypto_context_enter();
    if (!is_secret || derive_point(key))
        key->openssl = openssl_key_new(curve, NULL, key->point);
    crypto_context_leave();
    if (!key->openssl) {
        ecx_free(key);
        return fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not make an %s key",
                    curve->name);
    }
    for (size_t i = 0; i < curve->size; i++)
        key->parity[i] = key->secret[i] ^ key->point[i];
    *made = key;
    return CKR_OK;
}

/*
 * OpenSSL takes any bytes for a public key. By RFC 8032, 5.1.3 and 5.2.3, y must be below p, and
 * x^2 = (y^2 - 1) / (d y^2 - a) must have a root, which cannot be odd if it is zero. With d = -N/D, that
 * quotient is a square just when D (1 - y^2) (N y^2 + a D) is.
 */
static CK_RV check_edwards_point(const struct ecx_curve *curve, const uint8_t *point, BN_CTX *ctx)
{
    const struct edwards_equation *equation = curve->edwards;
    int sign_bit = 8 * (int)curve->size - 1;
    BIGNUM *p = BN_CTX_get(ctx);
    BIGNUM *y = BN_CTX_get(ctx);
    BIGNUM *top = BN_CTX_get(ctx);
    BIGNUM *bottom = BN_CTX_get(ctx);
    if (!bottom || !BN_hex2bn(&p, equation->p) || !BN_lebin2bn(point, (int)curve->size, y))
        return bignum_failure();
    bool x_is_odd = BN_is_bit_set(y, sign_bit);
    if ((x_is_odd && !BN_clear_bit(y, sign_bit)) || !BN_sqr(bottom, y, ctx) ||
        !BN_sub(top, BN_value_one(), bottom) || !BN_mul_word(top, equation->d_denominator) ||
        !BN_mul_word(bottom, equation->d_numerator) ||
        !(equation->a > 0 ? BN_add_word : BN_sub_word)(bottom, equation->d_denominator) ||
        !BN_mod_mul(top, top, bottom, p, ctx))
        return bignum_failure();
    if (BN_cmp(y, p) >= 0 || (BN_is_zero(top) ? x_is_odd : BN_kronecker(top, p, ctx) != 1))
        return fail(crypto_context_failure(CKR_ATTRIBUTE_VALUE_INVALID),
                    "the public key is not a point on %s", curve->curve_name);
    return CKR_OK;
}

CK_RV ecx_from_point(const struct ecx_curve *curve, const uint8_t *point, struct ecx_key **key)
{
    CK_RV rv = CKR_OK;
    if (curve->edwards) {
        BN_CTX *ctx = bignum_enter();
        rv = ctx ? check_edwards_point(curve, point, ctx) : bignum_failure();
        bignum_leave(ctx);
    }
    return rv == CKR_OK ? key_new(curve, point, false, key) : rv;
}

CK_RV ecx_from_secret(const struct ecx_curve *curve, const uint8_t *secret, struct ecx_key **key)
{
    CK_RV rv = curve->edwards ? direct_check_hash(curve->hash_nid, curve->name) : CKR_OK;
    return rv == CKR_OK ? key_new(curve, secret, true, key) : rv;
}

/* Two signatures of one message, one under a point with a flipped bit, would give the key away. */
CK_RV ecx_check_intact(const struct ecx_key *key)
{
    unsigned difference = 0;
    for (size_t i = 0; i < key->curve->size; i++)
        difference |= key->parity[i] ^ key->secret[i] ^ key->point[i];
    return difference == 0 ? CKR_OK
                           : fail(CKR_FUNCTION_FAILED, "an %s key has changed in memory", key->curve->name);
}

/* The provider is called directly, and hashes nothing here, so a host's default ENGINE sees no key. */
CK_RV ecx_agree(const struct ecx_key *key, const uint8_t *peer, uint8_t *shared)
{
    const struct ecx_curve *curve = key->curve;
    size_t size = 0;
    CK_RV rv = ecx_check_intact(key);
    if (rv != CKR_OK)
        return rv;
    crypto_context_enter();
    void *own = EXCHANGES(curve, newctx, NEWCTX) ? ecx_open_private(key) : NULL;
    void *other = own ? openssl_key_new(curve, NULL, peer) : NULL;
    void *context = other ? EXCHANGES(curve, newctx, NEWCTX)(direct_provider_context()) : NULL;
    if (!context || !EXCHANGES(curve, init, INIT)(context, own, NULL) ||
        !EXCHANGES(curve, set_peer, SET_PEER)(context, other))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not run %s", curve->name);
    else if (!EXCHANGES(curve, derive, DERIVE)(context, shared, &size, curve->size))
        rv = CKR_ENCRYPTED_DATA_INVALID; /* the result is zero */
    if (context)
        EXCHANGES(curve, freectx, FREECTX)(context);
    openssl_key_free(curve, other);
    ecx_close_private(key, own);
    crypto_context_leave();
    return rv;
}
