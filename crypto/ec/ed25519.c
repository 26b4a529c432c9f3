#include "crypto/ec/ed25519.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/bignum.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <openssl/core_names.h>
#include <openssl/obj_mac.h>
#include <openssl/params.h>
#include <string.h>

/*
 * NULL where the library has no ENGINEs, as from OpenSSL 4. The headers cannot tell: some distributions hide
 * engine.h and keep the functions.
 */
struct engine_st;
__attribute__((weak)) struct engine_st *ENGINE_get_digest_engine(int nid);
__attribute__((weak)) int ENGINE_finish(struct engine_st *engine);

static struct direct_algorithm keys = { .operation = OSSL_OP_KEYMGMT, .name = "ED25519" };
static struct direct_algorithm signatures = { .operation = OSSL_OP_SIGNATURE, .name = "ED25519" };

#define KEYS(name, ID) OSSL_FUNC_keymgmt_##name(direct_function(&keys, OSSL_FUNC_KEYMGMT_##ID))
#define SIGNATURES(name, ID)                                                                                 \
    OSSL_FUNC_signature_##name(direct_function(&signatures, OSSL_FUNC_SIGNATURE_##ID))

/* The provider itself hashes the seed through EVP, and has no way round an ENGINE that offers SHA-512. */
static CK_RV check_hash_is_openssls(void)
{
    if (!ENGINE_get_digest_engine)
        return CKR_OK;
    crypto_context_enter();
    struct engine_st *engine = ENGINE_get_digest_engine(NID_sha512);
    if (engine)
        ENGINE_finish(engine);
    crypto_context_leave();
    if (engine)
        return fail(CKR_FUNCTION_FAILED,
                    "the application's ENGINE has taken over SHA-512, and would see a private Ed25519 key");
    return CKR_OK;
}

/* OpenSSL's key, on its own heap, or NULL. Without a point it works one out. */
static void *openssl_key_new(const uint8_t *seed, const uint8_t *point)
{
    OSSL_PARAM given[] = { OSSL_PARAM_END, OSSL_PARAM_END, OSSL_PARAM_END };
    OSSL_PARAM *next = given;
    if (seed)
        *next++ = OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, (void *)seed, ED25519_KEY_SIZE);
    if (point)
        *next = OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)point, ED25519_KEY_SIZE);
    int selection = seed ? OSSL_KEYMGMT_SELECT_KEYPAIR : OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
    void *openssl =
        KEYS(new, NEW) && SIGNATURES(newctx, NEWCTX) ? KEYS(new, NEW)(direct_provider_context()) : NULL;
    if (!openssl || KEYS(import, IMPORT)(openssl, selection, given))
        return openssl;
    KEYS(free, FREE)(openssl);
    return NULL;
}

/* OpenSSL has the seed only for the length of one call of ours. */
static void openssl_key_wipe(void *openssl)
{
    if (openssl)
        KEYS(free, FREE)(openssl);
    secret_wipe_stack(SECRET_STACK_DEEP);
}

void ed25519_free(struct ed25519_key *key)
{
    if (key && key->openssl)
        KEYS(free, FREE)(key->openssl);
    secret_free(key);
}

static bool derive_point(struct ed25519_key *key)
{
    OSSL_PARAM wanted[] = { OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, key->point, sizeof key->point),
                            OSSL_PARAM_END };
    void *pair = openssl_key_new(key->seed, NULL);
    bool done =
        pair && KEYS(get_params, GET_PARAMS)(pair, wanted) && wanted->return_size == sizeof key->point;
    openssl_key_wipe(pair);
    return done;
}

static CK_RV key_new(const uint8_t *value, bool is_seed, struct ed25519_key **made)
{
    struct ed25519_key *key = secret_alloc(sizeof *key);
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for an Ed25519 key");
    memcpy(is_seed ? key->seed : key->point, value, ED25519_KEY_SIZE);
    crypto_context_enter();
    if (!is_seed || derive_point(key))
        key->openssl = openssl_key_new(NULL, key->point);
    crypto_context_leave();
    if (!key->openssl) {
        ed25519_free(key);
        return fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not make an Ed25519 key");
    }
    for (size_t i = 0; i < ED25519_KEY_SIZE; i++)
        key->parity[i] = key->seed[i] ^ key->point[i];
    *made = key;
    return CKR_OK;
}

/*
 * OpenSSL takes any 32 bytes for a public key. By RFC 8032, 5.1.3, y must be below p = 2^255 - 19, and
 * x^2 = (y^2 - 1) / (d y^2 + 1) must have a root, which cannot be odd if it is zero. With d = -121665/121666,
 * that quotient is a square just when 121666 (y^2 - 1) (121666 - 121665 y^2) is.
 */
