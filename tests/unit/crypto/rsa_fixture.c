#include "tests/unit/crypto/rsa_fixture.h"

#include "crypto/openssl/context.h"
#include "tests/support/harness.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>

static void free_number(void *number)
{
    BN_free(number);
}

static void free_ctx(void *ctx)
{
    BN_CTX_free(ctx);
}

static void free_key(void *key)
{
    rsa_key_free(key);
}

static void free_evp(void *key)
{
    EVP_PKEY_free(key);
}

BIGNUM *fixture_number(const char *hex)
{
    BIGNUM *number = NULL;

    CHECK(BN_hex2bn(&number, hex));
    test_defer(free_number, number);
    return number;
}

BN_CTX *fixture_ctx(void)
{
    BN_CTX *ctx = BN_CTX_new();

    test_defer(free_ctx, ctx);
    return ctx;
}

struct rsa_integer fixture_integer(const BIGNUM *number, size_t leading_zeros)
{
    size_t size = (size_t)BN_num_bytes(number) + leading_zeros;
    uint8_t *data = test_alloc(size + 1);

    CHECK_EQ(BN_bn2binpad(number, data, (int)size), size);
    return (struct rsa_integer){ data, size };
}

/* The first fit prime after a seeded start. */
static BIGNUM *seeded_prime(int bits, const BIGNUM *e)
{
    BIGNUM *prime = fixture_number("0");
    BIGNUM *common = fixture_number("0");
    BN_CTX *ctx = fixture_ctx();

    for (int bit = 0; bit < bits; bit++) {
        if (bit == 0 || bit >= bits - 2 || test_random_below(2) == 1)
            CHECK(BN_set_bit(prime, bit));
    }
    while (!BN_is_one(common)) {
        CHECK(BN_add_word(prime, 2));
        if (BN_check_prime(prime, ctx, NULL) == 1)
            CHECK(BN_sub(common, prime, BN_value_one()) && BN_gcd(common, common, e, ctx));
    }
    return prime;
}

struct fixture fixture_new(int p_bits, int q_bits, const BIGNUM *e)
{
    const BIGNUM *p = seeded_prime(p_bits, e);

    return fixture_from_primes(p, seeded_prime(q_bits, e), e);
}

struct fixture fixture_from_primes(const BIGNUM *p, const BIGNUM *q, const BIGNUM *e)
{
    struct fixture fixture = { 0 };
    BIGNUM **parts = fixture.parts;
    BN_CTX *ctx = fixture_ctx();

    for (int part = 0; part < RSA_PARTS; part++)
        parts[part] = fixture_number("0");
    CHECK(BN_copy(parts[RSA_P], p) && BN_copy(parts[RSA_Q], q) && BN_copy(parts[RSA_E], e));
    CHECK(BN_mul(parts[RSA_N], p, q, ctx) && BN_mod_inverse(parts[RSA_QINV], q, p, ctx));
    CHECK(BN_sub(parts[RSA_DP], p, BN_value_one()) && BN_sub(parts[RSA_DQ], q, BN_value_one()));

    BIGNUM *order = fixture_number("0");
    CHECK(BN_mul(order, parts[RSA_DP], parts[RSA_DQ], ctx) && BN_mod_inverse(parts[RSA_D], e, order, ctx));
    for (int part = RSA_DP; part <= RSA_DQ; part++)
        CHECK(BN_copy(order, parts[part]) && BN_mod(parts[part], parts[RSA_D], order, ctx));
    return fixture;
}

CK_RV fixture_build(CK_RV (*build)(const struct rsa_integer *, struct rsa_key **),
                    const struct fixture *fixture, unsigned chosen, struct rsa_key **key)
{
    struct rsa_integer parts[RSA_PARTS] = { 0 };

    CHECK_EQ(crypto_context_open(), CKR_OK);
    for (int part = 0; part < RSA_PARTS; part++) {
        if (chosen & PART(part))
            parts[part] = fixture_integer(fixture->parts[part], fixture->leading_zeros);
    }
    CK_RV rv = build(parts, key);
    CHECK_EQ(*key != NULL, rv == CKR_OK);
    test_defer(free_key, *key);
    return rv;
}

