/*
 * The private operation on the CPU. The exponentiations are OpenSSL's constant-time ones. Its other
 * arithmetic shows in its timing how many words a number has, so that sees only blinded values.
 */
#include "common/log.h"
#include "common/secret.h"
#include "crypto/ct.h"
#include "crypto/openssl/bignum.h"
#include "crypto/rsa/internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* A fresh pair costs about as much as one operation. */
    BLINDING_USES = 64,
    /* A random number has no inverse one time in p, and p may be as small as 3. */
    BLINDING_ATTEMPTS = 64,
};

void rsa_blinding_free(struct rsa_blinding *blinding)
{
    if (blinding == NULL)
        return;
    for (int part = 0; part < RSA_BLINDING_PARTS; part++)
        BN_clear_free(blinding->parts[part]);
    free(blinding);
}

/* An idle blinding, or a new one with no uses left. No thread ever waits for another. */
static struct rsa_blinding *blinding_take(const struct rsa_key *key)
{
    struct rsa_blinding *blinding;

    for (size_t slot = 0; slot < RSA_BLINDING_SLOTS; slot++) {
        if (atomic_load_explicit(&key->blindings[slot], memory_order_relaxed) != NULL &&
            (blinding = atomic_exchange(&key->blindings[slot], NULL)) != NULL)
            return blinding;
    }
    blinding = calloc(1, sizeof(*blinding));
    for (int part = 0; blinding != NULL && part < RSA_BLINDING_PARTS; part++) {
        if ((blinding->parts[part] = BN_new()) == NULL) {
            rsa_blinding_free(blinding);
            return NULL;
        }
    }
    return blinding;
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

/* Sets v^e and 1/v. Inverts by Fermat's little theorem, since Euclid's time would depend on v. */
static CK_RV draw_unit(const struct rsa_key *key, BIGNUM *power, BIGNUM *inverse, BN_CTX *ctx)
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
        if (!crt_power(key, inverse, v, p_exponent, q_exponent, ctx) ||
            !BN_mod_mul(product, v, inverse, key->parts[RSA_N], ctx))
            return bignum_failure();
        if (BN_is_one(product))
            return public_power(key, power, v, ctx) ? CKR_OK : bignum_failure();
    }
    return fail(CKR_FUNCTION_FAILED, "cannot blind an RSA operation: the key is damaged");
}

/* w starts as v^e, which is known to be a unit. Any other would blind the check to one of the primes. */
static CK_RV blinding_refresh(const struct rsa_key *key, struct rsa_blinding *blinding, BN_CTX *ctx)
{
    BIGNUM *const *parts = blinding->parts;
    CK_RV rv = draw_unit(key, parts[RSA_BLINDING_FACTOR], parts[RSA_BLINDING_INVERSE], ctx);

    if (rv != CKR_OK)
        return rv;
    if (!BN_copy(parts[RSA_BLINDING_MASK], parts[RSA_BLINDING_FACTOR]) ||
        !public_power(key, parts[RSA_BLINDING_MASK_POWER], parts[RSA_BLINDING_MASK], ctx))
        return bignum_failure();
    for (int part = 0; part < RSA_BLINDING_PARTS; part++)
        if (!BN_to_montgomery(parts[part], parts[part], key->mont_n, ctx))
            return bignum_failure();
    blinding->uses_left = BLINDING_USES;
    blinding->process = getpid();
    return CKR_OK;
}

/* One of the operands is in Montgomery form. The product is in the form of the other. */
static bool multiply(const struct rsa_key *key, BIGNUM *out, const BIGNUM *a, const BIGNUM *b, BN_CTX *ctx)
{
    return BN_mod_mul_montgomery(out, a, b, key->mont_n, ctx);
}

