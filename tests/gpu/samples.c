#include "tests/gpu/samples.h"

#include "crypto/openssl/context.h"
#include "gpu/device.h"
#include "tests/support/harness.h"

#include <string.h>

static void free_number(void *number)
{
    BN_free(number);
}

BIGNUM *sample_number(void)
{
    BIGNUM *number = BN_new();
    CHECK(number);
    test_defer(free_number, number);
    return number;
}

bool sample_is_prime(const BIGNUM *candidate, const BIGNUM *e, BN_CTX *context)
{
    static const BN_ULONG small[] = { 3,  5,  7,  11, 13, 17, 19, 23, 29, 31,
                                      37, 41, 43, 47, 53, 59, 61, 67, 71, 73 };
    for (size_t i = 0; i < TEST_COUNT(small); i++)
        if (BN_mod_word(candidate, small[i]) == 0)
            return false;
    BN_CTX_start(context);
    BIGNUM *order = BN_CTX_get(context), *value = BN_CTX_get(context);
    CHECK(value && BN_sub(order, candidate, BN_value_one()) &&
          BN_mod_exp_mont_word(value, 3, order, candidate, context, NULL));
    const bool suitable = BN_is_one(value) && BN_gcd(value, order, e, context) && BN_is_one(value);
    BN_CTX_end(context);
    return suitable;
}

enum { SIEVE = 4096 };

/* Marks each i for which start + 2 i, or start - 2 i, has a small factor. The start is odd. */
static void sieve(const BIGNUM *start, bool downwards, bool composite[SIEVE])
{
    bool divisor_is_composite[8 * 8 * RSA_MAX_BYTES] = { 0 };
    const size_t limit = 8 * (size_t)BN_num_bits(start);
    CHECK(limit <= TEST_COUNT(divisor_is_composite));
    memset(composite, 0, SIEVE * sizeof *composite);
    for (size_t divisor = 3; divisor < limit; divisor += 2) {
        if (divisor_is_composite[divisor])
            continue;
        for (size_t multiple = divisor * divisor; multiple < limit; multiple += divisor)
            divisor_is_composite[multiple] = true;
        const size_t rest = BN_mod_word(start, divisor), distance = downwards ? rest : divisor - rest;
        for (size_t i = distance * ((divisor + 1) / 2) % divisor; i < SIEVE; i += divisor)
            composite[i] = true;
    }
}

static void find_prime(BIGNUM *prime, int bits, const BIGNUM *e, enum sample_primes primes, BN_CTX *context)
{
    bool composite[SIEVE];
    uint8_t bytes[RSA_MAX_BYTES];
    const size_t length = (size_t)bits / 8 + 1;
    test_random_bytes(bytes, length);
    if (primes != SAMPLE_RANDOM)
        memset(bytes, primes == SAMPLE_LARGEST ? 0xff : 0, length - 4);
    CHECK(BN_bin2bn(bytes, (int)length, prime));
    BN_mask_bits(prime, bits);
    CHECK(BN_set_bit(prime, bits - 1) && BN_set_bit(prime, 0));
    CHECK(primes != SAMPLE_RANDOM || BN_set_bit(prime, bits - 2));
    for (size_t i = 0;; i = (i + 1) % SIEVE) {
        if (i == 0)
            sieve(prime, primes == SAMPLE_LARGEST, composite);
        if (!composite[i] && sample_is_prime(prime, e, context))
            return;
        CHECK(primes == SAMPLE_LARGEST ? BN_sub_word(prime, 2) : BN_add_word(prime, 2));
    }
}

static void free_key(void *key)
{
    rsa_key_free(key);
    crypto_context_close();
}

static struct rsa_key *import(const struct rsa_integer integers[RSA_PARTS])
{
    struct rsa_key *key;
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(rsa_key_import(integers, &key), CKR_OK);
    test_defer(free_key, key);
    return key;
}

struct rsa_key *sample_key(int p_bits, int q_bits, const char *exponent, enum sample_primes primes)
{
    BN_CTX *context = BN_CTX_new();
    CHECK(context);
    BN_CTX_start(context);
    BIGNUM *part[RSA_PARTS];
    for (int i = 0; i < RSA_PARTS; i++)
        CHECK((part[i] = BN_CTX_get(context)));
    CHECK(BN_hex2bn(&part[RSA_E], exponent));
    find_prime(part[RSA_P], p_bits, part[RSA_E], primes, context);
    find_prime(part[RSA_Q], q_bits, part[RSA_E], primes, context);
    BIGNUM *order = BN_CTX_get(context);
    CHECK(order && BN_mul(part[RSA_N], part[RSA_P], part[RSA_Q], context) &&
          BN_sub(order, part[RSA_N], part[RSA_P]) && BN_sub(order, order, part[RSA_Q]) &&
          BN_add_word(order, 1) && BN_mod_inverse(part[RSA_D], part[RSA_E], order, context));

