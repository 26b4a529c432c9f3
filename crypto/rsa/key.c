/* Building and freeing a key, and its public operation. */
#include "crypto/rsa/key.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/digest.h"
#include "crypto/openssl/bignum.h"
#include "crypto/openssl/bignum_secret.h"
#include "crypto/rsa/internal.h"

#include <stdlib.h>

const char *const rsa_part_names[RSA_PARTS] = {
    [RSA_N] = "modulus",
    [RSA_E] = "public exponent",
    [RSA_D] = "private exponent",
    [RSA_P] = "first prime",
    [RSA_Q] = "second prime",
    [RSA_DP] = "first CRT exponent",
    [RSA_DQ] = "second CRT exponent",
    [RSA_QINV] = "CRT coefficient",
};

static bool allocate_parts(struct rsa_key *key)
{
    for (int part = 0; part < RSA_PARTS; part++) {
        if ((key->parts[part] = BN_new()) == NULL)
            return false;
        if (part >= RSA_D)
            BN_set_flags(key->parts[part], BN_FLG_CONSTTIME);
    }
    return true;
}

static bool montgomery_new(BN_MONT_CTX **mont, const BIGNUM *modulus, BN_CTX *ctx)
{
    return (*mont = BN_MONT_CTX_new()) != NULL && BN_MONT_CTX_set(*mont, modulus, ctx);
}

static bool prepare_private(struct rsa_key *key, BN_CTX *ctx)
{
    uint8_t d[RSA_MAX_BYTES];

    if (BN_bn2binpad(key->parts[RSA_D], d, (int)key->size) < 0)
        return false;
    digest_once(&digest_sha256, d, key->size, key->d_digest);
    secret_wipe(d, key->size);
    key->blindings = calloc(RSA_BLINDING_SLOTS, sizeof(*key->blindings));
    for (int part = RSA_D; part < RSA_PARTS; part++)
        if (!bignum_secret_protect(key->parts[part]))
            return false;
    return key->blindings != NULL && montgomery_new(&key->mont_p, key->parts[RSA_P], ctx) &&
           montgomery_new(&key->mont_q, key->parts[RSA_Q], ctx) &&
           bignum_secret_protect_montgomery(key->mont_p, key->parts[RSA_P], ctx) &&
           bignum_secret_protect_montgomery(key->mont_q, key->parts[RSA_Q], ctx);
}

static bool prepare(struct rsa_key *key, BN_CTX *ctx)
{
    key->bits = (size_t)BN_num_bits(key->parts[RSA_N]);
    key->size = (size_t)BN_bn2bin(key->parts[RSA_N], key->modulus);
    if (!montgomery_new(&key->mont_n, key->parts[RSA_N], ctx))
        return false;
    if (!BN_is_zero(key->parts[RSA_D]))
        return prepare_private(key, ctx);
    for (int part = RSA_D; part < RSA_PARTS; part++) {
        BN_free(key->parts[part]);
        key->parts[part] = NULL;
    }
    return true;
}

CK_RV rsa_key_build(CK_RV (*fill)(struct rsa_key *key, const void *source, BN_CTX *ctx), const void *source,
                    struct rsa_key **key)
{
    BN_CTX *ctx = bignum_enter();
    struct rsa_key *made = secret_alloc(sizeof(*made));
    CK_RV rv = CKR_HOST_MEMORY;

    *key = NULL;
    if (ctx == NULL || made == NULL || !allocate_parts(made) ||
        ((rv = fill(made, source, ctx)) == CKR_OK && !prepare(made, ctx)))
        rv = bignum_failure();
    if (rv == CKR_OK)
        *key = made;
    else
        rsa_key_free(made);
    bignum_leave(ctx);
    return rv;
}

/* Touches none of OpenSSL's global state, so it is safe after OpenSSL's exit handler. */
void rsa_key_free(struct rsa_key *key)
{
    if (key == NULL)
        return;
    for (size_t slot = 0; key->blindings != NULL && slot < RSA_BLINDING_SLOTS; slot++)
        rsa_blinding_free(key->blindings[slot]);
    free((void *)key->blindings);
    for (int part = 0; part < RSA_PARTS; part++) {
        bignum_secret_release(key->parts[part]);
        BN_clear_free(key->parts[part]);
    }
    bignum_secret_release_montgomery(key->mont_p);
    bignum_secret_release_montgomery(key->mont_q);
    BN_MONT_CTX_free(key->mont_n);
    BN_MONT_CTX_free(key->mont_p);
    BN_MONT_CTX_free(key->mont_q);
    secret_free(key);
}

CK_RV rsa_key_read_part(struct rsa_key *key, enum rsa_part part, struct rsa_integer integer, size_t max_size)
{
    if (integer.data == NULL)
        return CKR_OK;
    while (integer.size > max_size && integer.data[0] == 0) {
        integer.data++;
        integer.size--;
    }
    if (integer.size > max_size)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "the RSA %s has %zu bytes, but may have at most %zu",
                    rsa_part_names[part], integer.size, max_size);
    return BN_bin2bn(integer.data, (int)integer.size, key->parts[part]) != NULL ? CKR_OK : bignum_failure();
}

size_t rsa_key_bits(const struct rsa_key *key)
{
    return key->bits;
}

size_t rsa_key_size(const struct rsa_key *key)
{
    return key->size;
}

const uint8_t *rsa_key_modulus(const struct rsa_key *key)
{
    return key->modulus;
}

const BIGNUM *rsa_key_part(const struct rsa_key *key, enum rsa_part part)
{
    return key->parts[part];
}

CK_RV rsa_key_read_block(const struct rsa_key *key, const uint8_t *block, BIGNUM *number)
{
    if (number == NULL || BN_bin2bn(block, (int)key->size, number) == NULL)
        return bignum_failure();
    if (BN_ucmp(number, key->parts[RSA_N]) >= 0)
        return fail(CKR_DATA_INVALID, "the input is not below the modulus");
    return CKR_OK;
}

CK_RV rsa_key_public(const struct rsa_key *key, const uint8_t *in, uint8_t *out)
{
    BN_CTX *ctx = bignum_enter();
    BIGNUM *number = ctx != NULL ? BN_CTX_get(ctx) : NULL;
    CK_RV rv = rsa_key_read_block(key, in, number);

    if (rv == CKR_OK &&
        (!BN_mod_exp_mont(number, number, key->parts[RSA_E], key->parts[RSA_N], ctx, key->mont_n) ||
         BN_bn2binpad(number, out, (int)key->size) < 0))
        rv = bignum_failure();
    bignum_leave(ctx);
    return rv;
}
