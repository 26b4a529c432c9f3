/* Import, generation and the raw operations of RSA keys. */
#include "crypto/openssl/bignum.h"
#include "crypto/rsa/internal.h"
#include "tests/support/harness.h"
#include "tests/unit/crypto/rsa_fixture.h"

#include <pthread.h>
#include <string.h>

#define F4 fixture_number("10001")
#define N_E_D (PUBLIC_PARTS | PART(RSA_D))
#define N_E_P_Q (PUBLIC_PARTS | PART(RSA_P) | PART(RSA_Q))

static void check_refused(const struct fixture *fixture, unsigned chosen, CK_RV expected)
{
    struct rsa_key *key;

    CHECK_EQ(fixture_build(rsa_key_import, fixture, chosen, &key), expected);
}

static void check_every_form_works(const struct fixture *fixture)
{
    static const unsigned forms[] = { ALL_PARTS, N_E_D, N_E_P_Q, N_E_P_Q | PART(RSA_D), N_E_D | PART(RSA_Q) };

    for (size_t i = 0; i < TEST_COUNT(forms); i++) {
        const struct rsa_key *key = fixture_import(fixture, forms[i]);

        CHECK_EQ(rsa_key_bits(key), BN_num_bits(fixture->parts[RSA_N]));
        CHECK_BYTES(rsa_key_modulus(key), rsa_key_size(key), fixture_integer(fixture->parts[RSA_N], 0).data,
                    (rsa_key_bits(key) + 7) / 8);
        for (enum rsa_part part = RSA_N; part < RSA_PARTS; part++)
            CHECK(!(forms[i] & PART(part)) || BN_cmp(rsa_key_part(key, part), fixture->parts[part]) == 0);
        fixture_check_operations(key, 3);
    }
}

TEST(primes_of_any_size_and_order_work)
{
    static const int sizes[][2] = { { 512, 512 }, { 513, 512 }, { 512, 519 },  { 1024, 1024 },
                                    { 960, 128 }, { 64, 961 },  { 1024, 1025 } };

    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        test_context("primes of %d and %d bits", sizes[i][0], sizes[i][1]);
        struct fixture fixture = fixture_new(sizes[i][0], sizes[i][1], F4);

        fixture.leading_zeros = i * i * i * 8;
        check_every_form_works(&fixture);
    }
}

TEST(a_prime_may_be_three)
{
    struct fixture large = fixture_new(1024, 64, F4);
    struct fixture fixture = fixture_from_primes(fixture_number("3"), large.parts[RSA_P], F4);

    check_every_form_works(&fixture);
}

TEST(any_odd_public_exponent_works)
{
    static const int bits[] = { 2, 33, 65, 257, 1023 };

    for (size_t i = 0; i < TEST_COUNT(bits); i++) {
        BIGNUM *e = fixture_number("1");

        test_context("an exponent of %d bits", bits[i]);
        CHECK(BN_set_bit(e, bits[i] - 1));
        struct fixture fixture = fixture_new(512, 512, e);
        check_every_form_works(&fixture);
    }
}

TEST(recovered_and_zero_parts_equal_the_originals)
{
    struct fixture fixture = fixture_new(520, 512, F4);
    struct fixture zeroed = fixture;

    for (enum rsa_part part = RSA_P; part < RSA_PARTS; part++)
        zeroed.parts[part] = fixture_number("0");
    for (int attempt = 0; attempt < 8; attempt++) {
        const struct rsa_key *key = fixture_import(&zeroed, attempt % 2 ? N_E_D : ALL_PARTS);

        for (enum rsa_part part = RSA_N; part < RSA_PARTS; part++)
            CHECK_EQ(BN_cmp(rsa_key_part(key, part), fixture.parts[part]), 0);
    }
}

TEST(a_change_to_any_part_is_refused)
{
    struct fixture fixture = fixture_new(512, 512, F4);

    for (int round = 0; round < 40; round++) {
        int part = round % RSA_PARTS;
        int bit = 1 + (int)test_random_below((size_t)BN_num_bits(fixture.parts[part]) - 2);
        struct fixture changed = fixture;
        BIGNUM *number = changed.parts[part] = fixture_number("0");

        test_context("part %d, bit %d", part, bit);
        CHECK(BN_copy(number, fixture.parts[part]));
        CHECK(BN_is_bit_set(number, bit) ? BN_clear_bit(number, bit) : BN_set_bit(number, bit));
        check_refused(&changed, ALL_PARTS, CKR_TEMPLATE_INCONSISTENT);
        if (part == RSA_E || part == RSA_D)
            check_refused(&changed, N_E_D, CKR_TEMPLATE_INCONSISTENT);
    }
}

