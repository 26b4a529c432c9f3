/* Keys from their parts. A part that is zero counts as absent, as some exporters write it so. */
#include "common/log.h"
#include "crypto/openssl/bignum.h"
#include "crypto/rsa/internal.h"

enum {
    /* Enough to catch a damaged key. One crafted to pass still has each of its results checked. */
    IMPORT_ROUNDS = 3,
    /* Each attempt splits a good modulus at least half the time. */
    FACTORING_ATTEMPTS = 48,
    /* Java imports a key that has no CRT values as its modulus and private exponent alone. */
    LARGEST_RECOVERED_EXPONENT = 65537,
};

#define inconsistent(...) fail(CKR_TEMPLATE_INCONSISTENT, "inconsistent RSA key: " __VA_ARGS__)

static CK_RV read_modulus(struct rsa_key *key, struct rsa_integer modulus, int min_bits)
{
    const BIGNUM *n = key->parts[RSA_N];

    if (modulus.data == NULL)
        return fail(CKR_TEMPLATE_INCOMPLETE, "the RSA key has no modulus");
    CK_RV rv = rsa_key_read_part(key, RSA_N, modulus, RSA_MAX_BYTES);
    if (rv != CKR_OK)
        return rv;
    if (BN_num_bits(n) < min_bits)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "an RSA modulus has %d to %d bits, not %d", min_bits,
                    RSA_MAX_BITS, BN_num_bits(n));
    return BN_is_odd(n) ? CKR_OK : fail(CKR_ATTRIBUTE_VALUE_INVALID, "the RSA modulus is even");
}

static CK_RV read_public_exponent(struct rsa_key *key, struct rsa_integer exponent)
{
    const BIGNUM *e = key->parts[RSA_E];

    if (exponent.data == NULL)
        return fail(CKR_TEMPLATE_INCOMPLETE, "the RSA key has no public exponent");
    CK_RV rv = rsa_key_read_part(key, RSA_E, exponent, RSA_MAX_BYTES);
    if (rv == CKR_OK && (!BN_is_odd(e) || BN_is_one(e) || BN_cmp(e, key->parts[RSA_N]) >= 0))
        return fail(CKR_ATTRIBUTE_VALUE_INVALID,
                    "the RSA public exponent must be odd, at least 3 and below the modulus");
    return rv;
}

/* All but the public exponent. */
static CK_RV read_parts(struct rsa_key *key, const struct rsa_integer *parts, bool *is_private)
{
    *is_private = false;
    for (enum rsa_part part = RSA_D; part < RSA_PARTS; part++)
        *is_private |= parts[part].data != NULL;
    CK_RV rv = read_modulus(key, parts[RSA_N], *is_private ? RSA_MIN_BITS : RSA_MIN_VERIFYING_BITS);
    for (enum rsa_part part = RSA_D; rv == CKR_OK && part < RSA_PARTS; part++)
        rv = rsa_key_read_part(key, part, parts[part], (size_t)BN_num_bytes(key->parts[RSA_N]));
    return rv;
}

/* Signs a random number, and tries each odd exponent on the signature. Only that one step sees d. */
static CK_RV recover_public_exponent(struct rsa_key *key, BN_CTX *ctx)
{
    const BIGNUM *n = key->parts[RSA_N];
    BIGNUM *base = BN_CTX_get(ctx);
    BIGNUM *power = BN_CTX_get(ctx);
    BIGNUM *square = BN_CTX_get(ctx);
    BN_MONT_CTX *mont = BN_MONT_CTX_new();
    BN_ULONG e = 1;
    CK_RV rv = square != NULL && mont != NULL ? bignum_random_base(base, n, ctx) : bignum_failure();
    bool ok = rv == CKR_OK && BN_MONT_CTX_set(mont, n, ctx) &&
              BN_mod_exp_mont_consttime(power, base, key->parts[RSA_D], n, ctx, mont) &&
              BN_mod_sqr(square, power, n, ctx) && BN_to_montgomery(square, square, mont, ctx);

    while (ok && (e += 2) <= LARGEST_RECOVERED_EXPONENT &&
           (ok = BN_mod_mul_montgomery(power, power, square, mont, ctx)) && BN_cmp(power, base) != 0)
        continue;
    BN_MONT_CTX_free(mont);
    if (rv != CKR_OK)
        return rv;
    if (e > LARGEST_RECOVERED_EXPONENT)
        return fail(CKR_TEMPLATE_INCOMPLETE, "the RSA key has no public exponent, and none up to %d fits it",
                    LARGEST_RECOVERED_EXPONENT);
    return ok && BN_set_word(key->parts[RSA_E], e) ? CKR_OK : bignum_failure();
}

