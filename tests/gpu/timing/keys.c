#include "tests/gpu/timing/keys.h"

#include "common/threads.h"
#include "tests/gpu/samples.h"
#include "tests/support/harness.h"

enum { E = 65537, SPARSE = 0, DENSE = 2, FIRST_RANDOM = 4 };

struct pool {
    int bits;
    size_t count;
    BIGNUM *e;
    struct prime {
        BIGNUM *value, *exponent;
    } * primes;
    _Atomic size_t taken;
};

static void start_at_random(BIGNUM *prime, int bits)
{
    uint8_t bytes[4 * GPU_MAX_PRIME_WORDS];
    test_random_bytes(bytes, (size_t)bits / 8);
    bytes[0] |= 0xc0;
    CHECK(BN_bin2bn(bytes, bits / 8, prime) && BN_set_bit(prime, 0));
}

/*
 * A kernel checks its results with e, so dp cannot be just any number. But e dp = k (p - 1) + 1 for some
 * k < e, so we pick dp, all but its lowest 32 bits, and a k that puts p near 0.9 2^bits. Steps of 2 e keep k.
 */
static void start_for_exponent(BIGNUM *prime, int bits, bool dense, BN_ULONG variant)
{
    const BN_ULONG k = (dense ? E * 5 / 9 : E * 5 / 18) + variant;
    BN_zero(prime);
    CHECK(BN_set_bit(prime, bits - (dense ? 1 : 2)) && BN_sub_word(prime, dense ? UINT32_MAX : 0) &&
          BN_mul_word(prime, E) && BN_div_word(prime, k) < k && BN_add_word(prime, 2) &&
          BN_set_bit(prime, 0));
    BN_ULONG steps = 0;
    for (const BN_ULONG start = BN_mod_word(prime, E); ((start + 2 * steps + E - 1) % E * k + 1) % E;)
        steps++;
    CHECK(BN_add_word(prime, 2 * steps));
}

static void *find_primes(void *argument)
{
    struct pool *pool = argument;
    BN_CTX *context = BN_CTX_new();
    CHECK(context);
    for (size_t i; (i = pool->taken++) < pool->count;) {
        BIGNUM *prime = pool->primes[i].value, *exponent = pool->primes[i].exponent;
        while (!sample_is_prime(prime, pool->e, context))
            CHECK(BN_add_word(prime, i < FIRST_RANDOM ? 2 * E : 2));
        CHECK(BN_sub_word(prime, 1) && BN_mod_inverse(exponent, pool->e, prime, context) &&
              BN_add_word(prime, 1));
    }
    BN_CTX_free(context);
    return NULL;
}

static struct gpu_numbers pair(const struct pool *pool, size_t first, size_t second)
{
    const struct prime *p = &pool->primes[first], *q = &pool->primes[second];
    BIGNUM *n = sample_number(), *qinv = sample_number();
    BN_CTX *context = BN_CTX_new();
    CHECK(context && BN_mul(n, p->value, q->value, context) &&
          BN_mod_inverse(qinv, q->value, p->value, context));
    BN_CTX_free(context);
    CHECK_EQ(BN_num_bits(n), 2 * pool->bits);
    return (struct gpu_numbers){ n, pool->e, p->value, q->value, p->exponent, q->exponent, qinv };
}

struct timing_keys timing_keys_make(uint32_t prime_bits, size_t count)
{
    size_t primes = 2;
    while (primes * (primes - 1) / 2 < count)
        primes++;
    struct pool pool = { (int)prime_bits, FIRST_RANDOM + primes, sample_number(),
                         .primes = test_alloc((FIRST_RANDOM + primes) * sizeof *pool.primes) };
    CHECK(BN_set_word(pool.e, E));
    for (size_t i = 0; i < pool.count; i++) {
        pool.primes[i] = (struct prime){ sample_number(), sample_number() };
        if (i < FIRST_RANDOM)
            start_for_exponent(pool.primes[i].value, pool.bits, i >= DENSE, i % 2);
        else
            start_at_random(pool.primes[i].value, pool.bits);
    }
    threads_run_together(threads_count_cores(), find_primes, &pool);

    const struct timing_keys keys = { test_alloc(count * sizeof *keys.random),
                                      pair(&pool, SPARSE, SPARSE + 1), pair(&pool, DENSE, DENSE + 1) };
    /* Each prime goes with the next, then with the one after that, and so on around the pool. */
    for (size_t i = 0; i < count; i++)
        keys.random[i] = pair(&pool, FIRST_RANDOM + i % primes, FIRST_RANDOM + (i + 1 + i / primes) % primes);
    return keys;
}
