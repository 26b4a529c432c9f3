/* The wide tile's schedules: each is followed here on exponents, where a squaring doubles. */
#include "gpu/rsa/schedule.h"
#include "gpu/rsa/key_image.h"
#include "tests/gpu/samples.h"
#include "tests/support/harness.h"

#include <string.h>

/* An even number below 2^bits: a repeated byte, or random if that is negative. */
static BIGNUM *make_exponent(uint32_t bits, int pattern, uint32_t words[GPU_MAX_PRIME_WORDS])
{
    uint8_t bytes[4 * GPU_MAX_PRIME_WORDS];
    BIGNUM *number = sample_number();
    memset(bytes, pattern, sizeof bytes);
    if (pattern < 0)
        test_random_bytes(bytes, sizeof bytes);
    bytes[sizeof bytes - 1] &= 0xfe;
    CHECK(BN_bin2bn(bytes, sizeof bytes, number));
    BN_mask_bits(number, (int)bits);
    CHECK(key_image_words(number, words, GPU_MAX_PRIME_WORDS));
    return number;
}

static BIGNUM *follow(uint32_t size, uint32_t bits, bool recoded, const struct wide_schedule *schedule)
{
    BN_ULONG adds[WIDE_MOST_ENTRIES + 1] = { 0, 1 };
    for (uint32_t entry = 1; entry < wide_entries(size); entry++) {
        adds[entry + 1] = adds[entry];
        for (uint64_t chain = wide_table_chain(size, entry, recoded); chain; chain >>= 4)
            adds[entry + 1] += adds[chain % 4 ? chain % 4 : entry + 1];
    }
    BIGNUM *exponent = sample_number();
    const uint32_t steps = wide_schedule_steps(size, bits, recoded);
    CHECK(steps / 16 < WIDE_SCHEDULE_WORDS);
    for (uint32_t i = 0; i < steps; i++) {
        const uint32_t step = schedule->words[i / 16] >> i % 16 * 2 & 3;
        CHECK(step <= wide_entries(size));
        CHECK(step ? BN_add_word(exponent, adds[step]) : BN_lshift1(exponent, exponent));
    }
    return exponent;
}

TEST(every_exponent_has_a_plain_schedule)
{
    static const uint32_t lengths[] = { GPU_MIN_PRIME_BITS, 513, 1023, 1024, 1025, 1536, 2047, 2048 };
    static const int patterns[] = { 0, 0xff, 0x55, 0xaa, 0x33, 0xdb, 0x80, -1, -1, -1 };
    for (size_t i = 0; i < TEST_COUNT(lengths) * TEST_COUNT(patterns); i++) {
        const uint32_t bits = lengths[i / TEST_COUNT(patterns)];
        uint32_t words[GPU_MAX_PRIME_WORDS];
        struct wide_schedule schedule;
        test_context("%u bits, pattern %d", bits, patterns[i % TEST_COUNT(patterns)]);
        const BIGNUM *exponent = make_exponent(bits, patterns[i % TEST_COUNT(patterns)], words);
        schedule_make_plain(bits, words, &schedule);
        for (uint32_t size = 0; size < GPU_SIZES; size++)
            CHECK_EQ(BN_cmp(follow(size, bits, false, &schedule), exponent), 0);
    }
}

/* The order is the prime less one. Returns whether a schedule fits. */
static bool check_recoding(uint32_t size, uint32_t bits, int exponent_pattern, int order_pattern)
{
    uint32_t words[GPU_MAX_PRIME_WORDS], prime[GPU_MAX_PRIME_WORDS];
    struct wide_schedule schedule;
    test_context("class %u, %u bits, patterns %d and %d", size, bits, exponent_pattern, order_pattern);
    const BIGNUM *exponent = make_exponent(bits, exponent_pattern, words);
    const BIGNUM *order = make_exponent(bits, order_pattern, prime);
    prime[0] |= 1;
    if (!schedule_recode(size, bits, words, prime, test_alloc(schedule_search_bytes()), &schedule))
        return false;
    BIGNUM *found = follow(size, bits, true, &schedule);
    while (BN_cmp(found, exponent) > 0 && BN_num_bits(found) <= (int)bits + 2)
        CHECK(BN_sub(found, found, order));
    CHECK_EQ(BN_cmp(found, exponent), 0);
    return true;
}

TEST(a_recoded_schedule_gives_the_exponent_modulo_the_order)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const uint32_t bits = gpu_prime_bits(size);
        for (int i = 0; i < 4; i++)
            CHECK(check_recoding(size, i ? bits - (uint32_t)test_random_below(512) : bits, -1, -1));
        CHECK(check_recoding(size, bits, 0, -1));
        CHECK(check_recoding(size, bits, 0xff, -1));
    }
    CHECK(check_recoding(0, GPU_MIN_PRIME_BITS, -1, -1));
}

/* All ones is the worst case, and adding an order of all ones does not change that. */
TEST(an_exponent_that_does_not_fit_is_refused)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++)
        CHECK(!check_recoding(size, gpu_prime_bits(size), 0xff, 0xff));
}
