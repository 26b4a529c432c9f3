/* The statistics of the timing test. */
#ifndef TESTS_SUPPORT_STATISTICS_H
#define TESTS_SUPPORT_STATISTICS_H

#include <stddef.h>

/* Of the values so far. It starts as all zeros. */
struct moments {
    double count, mean;
    double squares; /* of the distances from the mean */
};

struct welch {
    double difference, standard_error, t;
};

struct anova {
    double f, p;
};

void moments_add(struct moments *moments, double value);

/* Welch's test of a's mean less b's. Each needs two values. With no spread at all, t is zero or infinite. */
struct welch statistics_welch(const struct moments *a, const struct moments *b);

/* One-way analysis of variance. It needs two groups, none empty, and more values than groups. */
struct anova statistics_anova(const struct moments *groups, size_t count);

/* The chance that F, with these degrees of freedom, exceeds f. */
double statistics_f_tail(double f, double between, double within);

/* The value with this fraction of the others below it. Sorts the values. */
double statistics_quantile(double *values, size_t count, double fraction);

#endif
