/*
 * The private operation on the CPU. The exponentiations are OpenSSL's constant-time ones. Its other
 * arithmetic shows in its timing how many words a number has, so that sees only blinded values.
 */
#include "common/log.h"
#include "common/secret.h"
#include "crypto/bignum.h"
#include "crypto/ct.h"
#include "crypto/rsa_internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* A fresh pair costs about as much as one operation. */
    BLINDING_USES = 64,
    /* A random number has no inverse one time in p, and p may be as small as 3. */
    BLINDING_ATTEMPTS = 64,
};

/* v^e and 1/v modulo n for a random v, in Montgomery form. Both are squared at every use. */
struct rsa_blinding {
    BIGNUM *factor;
    BIGNUM *inverse;
    int uses_left;
    pid_t process; /* a forked child must not repeat its parent's values */
};

void rsa_blinding_free(struct rsa_blinding *blinding)
{
    if (blinding == NULL)
        return;
    BN_clear_free(blinding->factor);
    BN_clear_free(blinding->inverse);
    free(blinding);
}

/* An idle pair, or a new one with no uses left. No thread ever waits for another. */
static struct rsa_blinding *blinding_take(const struct rsa_key *key)
{
    struct rsa_blinding *blinding;

    for (size_t slot = 0; slot < RSA_BLINDING_SLOTS; slot++) {
        if (atomic_load_explicit(&key->blindings[slot], memory_order_relaxed) != NULL &&
            (blinding = atomic_exchange(&key->blindings[slot], NULL)) != NULL)
            return blinding;
    }
    blinding = calloc(1, sizeof(*blinding));
    if (blinding != NULL && (blinding->factor = BN_new()) != NULL && (blinding->inverse = BN_new()) != NULL)
        return blinding;
    rsa_blinding_free(blinding);
    return NULL;
}

static void blinding_put_back(const struct rsa_key *key, struct rsa_blinding *blinding)
{
    for (size_t slot = 0; slot < RSA_BLINDING_SLOTS; slot++) {
        struct rsa_blinding *empty = NULL;

        if (atomic_load_explicit(&key->blindings[slot], memory_order_relaxed) == NULL &&
            atomic_compare_exchange_strong(&key->blindings[slot], &empty, blinding))
            return;
    }
    rsa_blinding_free(blinding);
}

/* The number that is base^p_exponent modulo p and base^q_exponent modulo q, by Garner's formula. */
static bool crt_power(const struct rsa_key *key, BIGNUM *out, const BIGNUM *base, const BIGNUM *p_exponent,
                      const BIGNUM *q_exponent, BN_CTX *ctx)
{
    const BIGNUM *p = key->parts[RSA_P];
    const BIGNUM *q = key->parts[RSA_Q];

    BN_CTX_start(ctx);
    BIGNUM *mod_p = BN_CTX_get(ctx);
    BIGNUM *mod_q = BN_CTX_get(ctx);
    BIGNUM *lift = BN_CTX_get(ctx);

    /* Adding a multiple of p that exceeds q keeps the difference positive without a comparison. */
    bool ok = lift != NULL && BN_mod(mod_p, base, p, ctx) && BN_mod(mod_q, base, q, ctx) &&
              BN_mod_exp_mont_consttime_x2(mod_p, mod_p, p_exponent, p, key->mont_p, mod_q, mod_q, q_exponent,
                                           q, key->mont_q, ctx) &&
              BN_add(lift, mod_p, key->parts[RSA_N]) && BN_usub(lift, lift, mod_q) &&
              BN_mod(lift, lift, p, ctx) && BN_mod_mul(lift, lift, key->parts[RSA_QINV], p, ctx) &&
              BN_mul(out, lift, q, ctx) && BN_add(out, out, mod_q);
    BN_CTX_end(ctx);
    return ok;
}

static bool public_power(const struct rsa_key *key, BIGNUM *out, const BIGNUM *base, BN_CTX *ctx)
{
    return BN_mod_exp_mont(out, base, key->parts[RSA_E], key->parts[RSA_N], ctx, key->mont_n);
}

/* Inverts by Fermat's little theorem, since Euclid's algorithm takes a time that depends on v. */
static CK_RV blinding_refresh(const struct rsa_key *key, struct rsa_blinding *blinding, BN_CTX *ctx)
{
    BIGNUM *p_exponent = BN_CTX_get(ctx);
    BIGNUM *q_exponent = BN_CTX_get(ctx);
    BIGNUM *v = BN_CTX_get(ctx);
    BIGNUM *product = BN_CTX_get(ctx);

    if (product == NULL || !BN_copy(p_exponent, key->parts[RSA_P]) || !BN_sub_word(p_exponent, 2) ||
        !BN_copy(q_exponent, key->parts[RSA_Q]) || !BN_sub_word(q_exponent, 2))
        return bignum_failure();
    for (int attempt = 0; attempt < BLINDING_ATTEMPTS; attempt++) {
        CK_RV rv = bignum_random_base(v, key->parts[RSA_N], ctx);

        if (rv != CKR_OK)
            return rv;
        if (!crt_power(key, blinding->inverse, v, p_exponent, q_exponent, ctx) ||
            !BN_to_montgomery(blinding->inverse, blinding->inverse, key->mont_n, ctx) ||
            !BN_mod_mul_montgomery(product, v, blinding->inverse, key->mont_n, ctx) ||
            !public_power(key, blinding->factor, v, ctx) ||
            !BN_to_montgomery(blinding->factor, blinding->factor, key->mont_n, ctx))
            return bignum_failure();
        if (BN_is_one(product)) {
            blinding->uses_left = BLINDING_USES;
            blinding->process = getpid();
            return CKR_OK;
        }
    }
    return fail(CKR_FUNCTION_FAILED, "cannot blind an RSA operation: the key is damaged");
}