TEST(a_coefficient_must_be_below_its_prime)
{
    struct fixture fixture = fixture_new(512, 512, F4);

    CHECK(BN_add(fixture.parts[RSA_QINV], fixture.parts[RSA_QINV], fixture.parts[RSA_P]));
    check_refused(&fixture, ALL_PARTS, CKR_TEMPLATE_INCONSISTENT);
}

TEST(a_modulus_that_is_not_two_different_primes_is_refused)
{
    struct fixture first = fixture_new(512, 512, F4);
    struct fixture second = fixture_new(1024, 64, F4);
    struct fixture composite = first;

    composite.parts[RSA_P] = first.parts[RSA_N];
    composite.parts[RSA_N] = fixture_number("0");
    CHECK(BN_mul(composite.parts[RSA_N], first.parts[RSA_N], first.parts[RSA_Q], fixture_ctx()));
    check_refused(&composite, N_E_P_Q, CKR_TEMPLATE_INCONSISTENT);

    first.parts[RSA_Q] = first.parts[RSA_P];
    CHECK(BN_sqr(first.parts[RSA_N], first.parts[RSA_P], fixture_ctx()));
    check_refused(&first, N_E_P_Q, CKR_TEMPLATE_INCONSISTENT);

    second.parts[RSA_N] = second.parts[RSA_P];
    second.parts[RSA_D] = second.parts[RSA_DP];
    second.parts[RSA_Q] = fixture_number("1");
    check_refused(&second, N_E_D, CKR_TEMPLATE_INCONSISTENT);
    check_refused(&second, N_E_P_Q, CKR_TEMPLATE_INCONSISTENT);
}

