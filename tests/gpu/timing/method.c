/* The timing test's statistics, design and keys, on made-up measurements and with no GPU. */
#include "tests/gpu/timing/keys.h"
#include "tests/gpu/timing/verdict.h"
#include "tests/support/harness.h"

#include <math.h>

#define CHECK_NEAR(got, want, tolerance)                                                                     \
    CHECK_MSG(fabs((got) - (want)) <= (tolerance), "%s is %.12g, not %.12g", #got, got, (double)(want))

#define MOMENTS(...)                                                                                         \
    moments_of((const double[]){ __VA_ARGS__ }, TEST_COUNT(((const double[]){ __VA_ARGS__ })))

static struct moments moments_of(const double *values, size_t count)
{
    struct moments moments = { 0 };
    for (size_t i = 0; i < count; i++)
        moments_add(&moments, values[i]);
    return moments;
}

TEST(welch_weighs_each_variance_by_its_own_count)
{
    /* The means are 3 and 8, and the variances 2.5 and 16. */
    const struct moments a = MOMENTS(1, 2, 3, 4, 5), b = MOMENTS(4, 8, 12);
    CHECK_NEAR(statistics_welch(&a, &b).t, -5 / sqrt(2.5 / 5 + 16.0 / 3), 1e-12);
    CHECK_NEAR(statistics_welch(&b, &a).difference, 5, 1e-12);
}

TEST(a_small_spread_survives_beside_a_large_mean)
{
    CHECK_NEAR(MOMENTS(1e12 + 1, 1e12 + 2, 1e12 + 3).squares, 2, 1e-9);
}

TEST(times_with_no_spread_are_judged_by_their_means)
{
    const struct moments same[] = { MOMENTS(7, 7), MOMENTS(7, 7) },
                         apart[] = { MOMENTS(7, 7), MOMENTS(8, 8) };
    CHECK(statistics_welch(&same[0], &same[1]).t == 0 && statistics_anova(same, 2).p == 1);
    CHECK(statistics_welch(&apart[0], &apart[1]).t == -INFINITY && statistics_anova(apart, 2).p == 0);
}

TEST(analysis_of_variance_takes_groups_of_any_sizes)
{
    /* Around a mean of 5, the squares add up to 54 between the groups and 6 within them. */
    const struct moments groups[] = { MOMENTS(1, 2, 3), MOMENTS(4, 6), MOMENTS(7, 9, 8), MOMENTS(5) };
    const struct moments three[] = { groups[0], groups[1], groups[2] };
    CHECK_NEAR(statistics_anova(groups, 4).f, (54.0 / 3) / (6.0 / 5), 1e-12);
    CHECK_NEAR(statistics_anova(three, 3).p, pow(6.0 / 60, 2.5), 1e-12);
}

TEST(the_f_distribution_has_its_known_tails)
{
    for (int doublings = -6; doublings <= 12; doublings++) {
        const double f = ldexp(1, doublings), closed_form = pow(1 + 2 * f / 40, -20);
        CHECK_NEAR(statistics_f_tail(f, 2, 40) / closed_form, 1, 1e-9);
        CHECK_NEAR(statistics_f_tail(f, 1, 1), 1 - 2 / M_PI * atan(sqrt(f)), 1e-9);
    }
    CHECK_NEAR(statistics_f_tail(1, 999, 999), 0.5, 1e-9);
    /* F with one degree of freedom is the square of t. */
    CHECK_NEAR(statistics_f_tail(4.5 * 4.5, 1, 1e6), erfc(4.5 / sqrt(2)), 1e-8);
    /* The sDPF-RSA paper's table VI. */
    CHECK_NEAR(statistics_f_tail((130.3589 / 999) / (142183.2 / 999000), 999, 999000), 0.971, 0.001);
}

/* A thousand units of noise, with drift, a jump from round to round, and now and then a long interruption. */
static struct experiment simulate(const double class_delays[CLASSES], double key_delay)
{
    const struct experiment experiment = experiment_design(1000, 3);
    for (size_t i = 0; i < experiment.rounds * experiment.round_size; i++) {
        struct timing_sample *sample = &experiment.samples[i];
        const size_t round = i / experiment.round_size;
        const size_t noise =
            test_random_below(1000) + i / 10 + 5000 * round + (test_random_below(50) ? 0 : 1000000);
        sample->times[CLOCK_WALL] =
            1e6 + (double)noise + class_delays[sample->class] + key_delay * (sample->key % 2);
    }
    return experiment;
}

TEST(noise_is_no_leak)
{
    for (int run = 0; run < 20; run++) {
        const struct experiment experiment = simulate((const double[CLASSES]){ 0 }, 0);
        CHECK_EQ(experiment_judge(&experiment, CLOCK_WALL).leaks, 0);
    }
}

TEST(each_test_finds_its_own_leak_under_noise)
{
    for (enum timing_class class = 0; class < CLASSES; class ++) {
        double delays[CLASSES] = { 0 };
        delays[class] = class == CLASS_ORDINARY ? 0 : class == CLASS_SPARSE ? -150 : 150;
        const struct experiment experiment = simulate(delays, class == CLASS_ORDINARY ? 400 : 0);
        const struct verdict verdict = experiment_judge(&experiment, CLOCK_WALL);
        CHECK_EQ(verdict.leaks, 1);
        if (class == CLASS_ORDINARY)
            CHECK(verdict.keys.f > 1.3);
        else
            CHECK_NEAR(verdict.classes[class].difference, delays[class], 75);
    }
}

static int count_ones(const BIGNUM *number)
{
    int ones = 0;
    for (int bit = 0; bit < BN_num_bits(number); bit++)
        ones += BN_is_bit_set(number, bit);
    return ones;
}

TEST(the_keys_differ_and_their_exponents_are_as_extreme_as_promised)
{
    enum { BITS = 512, COUNT = 105 }; /* every pair of 15 primes */
    const struct timing_keys keys = timing_keys_make(BITS, COUNT);
    CHECK(count_ones(keys.sparse.dp) <= 33 && count_ones(keys.sparse.dq) <= 33);
    CHECK(count_ones(keys.dense.dp) >= BITS - 33 && count_ones(keys.dense.dq) >= BITS - 33);
    for (size_t i = 0; i < COUNT; i++)
        for (size_t j = 0; j < i; j++)
            CHECK(BN_cmp(keys.random[i].n, keys.random[j].n) != 0);
}
