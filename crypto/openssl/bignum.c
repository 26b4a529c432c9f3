/* OpenSSL's own prime functions draw from RAND_priv_bytes_ex, which a host's default ENGINE takes over. */
#include "crypto/openssl/bignum.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"
#include "crypto/rsa/key.h"

enum {
    SPARE_RANDOM_BYTES = 16,
    /* For random candidates of 512 bits and more, ten rounds err with a chance below 2^-100. */
    GENERATION_ROUNDS = 10,
    /* Trial division by the primes below this many times the candidate's bits costs least overall. */
    SIEVE_PER_BIT = 4,
    MAX_SIEVE = SIEVE_PER_BIT * RSA_MAX_BITS / 2,
};

BN_CTX *bignum_enter(void)
{
    crypto_context_enter();
    BN_CTX *ctx = BN_CTX_new_ex(crypto_context_get());
    if (ctx != NULL)
        BN_CTX_start(ctx);
    return ctx;
}

void bignum_leave(BN_CTX *ctx)
{
    BN_CTX_end(ctx);
    BN_CTX_free(ctx);
    crypto_context_leave();
    secret_wipe_stack(SECRET_STACK_DEEP);
}

CK_RV bignum_failure(void)
{
    return fail(CKR_HOST_MEMORY, "no memory for arithmetic");
}

static CK_RV random_number(BIGNUM *out, int bits)
{
    uint8_t bytes[RSA_MAX_BYTES + SPARE_RANDOM_BYTES];
    int size = (bits + 7) / 8;
    CK_RV rv = random_bytes(bytes, (size_t)size);

    if (rv == CKR_OK) {
        bytes[0] &= (uint8_t)(0xff >> (8 * size - bits));
        if (BN_bin2bn(bytes, size, out) == NULL)
            rv = bignum_failure();
    }
    secret_wipe(bytes, (size_t)size);
    return rv;
}

CK_RV bignum_random_base(BIGNUM *out, const BIGNUM *limit, BN_CTX *ctx)
{
    CK_RV rv = random_number(out, BN_num_bits(limit) + 8 * SPARE_RANDOM_BYTES);

    BN_CTX_start(ctx);
    BIGNUM *range = BN_CTX_get(ctx);
    if (rv == CKR_OK && !(range != NULL && BN_copy(range, limit) && BN_sub_word(range, 3) &&
                          BN_mod(out, out, range, ctx) && BN_add_word(out, 2)))
        rv = bignum_failure();
    BN_CTX_end(ctx);
    return rv;
}

/* FIPS 186-5, B.3.1. Timing shows only how many zero bits end number - 1. */
static CK_RV passes_round(const BIGNUM *number, BN_CTX *ctx, bool *passes)
{
    BIGNUM *minus_one = BN_CTX_get(ctx);
    BIGNUM *odd_part = BN_CTX_get(ctx);
    BIGNUM *power = BN_CTX_get(ctx);
    int twos = 1;

    if (power == NULL || !BN_sub(minus_one, number, BN_value_one()))
        return bignum_failure();
    while (!BN_is_bit_set(minus_one, twos))
        twos++;

    CK_RV rv = bignum_random_base(power, number, ctx);
    if (rv != CKR_OK)
        return rv;
    if (!BN_rshift(odd_part, minus_one, twos) ||
        !BN_mod_exp_mont_consttime(power, power, odd_part, number, ctx, NULL))
        return bignum_failure();

    *passes = BN_is_one(power);
    for (int i = 0; i < twos; i++) {
        *passes |= BN_cmp(power, minus_one) == 0;
        if (!BN_mod_sqr(power, power, number, ctx))
            return bignum_failure();
    }
    return CKR_OK;
}

CK_RV bignum_is_prime(const BIGNUM *number, int rounds, BN_CTX *ctx, bool *prime)
{
    CK_RV rv = CKR_OK;

    if (BN_num_bits(number) <= 2) {
        *prime = BN_num_bits(number) == 2;
        return CKR_OK;
    }
    *prime = BN_is_odd(number);
    for (int round = 0; rv == CKR_OK && *prime && round < rounds; round++) {
        BN_CTX_start(ctx);
        rv = passes_round(number, ctx, prime);
        BN_CTX_end(ctx);
    }
    return rv;
}

/* Bit i of the set says that 2i + 1 is composite. */
struct sieve {
    unsigned limit;
    uint8_t composite[MAX_SIEVE / 16];
};

static bool sieve_has_prime(const struct sieve *sieve, unsigned odd)
{
    return (sieve->composite[odd / 16] >> (odd / 2 % 8) & 1) == 0;
}

static void sieve_fill(struct sieve *sieve, unsigned limit)
{
    *sieve = (struct sieve){ .limit = limit };
    for (unsigned factor = 3; factor * factor < limit; factor += 2) {
        for (unsigned multiple = factor * factor; multiple < limit; multiple += 2 * factor)
            sieve->composite[multiple / 16] |= (uint8_t)(1U << (multiple / 2 % 8));
    }
}

static bool sieve_divides(const struct sieve *sieve, const BIGNUM *number)
{
    for (unsigned odd = 3; odd < sieve->limit; odd += 2) {
        if (sieve_has_prime(sieve, odd) && BN_mod_word(number, odd) == 0)
            return true;
    }
    return false;
}

/* Every candidate is drawn afresh, so the time spent on the rejected ones says nothing of the prime. */
CK_RV bignum_generate_prime(BIGNUM *prime, int bits, const BIGNUM *exponent, BN_CTX *ctx)
{
    struct sieve sieve;
    bool found = false;

    sieve_fill(&sieve, SIEVE_PER_BIT * (unsigned)bits);
    BN_CTX_start(ctx);
    BIGNUM *common = BN_CTX_get(ctx);
    CK_RV rv = common != NULL ? CKR_OK : bignum_failure();

    while (rv == CKR_OK && !found && (rv = random_number(prime, bits)) == CKR_OK) {
        if (!BN_set_bit(prime, bits - 1) || !BN_set_bit(prime, bits - 2) || !BN_set_bit(prime, 0))
            rv = bignum_failure();
        if (rv != CKR_OK || sieve_divides(&sieve, prime))
            continue;
        if (!BN_sub(common, prime, BN_value_one()) || !BN_mod(common, common, exponent, ctx) ||
            !BN_gcd(common, common, exponent, ctx))
            rv = bignum_failure();
        else if (BN_is_one(common))
            rv = bignum_is_prime(prime, GENERATION_ROUNDS, ctx, &found);
    }
    BN_CTX_end(ctx);
    return rv;
}
