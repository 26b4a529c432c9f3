/*
 * OpenSSL signs, with a nonce from here. It would make its own by passing the private key to an EVP hash and
 * drawing on RAND_priv_bytes_ex: a host's ENGINE can take over both, and both take shared locks.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "crypto/ec/ecdsa.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/ec/inverse.h"
#include "crypto/kdf.h"
#include "crypto/openssl/bignum.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"

#include <string.h>

/* With these beyond the order's length, less the fixed top bit, a number's bias is below 2^-127. */
enum { SPARE_BYTES = 16 };

/* Only as many leading bits as the order has count (FIPS 186-5, 6.4.1). OpenSSL drops the odd ones. */
static int counted_size(const struct ec_key *key, size_t size)
{
    return (int)(size < key->curve->size ? size : key->curve->size);
}

/* With its top bit set, so that neither the conversion's time nor the number's length says anything. */
static bool to_number(uint8_t *bytes, size_t size, BIGNUM *number)
{
    bytes[0] |= 0x80;
    BN_set_flags(number, BN_FLG_CONSTTIME);
    return BN_bin2bn(bytes, (int)size, number) != NULL;
}

/*
 * Draws the nonce and a blinding factor, not yet reduced. The key and the digest go into them too, so that
 * two copies of a virtual machine with the same random bytes do not sign different digests with one nonce.
 */
static bool draw_nonce(const struct ec_key *key, const uint8_t *digest, size_t size, BIGNUM *wide,
                       BIGNUM *blind)
{
    size_t width = key->curve->size;
    size_t each = width + SPARE_BYTES;
    uint8_t seed[2 * EC_MAX_BYTES];
    uint8_t drawn[2 * (EC_MAX_BYTES + SPARE_BYTES)];
    memcpy(seed, key->scalar, width);
    bool done = random_bytes(seed + width, width) == CKR_OK;
    if (done) {
        kdf_x963(&digest_sha512, seed, 2 * width, digest, size, drawn, 2 * each);
        done = to_number(drawn, each, blind) && to_number(drawn + each, each, wide);
    }
    secret_wipe(seed, sizeof seed);
    secret_wipe(drawn, sizeof drawn);
    return done;
}

/* r is the x of nonce * G, modulo the order. */
static bool compute_r(const EC_GROUP *group, const BIGNUM *wide, BIGNUM *r, BN_CTX *ctx)
{
    const BIGNUM *order = EC_GROUP_get0_order(group);
    BIGNUM *nonce = BN_CTX_get(ctx);
    EC_POINT *point = nonce ? EC_POINT_new(group) : NULL;
    if (!point)
        return false;
    BN_set_flags(nonce, BN_FLG_CONSTTIME);
    bool done = BN_nnmod(nonce, wide, order, ctx) && EC_POINT_mul(group, point, nonce, NULL, NULL, ctx) &&
                EC_POINT_get_affine_coordinates(group, point, r, NULL, ctx) && BN_nnmod(r, r, order, ctx);
    EC_POINT_clear_free(point);
    return done;
}

/* 1/nonce = blind / (blind * nonce). What is inverted is uniformly random, whatever the nonce is. */
static bool invert_nonce(const EC_GROUP *group, const BIGNUM *wide, const BIGNUM *blind, BIGNUM *inverse,
                         BN_CTX *ctx)
{
    const BIGNUM *order = EC_GROUP_get0_order(group);
    BIGNUM *blinded = BN_CTX_get(ctx);
    BIGNUM *reciprocal = BN_CTX_get(ctx);
    return reciprocal && BN_mod_mul(blinded, wide, blind, order, ctx) &&
           inverse_of_public(reciprocal, blinded, order, ctx) &&
           BN_mod_mul(inverse, reciprocal, blind, order, ctx);
}

/* A zero among the numbers would need a second try. At a chance below 2^-189, it is just a failure. */
static ECDSA_SIG *sign(const struct ec_key *key, const uint8_t *digest, int size, BN_CTX *ctx)
{
    const EC_GROUP *group = EC_KEY_get0_group(key->openssl);
    BIGNUM *wide = BN_CTX_get(ctx);
    BIGNUM *blind = BN_CTX_get(ctx);
    BIGNUM *inverse = BN_CTX_get(ctx);
    BIGNUM *r = BN_CTX_get(ctx);
    if (!r || !draw_nonce(key, digest, (size_t)size, wide, blind) || !compute_r(group, wide, r, ctx) ||
        BN_is_zero(r) || !invert_nonce(group, wide, blind, inverse, ctx))
        return NULL;
    return ECDSA_do_sign_ex(digest, size, inverse, r, key->openssl);
}

CK_RV ecdsa_sign(const struct ec_key *key, const uint8_t *digest, size_t size, uint8_t *signature)
{
    int width = (int)key->curve->size;
    CK_RV rv = ec_key_check_intact(key);
    if (rv != CKR_OK)
        return rv;
    BN_CTX *ctx = bignum_enter();
    ECDSA_SIG *pair = ctx ? sign(key, digest, counted_size(key, size), ctx) : NULL;
    bool done = pair && BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, width) == width &&
                BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + width, width) == width;
    ECDSA_SIG_free(pair);
    bignum_leave(ctx);
    return done ? CKR_OK
                : fail(crypto_context_failure(CKR_FUNCTION_FAILED), "OpenSSL could not sign on %s",
                       key->curve->names[0]);
}

CK_RV ecdsa_verify(const struct ec_key *key, const uint8_t *digest, size_t size, const uint8_t *signature)
{
    int width = (int)key->curve->size;
    CK_RV rv = CKR_OK;
    crypto_context_enter();
    ECDSA_SIG *pair = ECDSA_SIG_new();
    BIGNUM *r = BN_bin2bn(signature, width, NULL);
    BIGNUM *s = BN_bin2bn(signature + width, width, NULL);
    if (!pair || !ECDSA_SIG_set0(pair, r, s)) {
        BN_free(r);
        BN_free(s);
        rv = bignum_failure();
    } else if (ECDSA_do_verify(digest, counted_size(key, size), pair, key->openssl) != 1) {
        rv = fail(crypto_context_failure(CKR_SIGNATURE_INVALID), "the signature is not of this data");
    }
    ECDSA_SIG_free(pair);
    crypto_context_leave();
    return rv;
}
