#include "tests/support/statistics.h"

#include <math.h>
#include <stdlib.h>

/* Welford's method: a sum of squares would lose a spread of a few cycles beside a mean of millions. */
void moments_add(struct moments *moments, double value)
{
    const double distance = value - moments->mean;
    moments->mean += distance / ++moments->count;
    moments->squares += distance * (value - moments->mean);
}

static double ratio(double dividend, double divisor)
{
    return dividend == 0 ? 0 : divisor == 0 ? copysign(INFINITY, dividend) : dividend / divisor;
}

static double variance_of_mean(const struct moments *moments)
{
    return moments->squares / (moments->count - 1) / moments->count;
}

struct welch statistics_welch(const struct moments *a, const struct moments *b)
{
    const double difference = a->mean - b->mean, error = sqrt(variance_of_mean(a) + variance_of_mean(b));
    return (struct welch){ difference, error, ratio(difference, error) };
}

struct anova statistics_anova(const struct moments *groups, size_t count)
{
    double values = 0, mean = 0, between = 0, within = 0;
    for (size_t i = 0; i < count; i++) {
        values += groups[i].count;
        mean += (groups[i].mean - mean) * groups[i].count / values;
        within += groups[i].squares;
    }
    for (size_t i = 0; i < count; i++)
        between += groups[i].count * (groups[i].mean - mean) * (groups[i].mean - mean);
    const double between_freedom = (double)count - 1, within_freedom = values - (double)count;
    const double f = ratio(between / between_freedom, within / within_freedom);
    return (struct anova){ f, statistics_f_tail(f, between_freedom, within_freedom) };
}

/*
 * The regularised incomplete beta function, as the series x^a (1 - x)^b / (a B(a, b)) times the sum over n of
 * x^n (a + b)_n / (a + 1)_n. Its terms are positive, and fall from the start if x < (a + 1) / (a + b).
 */
static double beta_series(double x, double a, double b)
{
    double sum = 1, term = 1;
    for (long n = 0; term > sum * 1e-17; n++) {
        term *= x * (a + b + (double)n) / (a + 1 + (double)n);
        sum += term;
    }
    return sum / a * exp(a * log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b));
}

double statistics_f_tail(double f, double between, double within)
{
    const double x = within / (within + between * f), a = within / 2, b = between / 2;
    return x < (a + 1) / (a + b + 2) ? beta_series(x, a, b) : 1 - beta_series(1 - x, b, a);
}

static int compare(const void *first, const void *second)
{
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double statistics_quantile(double *values, size_t count, double fraction)
{
    qsort(values, count, sizeof *values, compare);
    return values[(size_t)(fraction * (double)(count - 1))];
}