/*
 * Raises a random base to odd_part, then squares it up to twos times, which ends in 1 if d is right. The last
 * value before 1 is a square root of 1; unless it is -1, it is 1 modulo just one prime, and gives p.
 */
static CK_RV try_to_factor(struct rsa_key *key, const BIGNUM *odd_part, int twos, BN_CTX *ctx)
{
    const BIGNUM *n = key->parts[RSA_N];
    BIGNUM *root = BN_CTX_get(ctx);
    BIGNUM *power = BN_CTX_get(ctx);
    CK_RV rv = power != NULL ? bignum_random_base(root, n, ctx) : bignum_failure();

    if (rv != CKR_OK)
        return rv;
    if (!BN_mod_exp_mont_consttime(power, root, odd_part, n, ctx, NULL))
        return bignum_failure();
    if (BN_is_one(power))
        return CKR_OK;
    for (int i = 0; i < twos && !BN_is_one(power); i++) {
        if (!BN_copy(root, power) || !BN_mod_sqr(power, root, n, ctx))
            return bignum_failure();
    }

    /* Powers of a base that shares a tiny prime with n never reach 1, and give that prime instead. */
    bool reached_one = BN_is_one(power);
    if ((reached_one && !BN_sub_word(root, 1)) || !BN_gcd(power, root, n, ctx))
        return bignum_failure();
    if (!BN_is_one(power))
        return BN_copy(key->parts[RSA_P], power) != NULL ? CKR_OK : bignum_failure();
    return reached_one ? CKR_OK : inconsistent("the private exponent does not undo the public one");
}

/* NIST SP 800-56B, appendix C.1: ed - 1 is a multiple of the order of every unit modulo n. */
static CK_RV recover_prime(struct rsa_key *key, BN_CTX *ctx)
{
    BIGNUM *odd_part = BN_CTX_get(ctx);
    CK_RV rv = CKR_OK;
    int twos = 0;

    if (BN_is_zero(key->parts[RSA_D]))
        return fail(CKR_TEMPLATE_INCOMPLETE, "an RSA private key needs its private exponent or its primes");
    if (odd_part == NULL || !BN_mul(odd_part, key->parts[RSA_E], key->parts[RSA_D], ctx) ||
        !BN_sub_word(odd_part, 1))
        return bignum_failure();
    while (!BN_is_bit_set(odd_part, twos))
        twos++;
    if (!BN_rshift(odd_part, odd_part, twos))
        return bignum_failure();

    for (int attempt = 0; rv == CKR_OK && BN_is_zero(key->parts[RSA_P]); attempt++) {
        if (attempt == FACTORING_ATTEMPTS)
            return inconsistent("the modulus is not a product of two different primes");
        BN_CTX_start(ctx);
        rv = try_to_factor(key, odd_part, twos, ctx);
        BN_CTX_end(ctx);
    }
    return rv;
}

static CK_RV check_product(const struct rsa_key *key, BN_CTX *ctx)
{
    BIGNUM *product = BN_CTX_get(ctx);

    if (product == NULL || !BN_mul(product, key->parts[RSA_P], key->parts[RSA_Q], ctx))
        return bignum_failure();
    if (BN_cmp(product, key->parts[RSA_N]) != 0)
        return inconsistent("the modulus is not the product of the two primes");
    return CKR_OK;
}