static bool blinding_advance(const struct rsa_key *key, struct rsa_blinding *blinding, BN_CTX *ctx)
{
    BIGNUM *factor = blinding->parts[RSA_BLINDING_FACTOR];
    BIGNUM *inverse = blinding->parts[RSA_BLINDING_INVERSE];

    blinding->uses_left--;
    return multiply(key, factor, factor, factor, ctx) && multiply(key, inverse, inverse, inverse, ctx);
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
 * A plaintext must never be a BIGNUM, or timing would tell whether its top word is zero (the Marvin attack).
 * So the result is held as the difference of two random numbers, and subtracted only in bytes.
 */
struct shares {
    BIGNUM *plus, *minus;
};

/* blinded * inverse = blinded * (inverse + factor) - blinded * factor. */
static bool unblind(const struct rsa_key *key, const struct rsa_blinding *blinding, const BIGNUM *blinded,
                    struct shares result, BN_CTX *ctx)
{
    const BIGNUM *factor = blinding->parts[RSA_BLINDING_FACTOR];

    return BN_mod_add_quick(result.plus, blinding->parts[RSA_BLINDING_INVERSE], factor, key->parts[RSA_N]) &&
           multiply(key, result.plus, result.plus, blinded, ctx) &&
           multiply(key, result.minus, factor, blinded, ctx);
}

/*
 * Checks that (result * w)^e = input * w^e. A result that is wrong modulo just one prime would give that
 * prime away. Checking before the unblinding would miss a fault in the blinding, which lives long in memory.
 */
static CK_RV check_result(const struct rsa_key *key, const struct rsa_blinding *blinding, const BIGNUM *input,
                          struct shares result, BN_CTX *ctx)
{
    const BIGNUM *mask = blinding->parts[RSA_BLINDING_MASK];
    BIGNUM *left = BN_CTX_get(ctx);
    BIGNUM *right = BN_CTX_get(ctx);

    if (right == NULL || !multiply(key, left, result.plus, mask, ctx) ||
        !multiply(key, right, result.minus, mask, ctx) ||
        !BN_mod_sub_quick(right, left, right, key->parts[RSA_N]) || !public_power(key, left, right, ctx) ||
        !multiply(key, right, input, blinding->parts[RSA_BLINDING_MASK_POWER], ctx))
        return bignum_failure();
    if (BN_cmp(left, right) != 0)
        return fail(CKR_FUNCTION_FAILED, "an RSA result failed its check and was withheld");
    return CKR_OK;
}

static CK_RV write_result(const struct rsa_key *key, struct shares result, uint8_t *out)
{
    uint8_t blocks[2][RSA_MAX_BYTES];
    bool ok = BN_bn2binpad(result.plus, blocks[0], (int)key->size) >= 0 &&
              BN_bn2binpad(result.minus, blocks[1], (int)key->size) >= 0;

    if (ok)
        subtract_blocks(key, blocks[0], blocks[1], out);
    secret_wipe(blocks, sizeof(blocks));
    return ok ? CKR_OK : bignum_failure();
}

static CK_RV blinded_power(const struct rsa_key *key, struct rsa_blinding *blinding, const uint8_t *in,
                           uint8_t *out, BN_CTX *ctx)
{
    struct shares result = { .plus = BN_CTX_get(ctx) };
    result.minus = BN_CTX_get(ctx);
    BIGNUM *blinded = BN_CTX_get(ctx);
    BIGNUM *input = BN_CTX_get(ctx);
    CK_RV rv = rsa_key_read_block(key, in, input);

    if (rv == CKR_OK && (blinding->uses_left == 0 || blinding->process != getpid()))
        rv = blinding_refresh(key, blinding, ctx);
    if (rv != CKR_OK)
        return rv;
    if (!blinding_advance(key, blinding, ctx) ||
        !multiply(key, blinded, input, blinding->parts[RSA_BLINDING_FACTOR], ctx) ||
        !crt_power(key, blinded, blinded, key->parts[RSA_DP], key->parts[RSA_DQ], ctx) ||
        !unblind(key, blinding, blinded, result, ctx))
        return bignum_failure();
    rv = check_result(key, blinding, input, result, ctx);
    return rv == CKR_OK ? write_result(key, result, out) : rv;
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