struct rsa_key *fixture_import(const struct fixture *fixture, unsigned chosen)
{
    struct rsa_key *key;

    CHECK_EQ(fixture_build(rsa_key_import, fixture, chosen, &key), CKR_OK);
    return key;
}

struct rsa_key *fixture_generate(size_t bits, const BIGNUM *e)
{
    struct rsa_key *key;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(rsa_key_generate(bits, e != NULL ? fixture_integer(e, 1) : (struct rsa_integer){ 0 }, &key),
             CKR_OK);
    test_defer(free_key, key);
    return key;
}

EVP_PKEY *fixture_evp(const struct fixture *fixture)
{
    static const char *const names[RSA_PARTS] = {
        OSSL_PKEY_PARAM_RSA_N,         OSSL_PKEY_PARAM_RSA_E,
        OSSL_PKEY_PARAM_RSA_D,         OSSL_PKEY_PARAM_RSA_FACTOR1,
        OSSL_PKEY_PARAM_RSA_FACTOR2,   OSSL_PKEY_PARAM_RSA_EXPONENT1,
        OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1,
    };
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL);
    EVP_PKEY *key = NULL;

    for (int part = 0; part < RSA_PARTS; part++)
        CHECK(OSSL_PARAM_BLD_push_BN(builder, names[part], fixture->parts[part]));
    OSSL_PARAM *params = OSSL_PARAM_BLD_to_param(builder);
    CHECK(EVP_PKEY_fromdata_init(ctx) == 1 && EVP_PKEY_fromdata(ctx, &key, EVP_PKEY_KEYPAIR, params) == 1);
    OSSL_PARAM_free(params);
    OSSL_PARAM_BLD_free(builder);
    EVP_PKEY_CTX_free(ctx);
    test_defer(free_evp, key);
    return key;
}

static void check_round_trip(const struct rsa_key *key, const BIGNUM *plain, BN_CTX *ctx)
{
    int size = (int)rsa_key_size(key);
    uint8_t plain_block[RSA_MAX_BYTES];
    uint8_t cipher_block[RSA_MAX_BYTES];
    uint8_t block[RSA_MAX_BYTES];
    BIGNUM *cipher = BN_CTX_get(ctx);

    CHECK(BN_mod_exp(cipher, plain, rsa_key_part(key, RSA_E), rsa_key_part(key, RSA_N), ctx));
    CHECK(BN_bn2binpad(plain, plain_block, size) == size && BN_bn2binpad(cipher, cipher_block, size) == size);
    CHECK_EQ(rsa_key_public(key, plain_block, block), CKR_OK);
    CHECK_MEM(block, cipher_block, rsa_key_size(key));
    CHECK_EQ(rsa_key_private(key, block, block), CKR_OK);
    CHECK_MEM(block, plain_block, rsa_key_size(key));
}

void fixture_check_operations(const struct rsa_key *key, int random_blocks)
{
    BN_CTX *ctx = BN_CTX_new();
    BIGNUM *plain = BN_new();

    BN_CTX_start(ctx);
    check_round_trip(key, plain, ctx);
    check_round_trip(key, BN_value_one(), ctx);
    check_round_trip(key, rsa_key_part(key, RSA_P), ctx);
    check_round_trip(key, rsa_key_part(key, RSA_Q), ctx);
    CHECK(BN_sub(plain, rsa_key_part(key, RSA_N), BN_value_one()));
    check_round_trip(key, plain, ctx);
    for (int i = 0; i < random_blocks; i++) {
        uint8_t bytes[RSA_MAX_BYTES];

        test_random_bytes(bytes, rsa_key_size(key));
        CHECK(BN_bin2bn(bytes, (int)rsa_key_size(key), plain));
        CHECK(BN_mod(plain, plain, rsa_key_part(key, RSA_N), ctx));
        check_round_trip(key, plain, ctx);
    }
    BN_CTX_end(ctx);
    BN_CTX_free(ctx);
    BN_free(plain);
}
