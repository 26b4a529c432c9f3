/* Digits move into secret memory only once they have been recognised. */
#include "crypto/openssl/bignum_secret.h"

#include "crypto/openssl/context.h"
#include "tests/support/harness.h"

#include <string.h>

enum { LEAST_MONTGOMERY_SIZE = 64 };

static void check_round_trip(BN_MONT_CTX *montgomery, BN_CTX *ctx)
{
    BIGNUM *number = BN_new();

    CHECK(BN_set_word(number, 12345) && BN_to_montgomery(number, number, montgomery, ctx));
    CHECK(BN_mod_mul_montgomery(number, number, number, montgomery, ctx));
    CHECK(BN_from_montgomery(number, number, montgomery, ctx));
    CHECK_EQ(BN_get_word(number), 12345 * 12345);
    BN_free(number);
}

/* Protects a context that was made for the modulus plus this much. Returns whether that changed it. */
static bool protect_changes_context(int bits, BN_ULONG added)
{
    BIGNUM *modulus = BN_new(), *used = BN_new();
    BN_MONT_CTX *montgomery = BN_MONT_CTX_new();
    BN_CTX *ctx = BN_CTX_new();
    uint8_t before[LEAST_MONTGOMERY_SIZE];

    CHECK(BN_rand(modulus, bits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ODD));
    CHECK(BN_copy(used, modulus) && BN_add_word(used, added) && BN_MONT_CTX_set(montgomery, used, ctx));
    memcpy(before, montgomery, sizeof before);
    CHECK(bignum_secret_protect(modulus) && BN_get_flags(modulus, BN_FLG_STATIC_DATA));
    CHECK(bignum_secret_protect_montgomery(montgomery, modulus, ctx));
    bool changed = memcmp(before, montgomery, sizeof before) != 0;
    check_round_trip(montgomery, ctx);
    CHECK(BN_sub_word(used, added) && BN_cmp(used, modulus) == 0);

    bignum_secret_release(modulus);
    bignum_secret_release_montgomery(montgomery);
    BN_MONT_CTX_free(montgomery);
    BN_free(modulus);
    BN_free(used);
    BN_CTX_free(ctx);
    return changed;
}

TEST(the_layout_of_this_openssl_is_known_for_primes_of_any_size)
{
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(bignum_secret_probe(), CKR_OK);
    for (int bits = 65; bits <= 4096; bits += 29) {
        test_context("%d bits", bits);
        CHECK(protect_changes_context(bits, 0));
    }
    CHECK(!bignum_secret_exposed());
    crypto_context_close();
}

static void protect_with_other_digits(void *unused)
{
    (void)unused;
    CHECK(!protect_changes_context(1024, 2));
    CHECK(bignum_secret_exposed());
}

/* In a child, because a process that has exposed a key says so for good. */
TEST(a_context_with_the_right_sizes_and_other_digits_is_not_written_to)
{
    test_wait(test_fork(protect_with_other_digits, NULL));
}
