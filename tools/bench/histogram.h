/* Durations, counted in fixed memory to within 1%. Start from { 0 }. */
#ifndef TOOLS_BENCH_HISTOGRAM_H
#define TOOLS_BENCH_HISTOGRAM_H

#include <stdint.h>

/* Each power of two has 2^HISTOGRAM_BITS bins. The last bin is over an hour. */
enum { HISTOGRAM_BITS = 6, HISTOGRAM_BINS = 37 << HISTOGRAM_BITS };

struct histogram {
    uint64_t total;
    uint64_t bins[HISTOGRAM_BINS];
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds);
void histogram_merge(struct histogram *histogram, const struct histogram *other);

/* In milliseconds, the least duration that this share of all did not exceed. 0 if there are none. */
double histogram_percentile(const struct histogram *histogram, unsigned percent);

#endif