static CK_RV check_point(const uint8_t *point, BN_CTX *ctx)
{
    enum { SIGN_BIT = 255, D_NUMERATOR = 121665, D_DENOMINATOR = 121666 };
    BIGNUM *p = BN_CTX_get(ctx);
    BIGNUM *y = BN_CTX_get(ctx);
    BIGNUM *top = BN_CTX_get(ctx);
    BIGNUM *bottom = BN_CTX_get(ctx);
    if (!bottom || !BN_set_bit(p, SIGN_BIT) || !BN_sub_word(p, 19) ||
        !BN_lebin2bn(point, ED25519_KEY_SIZE, y))
        return bignum_failure();
    bool x_is_odd = BN_is_bit_set(y, SIGN_BIT);
    if ((x_is_odd && !BN_clear_bit(y, SIGN_BIT)) || !BN_sqr(top, y, ctx) || !BN_copy(bottom, top) ||
        !BN_mul_word(bottom, D_NUMERATOR) || !BN_sub(bottom, p, bottom) ||
        !BN_add_word(bottom, D_DENOMINATOR) || !BN_sub_word(top, 1) || !BN_mul_word(top, D_DENOMINATOR) ||
        !BN_mod_mul(top, top, bottom, p, ctx))
        return bignum_failure();
    if (BN_cmp(y, p) >= 0 || (BN_is_zero(top) ? x_is_odd : BN_kronecker(top, p, ctx) != 1))
        return fail(crypto_context_failure(CKR_ATTRIBUTE_VALUE_INVALID),
                    "the public key is not a point on edwards25519");
    return CKR_OK;
}

CK_RV ed25519_from_point(const uint8_t point[ED25519_KEY_SIZE], struct ed25519_key **key)
{
    BN_CTX *ctx = bignum_enter();
    CK_RV rv = ctx ? check_point(point, ctx) : bignum_failure();
    bignum_leave(ctx);
    return rv == CKR_OK ? key_new(point, false, key) : rv;
}

CK_RV ed25519_from_seed(const uint8_t seed[ED25519_KEY_SIZE], struct ed25519_key **key)
{
    CK_RV rv = check_hash_is_openssls();
    return rv == CKR_OK ? key_new(seed, true, key) : rv;
}

/* Two signatures of one message, one under a point with a flipped bit, would give the key away. */
static CK_RV check_intact(const struct ed25519_key *key)
{
    unsigned difference = 0;
    for (size_t i = 0; i < ED25519_KEY_SIZE; i++)
        difference |= key->parity[i] ^ key->seed[i] ^ key->point[i];
    return difference == 0 ? CKR_OK : fail(CKR_FUNCTION_FAILED, "an Ed25519 key has changed in memory");
}

CK_RV ed25519_sign(const struct ed25519_key *key, const uint8_t *message, size_t size,
                   uint8_t signature[ED25519_SIGNATURE_SIZE])
{
    size_t written = 0;
    CK_RV rv = check_hash_is_openssls();
    if (rv != CKR_OK || (rv = check_intact(key)) != CKR_OK)
        return rv;
    crypto_context_enter();
    void *pair = openssl_key_new(key->seed, key->point);
    void *context = pair ? SIGNATURES(newctx, NEWCTX)(direct_provider_context(), NULL) : NULL;
    if (!context || !SIGNATURES(digest_sign_init, DIGEST_SIGN_INIT)(context, NULL, pair, NULL) ||
        !SIGNATURES(digest_sign, DIGEST_SIGN)(context, signature, &written, ED25519_SIGNATURE_SIZE, message,
                                              size))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not sign with Ed25519");
    if (context)
        SIGNATURES(freectx, FREECTX)(context);
    openssl_key_wipe(pair);
    crypto_context_leave();
    return rv;
}

CK_RV ed25519_verify(const struct ed25519_key *key, const uint8_t *message, size_t size,
                     const uint8_t signature[ED25519_SIGNATURE_SIZE])
{
    CK_RV rv = CKR_OK;
    crypto_context_enter();
    void *context = SIGNATURES(newctx, NEWCTX)(direct_provider_context(), NULL);
    if (!context || !SIGNATURES(digest_verify_init, DIGEST_VERIFY_INIT)(context, NULL, key->openssl, NULL))
        rv = fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not verify with Ed25519");
    else if (SIGNATURES(digest_verify, DIGEST_VERIFY)(context, signature, ED25519_SIGNATURE_SIZE, message,
                                                      size) != 1)
        rv = fail(crypto_context_failure(CKR_SIGNATURE_INVALID), "the signature is not of this data");
    if (context)
        SIGNATURES(freectx, FREECTX)(context);
    crypto_context_leave();
    return rv;
}