    uint8_t bytes[RSA_Q + 1][RSA_MAX_BYTES];
    struct rsa_integer integers[RSA_PARTS] = { 0 };
    for (int i = 0; i <= RSA_Q; i++)
        integers[i] = (struct rsa_integer){ bytes[i], (size_t)BN_bn2bin(part[i], bytes[i]) };
    BN_CTX_end(context);
    BN_CTX_free(context);

    return import(integers);
}

struct rsa_key *sample_public_key(size_t bytes, const char *exponent)
{
    uint8_t n[RSA_MAX_BYTES], e[RSA_MAX_BYTES];
    BIGNUM *number = NULL;
    test_random_bytes(n, bytes);
    n[0] |= 0x80;
    n[bytes - 1] |= 1;
    CHECK(BN_hex2bn(&number, exponent));
    const struct rsa_integer integers[RSA_PARTS] = { { n, bytes }, { e, (size_t)BN_bn2bin(number, e) } };
    BN_free(number);
    return import(integers);
}

struct rsa_key *sample_key_of_shape(uint32_t size, size_t shape)
{
    const int bits = (int)gpu_prime_bits(size), shortest = bits - 511;
    switch (shape) {
    case 0:
        return sample_key(bits, bits, "10001", SAMPLE_RANDOM);
    case 1:
        return sample_key(bits, bits, "ffffffffffffffc5", SAMPLE_LARGEST);
    case 2:
        return sample_key(GPU_MIN_PRIME_BITS, bits, "3", SAMPLE_RANDOM);
    case 3:
        return sample_key(shortest, shortest, "11", SAMPLE_SMALLEST);
    case 4:
        return sample_key(bits - 1, bits - 30, "100000001", SAMPLE_RANDOM);
    default:
        return sample_key(bits, GPU_MIN_PRIME_BITS + 1, "10001", SAMPLE_SMALLEST);
    }
}

const char *sample_kernel_name(const struct gpu *gpu, enum gpu_kernel kernel)
{
    return gpu->families[kernel]->name;
}

/*
 * The first nine are 0, 1 and -1 modulo each prime, as their results are. The rest have the results 2,
 * n - 2 and p.
 */
static void edge_block(const struct rsa_key *key, unsigned number, uint8_t *block)
{
    const struct gpu_numbers k = gpu_numbers_of(key);
    BN_CTX *context = BN_CTX_new();
    BIGNUM *value = BN_new(), *unit = BN_new();
    CHECK(context && value && unit && BN_mul(unit, k.q, k.qinv, context)); /* 1 mod p, 0 mod q */
    if (number < 9) {
        const int mod_p = (int)(number % 3) - 1, mod_q = (int)(number / 3) - 1;
        CHECK(BN_mul_word(unit, (BN_ULONG)(mod_p > mod_q ? mod_p - mod_q : mod_q - mod_p)));
        BN_set_negative(unit, mod_p < mod_q);
        CHECK(BN_set_word(value, mod_q != 0));
        BN_set_negative(value, mod_q < 0);
        CHECK(BN_mod_add(value, value, unit, k.n, context));
    } else {
        CHECK(BN_set_word(value, 2) && (number != 10 || BN_sub(value, k.n, value)) &&
              (number != 11 || BN_copy(value, k.p)) && BN_mod_exp(value, value, k.e, k.n, context));
    }
    CHECK(BN_bn2binpad(value, block, (int)rsa_key_size(key)) > 0);
    BN_free(unit);
    BN_free(value);
    BN_CTX_free(context);
}

void sample_block(const struct rsa_key *key, uint64_t number, uint8_t *block)
{
    const size_t size = rsa_key_size(key);
    if (number < SAMPLE_EDGES && rsa_key_part(key, RSA_P)) {
        edge_block(key, (unsigned)number, block);
        return;
    }
    if (number < 3) {
        memset(block, 0, size);
        if (number == 2)
            memcpy(block, rsa_key_modulus(key), size);
        block[size - 1] ^= number > 0;
        return;
    }
    for (size_t i = 0; i < size; i++) {
        number = number * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        block[i] = (uint8_t)(number >> 56);
    }
    block[0] %= rsa_key_modulus(key)[0];
}

bool sample_is_right(const struct rsa_key *key, const uint8_t *block, const uint8_t *result)
{
    uint8_t raised[RSA_MAX_BYTES];
    const size_t size = rsa_key_size(key);
    return memcmp(result, rsa_key_modulus(key), size) < 0 && rsa_key_public(key, result, raised) == CKR_OK &&
           memcmp(raised, block, size) == 0;
}
