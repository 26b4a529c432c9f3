/* One measurement: a round to warm up, a timed round, and then the check of its results. */
#ifndef TOOLS_BENCH_MEASURE_H
#define TOOLS_BENCH_MEASURE_H

#include "tools/bench/subject.h"
#include "tools/bench/workload.h"

struct method {
    uint64_t warm_up, duration; /* in nanoseconds */
    unsigned long samples;      /* the most signatures to keep for checking */
    bool lone;                  /* one more thread makes a blocking call now and then */
};

/* result comes with its setting and name. An error or a wrong result is reported, and gives false. */
MUST_CHECK bool measure(const struct subject *subject, const struct workload *workload,
                        const struct method *method, struct result *result);

#endif
