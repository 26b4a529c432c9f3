/* C_GenerateRandom and C_SeedRandom. */
#include "tests/support/client.h"

static struct bytes generate(CK_SESSION_HANDLE session, size_t size)
{
    struct bytes out = bytes_filled(size + 1, '#');
    CHECK_OK(p11->C_GenerateRandom(session, out.data, size));
    CHECK_EQ(out.data[size], '#');
    return (struct bytes){ out.data, size };
}

TEST(every_small_length_is_served_without_login)
{
    CK_SESSION_HANDLE session = client_start_public();
    for (size_t size = 0; size <= 130; size++) {
        struct bytes first = generate(session, size);
        CHECK(size < 16 || !bytes_equal(first, generate(session, size)));
    }
}

TEST(a_large_request_is_filled_evenly)
{
    /* Each count has mean 16384 and deviation 128: a fair generator is ten deviations from failing. */
    enum { MEAN = 16384, SLACK = 1280 };
    size_t counts[256] = { 0 };
    struct bytes out = generate(client_start_public(), MEAN * TEST_COUNT(counts));
    for (size_t i = 0; i < out.size; i++)
        counts[out.data[i]]++;
    for (size_t byte = 0; byte < TEST_COUNT(counts); byte++)
        CHECK(counts[byte] > MEAN - SLACK && counts[byte] < MEAN + SLACK);
}

TEST(a_seed_does_not_fix_the_output)
{
    struct bytes outputs[2];
    client_start_public();
    for (size_t i = 0; i < TEST_COUNT(outputs); i++) {
        CK_SESSION_HANDLE session = client_restart();
        CHECK_OK(p11->C_SeedRandom(session, TEXT_ARGS("the same seed, thirty-two bytes.")));
        outputs[i] = generate(session, 32);
    }
    CHECK(!bytes_equal(outputs[0], outputs[1]));
}