static bool blinding_advance(const struct rsa_key *key, struct rsa_blinding *blinding, BN_CTX *ctx)
{
    blinding->uses_left--;
    return BN_mod_mul_montgomery(blinding->factor, blinding->factor, blinding->factor, key->mont_n, ctx) &&
           BN_mod_mul_montgomery(blinding->inverse, blinding->inverse, blinding->inverse, key->mont_n, ctx);
}

/* out = a - b modulo the modulus, for blocks below it. Secret: a, b and the result. */
static void subtract_blocks(const struct rsa_key *key, const uint8_t *a, const uint8_t *b, uint8_t *out)
{
    size_t borrow = 0;
    size_t carry = 0;

    for (size_t i = key->size; i-- > 0;) {
        size_t difference = (size_t)a[i] - b[i] - borrow;

        out[i] = (uint8_t)difference;
        borrow = difference >> 8 & 1;
    }
    size_t wrapped = ~ct_mask_zero(borrow);
    for (size_t i = key->size; i-- > 0; carry >>= 8) {
        carry += out[i] + (key->modulus[i] & wrapped);
        out[i] = (uint8_t)carry;
    }
}

/*
 * out = blinded * inverse. A plaintext must never be a BIGNUM, or timing would tell whether its top word is
 * zero (the Marvin attack). So it is formed in bytes, as blinded * (inverse + factor) - blinded * factor.
 */
static bool unblind(const struct rsa_key *key, const struct rsa_blinding *blinding, const BIGNUM *blinded,
                    uint8_t *out, BN_CTX *ctx)
{
    uint8_t shares[2][RSA_MAX_BYTES];
    BIGNUM *share = BN_CTX_get(ctx);
    bool ok = share != NULL &&
              BN_mod_add_quick(share, blinding->inverse, blinding->factor, key->parts[RSA_N]) &&
              BN_mod_mul_montgomery(share, share, blinded, key->mont_n, ctx) &&
              BN_bn2binpad(share, shares[0], (int)key->size) >= 0 &&
              BN_mod_mul_montgomery(share, blinding->factor, blinded, key->mont_n, ctx) &&
              BN_bn2binpad(share, shares[1], (int)key->size) >= 0;

    if (ok)
        subtract_blocks(key, shares[0], shares[1], out);
    secret_wipe(shares, sizeof(shares));
    return ok;
}

static CK_RV blinded_power(const struct rsa_key *key, struct rsa_blinding *blinding, const uint8_t *in,
                           uint8_t *out, BN_CTX *ctx)
{
    BIGNUM *result = BN_CTX_get(ctx);
    BIGNUM *check = BN_CTX_get(ctx);
    BIGNUM *input = BN_CTX_get(ctx);
    CK_RV rv = rsa_key_read_block(key, in, input);

    if (rv == CKR_OK && (blinding->uses_left == 0 || blinding->process != getpid()))
        rv = blinding_refresh(key, blinding, ctx);
    if (rv != CKR_OK)
        return rv;
    if (!blinding_advance(key, blinding, ctx) ||
        !BN_mod_mul_montgomery(input, input, blinding->factor, key->mont_n, ctx) ||
        !crt_power(key, result, input, key->parts[RSA_DP], key->parts[RSA_DQ], ctx) ||
        !public_power(key, check, result, ctx))
        return bignum_failure();

    /* A result that is wrong modulo just one prime would give that prime away. */
    if (BN_cmp(check, input) != 0)
        return fail(CKR_FUNCTION_FAILED, "an RSA result failed its check and was withheld");
    return unblind(key, blinding, result, out, ctx) ? CKR_OK : bignum_failure();
}

CK_RV rsa_key_private(const struct rsa_key *key, const uint8_t *in, uint8_t *out)
{
    if (key->blindings == NULL)
        return fail(CKR_KEY_TYPE_INCONSISTENT, "a private-key operation was asked of a public key");

    BN_CTX *ctx = bignum_enter();
    struct rsa_blinding *blinding = blinding_take(key);
    CK_RV rv =
        ctx != NULL && blinding != NULL ? blinded_power(key, blinding, in, out, ctx) : bignum_failure();

    if (rv == CKR_OK)
        blinding_put_back(key, blinding);
    else
        rsa_blinding_free(blinding);
    bignum_leave(ctx);
    return rv;
}
