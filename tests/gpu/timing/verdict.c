#include "tests/gpu/timing/verdict.h"

#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

/* A normal variable strays beyond MOST_T with the chance LEAST_P. */
#define MOST_T 4.5
#define LEAST_P 6.8e-6
#define CLAMP_QUANTILE 0.95

/* The order is random, so whatever drifts during a round is noise, and cannot pass for a leak. */
static void design_round(struct timing_sample *samples, size_t keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t place = test_random_below(i + 1);
        samples[i] = samples[place];
        samples[place] = (struct timing_sample){ .class = i < keys ? CLASS_ORDINARY : 1 + i % (CLASSES - 1),
                                                 .key = (uint32_t)(i < keys ? i : test_random_below(keys)) };
    }
}

struct experiment experiment_design(size_t keys, size_t rounds)
{
    const size_t count = keys + keys / 4 * (CLASSES - 1);
    struct timing_sample *samples = test_alloc(rounds * count * sizeof *samples);
    for (size_t round = 0; round < rounds; round++)
        design_round(samples + round * count, keys, count);
    return (struct experiment){ keys, rounds, count, samples };
}

struct experiment experiment_copy(const struct experiment *experiment)
{
    const size_t bytes = experiment->rounds * experiment->round_size * sizeof *experiment->samples;
    struct experiment copy = *experiment;
    copy.samples = memcpy(test_alloc(bytes), experiment->samples, bytes);
    return copy;
}

static double quantile_of_copy(const double *values, size_t count, double fraction)
{
    return statistics_quantile(memcpy(test_alloc(count * sizeof *values), values, count * sizeof *values),
                               count, fraction);
}

/*
 * Subtracts each round's median, and clamps the slowest times, which interrupts make. Both steps are blind
 * to the classes.
 */
static void clean(double *times, size_t rounds, size_t round_size)
{
    for (double *round = times; round < times + rounds * round_size; round += round_size) {
        const double median = quantile_of_copy(round, round_size, 0.5);
        for (size_t i = 0; i < round_size; i++)
            round[i] -= median;
    }
    const double limit = quantile_of_copy(times, rounds * round_size, CLAMP_QUANTILE);
    for (size_t i = 0; i < rounds * round_size; i++)
        times[i] = fmin(times[i], limit);
}

struct verdict experiment_judge(const struct experiment *experiment, enum timing_clock clock)
{
    const size_t count = experiment->rounds * experiment->round_size;
    const struct timing_sample *samples = experiment->samples;
    struct moments classes[CLASSES] = { 0 }, *keys = test_alloc(experiment->keys * sizeof *keys);
    double *times = test_alloc(count * sizeof *times);
    for (size_t i = 0; i < count; i++)
        times[i] = samples[i].times[clock];
    struct verdict verdict = { .median = quantile_of_copy(times, count, 0.5) };
    CHECK_MSG(verdict.median > 0, "the clock does not run");

    clean(times, experiment->rounds, experiment->round_size);
    for (size_t i = 0; i < count; i++) {
        moments_add(&classes[samples[i].class], times[i]);
        if (samples[i].class == CLASS_ORDINARY)
            moments_add(&keys[samples[i].key], times[i]);
    }
    verdict.keys = statistics_anova(keys, experiment->keys);
    verdict.leaks = !(verdict.keys.p > LEAST_P);
    for (enum timing_class class = CLASS_SPARSE; class < CLASSES; class ++) {
        verdict.classes[class] = statistics_welch(&classes[class], &classes[CLASS_ORDINARY]);
        verdict.leaks += !(fabs(verdict.classes[class].t) < MOST_T);
    }
    return verdict;
}
