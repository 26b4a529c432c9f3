/* Modular inverses against OpenSSL's. */
#include "crypto/ec/inverse.h"
#include "tests/support/reference.h"

static void check_inverse(const BIGNUM *number, const BIGNUM *modulus)
{
    BN_CTX *ctx = BN_CTX_new();
    BIGNUM *got = ref_number(TEXT("")), *want = ref_number(TEXT(""));
    bool found = inverse_of_public(got, number, modulus, ctx);
    bool exists = BN_mod_inverse(want, number, modulus, ctx) != NULL;
    BN_CTX_free(ctx);
    CHECK_EQ(found, exists);
    CHECK(!found || BN_cmp(got, want) == 0);
}

TEST(numbers_of_any_two_sizes_agree)
{
    for (size_t round = 0; round < 4000; round++) {
        size_t size = 1 + round % 66;
        check_inverse(
            ref_number(bytes_random(1 + test_random_below(size))),
            ref_number(bytes_join(bytes_filled(1, (CK_BYTE)(1 + round % 255)), bytes_random(size))));
    }
}

/* These give the largest quotients, and leading words that are equal or zero. */
TEST(numbers_near_zero_a_power_of_two_or_the_modulus_agree)
{
    BIGNUM *modulus = ref_number(bytes_filled(32, 0xff)), *number = ref_number(TEXT(""));
    check_inverse(number, modulus);
    for (int bit = 0; bit < 256; bit++) {
        CHECK(BN_lshift(number, BN_value_one(), bit));
        check_inverse(number, modulus);
        CHECK(BN_sub(number, modulus, number));
        check_inverse(number, modulus);
    }
}

/* These give the most steps, and so the largest matrices. */
TEST(fibonacci_numbers_agree)
{
    BIGNUM *smaller = ref_number(TEXT("\1")), *larger = ref_number(TEXT("\2"));
    while (BN_num_bits(larger) <= 521) {
        check_inverse(smaller, larger);
        CHECK(BN_add(smaller, smaller, larger));
        BN_swap(smaller, larger);
    }
}