static CK_RV complete_primes(struct rsa_key *key, BN_CTX *ctx)
{
    const BIGNUM *n = key->parts[RSA_N];
    BIGNUM *p = key->parts[RSA_P];
    BIGNUM *q = key->parts[RSA_Q];
    bool recovered = BN_is_zero(p) && BN_is_zero(q);
    CK_RV rv;

    if (recovered && (rv = recover_prime(key, ctx)) != CKR_OK)
        return rv;
    if ((BN_is_zero(q) && !BN_div(q, NULL, n, p, ctx)) || (BN_is_zero(p) && !BN_div(p, NULL, n, q, ctx)))
        return bignum_failure();
    /* Chance decides which prime was found. The usual order makes the result the same every time. */
    if (recovered && BN_cmp(p, q) < 0)
        BN_swap(p, q);
    return check_product(key, ctx);
}

static CK_RV check_primes(const struct rsa_key *key, int rounds, BN_CTX *ctx)
{
    if (BN_cmp(key->parts[RSA_P], key->parts[RSA_Q]) == 0)
        return inconsistent("the two primes are the same");
    for (enum rsa_part part = RSA_P; part <= RSA_Q; part++) {
        bool prime = false;
        CK_RV rv = bignum_is_prime(key->parts[part], rounds, ctx, &prime);

        if (rv != CKR_OK)
            return rv;
        if (!prime)
            return inconsistent("the %s is not prime (a key has exactly two)", rsa_part_names[part]);
    }
    return CKR_OK;
}

/* d = 1/e modulo the least common multiple of p - 1 and q - 1, as FIPS 186-5 has it. */
static CK_RV derive_private_exponent(struct rsa_key *key, const BIGNUM *p_order, const BIGNUM *q_order,
                                     BN_CTX *ctx)
{
    BIGNUM *common = BN_CTX_get(ctx);
    BIGNUM *order = BN_CTX_get(ctx);

    if (order == NULL || !BN_gcd(common, p_order, q_order, ctx) || !BN_mul(order, p_order, q_order, ctx) ||
        !BN_div(order, NULL, order, common, ctx) || !BN_gcd(common, order, key->parts[RSA_E], ctx))
        return bignum_failure();
    if (!BN_is_one(common))
        return inconsistent("the public exponent has no inverse for these primes");
    BN_set_flags(order, BN_FLG_CONSTTIME);
    return BN_mod_inverse(key->parts[RSA_D], key->parts[RSA_E], order, ctx) ? CKR_OK : bignum_failure();
}

static CK_RV set_or_compare(struct rsa_key *key, enum rsa_part part, const BIGNUM *value)
{
    if (BN_is_zero(key->parts[part]))
        return BN_copy(key->parts[part], value) != NULL ? CKR_OK : bignum_failure();
    if (BN_cmp(key->parts[part], value) != 0)
        return inconsistent("the %s does not follow from the other parts", rsa_part_names[part]);
    return CKR_OK;
}

static CK_RV derive_crt_exponent(struct rsa_key *key, enum rsa_part part, const BIGNUM *order, BN_CTX *ctx)
{
    BIGNUM *exponent = BN_CTX_get(ctx);
    BIGNUM *product = BN_CTX_get(ctx);

    if (product == NULL || !BN_mod(exponent, key->parts[RSA_D], order, ctx) ||
        !BN_mod_mul(product, exponent, key->parts[RSA_E], order, ctx))
        return bignum_failure();
    if (!BN_is_one(product))
        return inconsistent("the private exponent does not undo the public one");
    return set_or_compare(key, part, exponent);
}

