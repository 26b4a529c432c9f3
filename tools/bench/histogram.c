#include "tools/bench/histogram.h"

#include "common/clock.h"

void histogram_add(struct histogram *histogram, uint64_t nanoseconds)
{
    int shift = 63 - __builtin_clzll(nanoseconds | 1U << HISTOGRAM_BITS) - HISTOGRAM_BITS;
    uint64_t bin = ((uint64_t)shift << HISTOGRAM_BITS) + (nanoseconds >> shift);

    histogram->bins[bin < HISTOGRAM_BINS ? bin : HISTOGRAM_BINS - 1]++;
    histogram->total++;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other)
{
    for (unsigned bin = 0; bin < HISTOGRAM_BINS; bin++)
        histogram->bins[bin] += other->bins[bin];
    histogram->total += other->total;
}

double histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t seen = histogram->bins[0];
    unsigned bin = 0;

    while (seen * 100 < histogram->total * percent)
        seen += histogram->bins[++bin];

    unsigned shift = bin >> HISTOGRAM_BITS > 0 ? (bin >> HISTOGRAM_BITS) - 1 : 0;
    uint64_t start = (uint64_t)(bin - (shift << HISTOGRAM_BITS)) << shift;
    uint64_t middle = start + (UINT64_C(1) << shift >> 1);
    return (double)middle / MILLISECONDS;
}