TEST(missing_and_unfit_parts_are_refused)
{
    struct fixture fixture = fixture_new(512, 512, F4);
    BIGNUM *n = fixture.parts[RSA_N];
    BIGNUM *bad_exponents[] = { fixture_number("0"), fixture_number("1"), fixture_number("10000"), n };

    check_refused(&fixture, ALL_PARTS & ~PART(RSA_N), CKR_TEMPLATE_INCOMPLETE);
    check_refused(&fixture, ALL_PARTS & ~(PART(RSA_E) | PART(RSA_D)), CKR_TEMPLATE_INCOMPLETE);
    check_refused(&fixture, PUBLIC_PARTS | PART(RSA_QINV), CKR_TEMPLATE_INCOMPLETE);
    for (size_t i = 0; i < TEST_COUNT(bad_exponents); i++) {
        struct fixture changed = fixture;

        changed.parts[RSA_E] = bad_exponents[i];
        check_refused(&changed, PUBLIC_PARTS, CKR_ATTRIBUTE_VALUE_INVALID);
    }
    CHECK(BN_clear_bit(n, 0));
    check_refused(&fixture, PUBLIC_PARTS, CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK(BN_set_bit(n, 0) && BN_mask_bits(n, RSA_MIN_VERIFYING_BITS - 1));
    check_refused(&fixture, PUBLIC_PARTS, CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK(BN_set_bit(n, RSA_MAX_BITS - 1));
    CHECK_EQ(rsa_key_bits(fixture_import(&fixture, PUBLIC_PARTS)), RSA_MAX_BITS);
    CHECK(BN_set_bit(n, RSA_MAX_BITS));
    check_refused(&fixture, PUBLIC_PARTS, CKR_ATTRIBUTE_VALUE_INVALID);
}

TEST(a_public_key_has_no_secrets_and_inputs_stay_below_the_modulus)
{
    struct fixture fixture = fixture_new(512, 512, F4);
    const struct rsa_key *public_key = fixture_import(&fixture, PUBLIC_PARTS);
    const struct rsa_key *private_key = fixture_import(&fixture, ALL_PARTS);
    uint8_t block[RSA_MAX_BYTES] = { 0 };

    CHECK(rsa_key_part(public_key, RSA_D) == NULL && rsa_key_part(public_key, RSA_QINV) == NULL);
    CHECK_EQ(rsa_key_private(public_key, block, block), CKR_KEY_TYPE_INCONSISTENT);
    CHECK_EQ(rsa_key_public(public_key, rsa_key_modulus(public_key), block), CKR_DATA_INVALID);
    CHECK_EQ(rsa_key_private(private_key, rsa_key_modulus(public_key), block), CKR_DATA_INVALID);
}

TEST(a_result_that_is_wrong_in_one_half_is_withheld)
{
    struct fixture fixture = fixture_new(512, 512, F4);
    const uint8_t in[RSA_MAX_BYTES] = { 0, 2 };
    const uint8_t untouched[RSA_MAX_BYTES] = { 0 };
    uint8_t out[RSA_MAX_BYTES] = { 0 };
    struct rsa_key *key;

    CHECK_EQ(fixture_build(rsa_key_load, &fixture, N_E_D, &key), CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(fixture_build(rsa_key_load, &fixture, ALL_PARTS, &key), CKR_OK);
    fixture_check_operations(key, 1);

    CHECK(BN_add_word(fixture.parts[RSA_DQ], 2));
    CHECK_EQ(fixture_build(rsa_key_load, &fixture, ALL_PARTS, &key), CKR_OK);
    CHECK_EQ(rsa_key_private(key, in, out), CKR_FUNCTION_FAILED);
    CHECK_MEM(out, untouched, sizeof(out));
}

TEST(a_bit_flipped_in_the_blinding_releases_nothing_and_the_next_operation_works)
{
    struct fixture fixture = fixture_new(512, 512, F4);
    struct rsa_key *key = fixture_import(&fixture, ALL_PARTS);
    const uint8_t in[RSA_MAX_BYTES] = { 0, 2 };
    const uint8_t untouched[RSA_MAX_BYTES] = { 0 };
    uint8_t out[RSA_MAX_BYTES] = { 0 };

    for (int part = 0; part < RSA_BLINDING_PARTS; part++) {
        fixture_check_operations(key, 1);
        BIGNUM *number = key->blindings[0]->parts[part];
        int bit = (int)test_random_below(1000);

        test_context("bit %d of part %d", bit, part);
        CHECK(BN_is_bit_set(number, bit) ? BN_clear_bit(number, bit) : BN_set_bit(number, bit));
        CHECK_EQ(rsa_key_private(key, in, out), CKR_FUNCTION_FAILED);
        CHECK_MEM(out, untouched, sizeof(out));
    }
    fixture_check_operations(key, 1);
}

TEST(generated_keys_have_the_bits_asked_for_and_satisfy_openssl)
{
    static const struct {
        size_t bits;
        const char *e;
    } requests[] = {
        { 1024, NULL }, { 1025, "3" }, { 1031, "69" }, { 2047, NULL }, { 2049, "100000000000000001" }
    };

    for (size_t i = 0; i < TEST_COUNT(requests); i++) {
        test_context("%zu bits", requests[i].bits);
        const BIGNUM *e = requests[i].e != NULL ? fixture_number(requests[i].e) : NULL;
        const struct rsa_key *key = fixture_generate(requests[i].bits, e);
        struct fixture fixture = { 0 };

        CHECK_EQ(rsa_key_bits(key), requests[i].bits);
        CHECK_EQ(BN_cmp(rsa_key_part(key, RSA_E), e != NULL ? e : F4), 0);
        for (enum rsa_part part = RSA_N; part < RSA_PARTS; part++)
            CHECK(BN_copy(fixture.parts[part] = fixture_number("0"), rsa_key_part(key, part)));

        EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(fixture_evp(&fixture), NULL);
        CHECK_EQ(EVP_PKEY_pairwise_check(ctx), 1);
        EVP_PKEY_CTX_free(ctx);
        fixture_check_operations(key, 2);
    }
}

TEST(generation_refuses_bad_sizes_and_exponents)
{
    static const uint8_t one = 1;
    static const uint8_t even = 4;
    uint8_t huge[RSA_MIN_BITS / 8];
    struct rsa_key *key;

    memset(huge, 0xff, sizeof(huge));
    CHECK_EQ(rsa_key_generate(RSA_MIN_BITS - 1, (struct rsa_integer){ 0 }, &key), CKR_KEY_SIZE_RANGE);
    CHECK_EQ(rsa_key_generate(RSA_MAX_BITS + 1, (struct rsa_integer){ 0 }, &key), CKR_KEY_SIZE_RANGE);
    CHECK_EQ(rsa_key_generate(1024, (struct rsa_integer){ &one, 1 }, &key), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(rsa_key_generate(1024, (struct rsa_integer){ &even, 1 }, &key), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(rsa_key_generate(1024, (struct rsa_integer){ huge, sizeof(huge) }, &key),
             CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK(key == NULL);
}

/* The range holds the Carmichael numbers 561, 1105 and 1729, and 2047, a strong pseudoprime to base 2. */
TEST(the_primality_test_agrees_with_openssl)
{
    BIGNUM *number = fixture_number("0");
    BN_CTX *ctx = fixture_ctx();

    for (BN_ULONG value = 0; value < 2100; value++) {
        bool prime;

        test_context("%lu", (unsigned long)value);
        CHECK(BN_set_word(number, value));
        CHECK_EQ(bignum_is_prime(number, 20, ctx, &prime), CKR_OK);
        CHECK_EQ(prime, BN_check_prime(number, ctx, NULL));
    }
}

static void *use_key(void *key)
{
    fixture_check_operations(key, 150);
    return NULL;
}

TEST(many_threads_share_a_key_across_changes_of_blinding)
{
    struct rsa_key *key = fixture_generate(1024, NULL);
    pthread_t threads[16];

    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, use_key, key), 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}