/* Checking one that is given costs far less than inverting. */
static CK_RV derive_coefficient(struct rsa_key *key, BN_CTX *ctx)
{
    const BIGNUM *p = key->parts[RSA_P];
    const BIGNUM *q = key->parts[RSA_Q];
    BIGNUM *coefficient = key->parts[RSA_QINV];
    BIGNUM *product = BN_CTX_get(ctx);

    if (BN_is_zero(coefficient))
        return BN_mod_inverse(coefficient, q, p, ctx) != NULL ? CKR_OK : bignum_failure();
    if (product == NULL || !BN_mod_mul(product, coefficient, q, p, ctx))
        return bignum_failure();
    if (!BN_is_one(product) || BN_cmp(coefficient, p) >= 0)
        return inconsistent("the %s does not follow from the other parts", rsa_part_names[RSA_QINV]);
    return CKR_OK;
}

CK_RV rsa_key_derive(struct rsa_key *key, BN_CTX *ctx)
{
    BIGNUM *p_order = BN_CTX_get(ctx);
    BIGNUM *q_order = BN_CTX_get(ctx);
    CK_RV rv;

    if (q_order == NULL || !BN_sub(p_order, key->parts[RSA_P], BN_value_one()) ||
        !BN_sub(q_order, key->parts[RSA_Q], BN_value_one()))
        return bignum_failure();
    if (BN_is_zero(key->parts[RSA_D]) && (rv = derive_private_exponent(key, p_order, q_order, ctx)) != CKR_OK)
        return rv;
    if ((rv = derive_crt_exponent(key, RSA_DP, p_order, ctx)) != CKR_OK ||
        (rv = derive_crt_exponent(key, RSA_DQ, q_order, ctx)) != CKR_OK)
        return rv;
    return derive_coefficient(key, ctx);
}

struct import {
    const struct rsa_integer *parts;
    bool will_be_tried;
};

static CK_RV fill_by_import(struct rsa_key *key, const void *source, BN_CTX *ctx)
{
    const struct import *import = source;
    const struct rsa_integer *parts = import->parts;
    bool is_private;
    CK_RV rv = read_parts(key, parts, &is_private);

    if (rv == CKR_OK)
        rv = parts[RSA_E].size == 0 && !BN_is_zero(key->parts[RSA_D])
                 ? recover_public_exponent(key, ctx)
                 : read_public_exponent(key, parts[RSA_E]);
    if (rv != CKR_OK || !is_private)
        return rv;
    /* Only a coefficient shows that untested factors have none in common. */
    int rounds = import->will_be_tried && !BN_is_zero(key->parts[RSA_QINV]) ? 0 : IMPORT_ROUNDS;
    if ((rv = complete_primes(key, ctx)) != CKR_OK || (rv = check_primes(key, rounds, ctx)) != CKR_OK)
        return rv;
    return rsa_key_derive(key, ctx);
}

CK_RV rsa_key_import(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key)
{
    return rsa_key_build(fill_by_import, &(struct import){ parts, false }, key);
}

CK_RV rsa_key_import_for_trial(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key)
{
    return rsa_key_build(fill_by_import, &(struct import){ parts, true }, key);
}

static CK_RV fill_by_load(struct rsa_key *key, const void *source, BN_CTX *ctx)
{
    const struct rsa_integer *parts = source;
    bool is_private;
    CK_RV rv = read_parts(key, parts, &is_private);

    if (rv == CKR_OK)
        rv = read_public_exponent(key, parts[RSA_E]);
    if (rv != CKR_OK || !is_private)
        return rv;
    for (enum rsa_part part = RSA_D; part < RSA_PARTS; part++) {
        if (BN_is_zero(key->parts[part]))
            return fail(CKR_TEMPLATE_INCOMPLETE, "the stored RSA key has no %s", rsa_part_names[part]);
    }
    return check_product(key, ctx);
}

CK_RV rsa_key_load(const struct rsa_integer parts[RSA_PARTS], struct rsa_key **key)
{
    return rsa_key_build(fill_by_load, parts, key);
}
