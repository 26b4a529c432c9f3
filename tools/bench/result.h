/* What one measurement is asked to do, and what it finds. */
#ifndef TOOLS_BENCH_RESULT_H
#define TOOLS_BENCH_RESULT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum operation { OPERATION_SIGN, OPERATION_VERIFY, OPERATION_DECRYPT, OPERATION_ENCRYPT };
enum interface { INTERFACE_BLOCKING, INTERFACE_BATCH, INTERFACE_ASYNC, INTERFACE_LIBCRYPTO };

/* Each list ends with NULL. */
extern const char *const operation_names[], *const interface_names[];

struct setting {
    enum operation operation;
    enum interface interface;
    unsigned long bits, keys, threads;
    unsigned long in_flight; /* requests, over all threads */
};

enum { RESULT_TEXT_SIZE = 128, RESULTS_MAX = 4096 };

struct result {
    struct setting setting;
    char name[RESULT_TEXT_SIZE];   /* of what was measured */
    char engine[RESULT_TEXT_SIZE]; /* empty if the module does not say */
    char device[RESULT_TEXT_SIZE]; /* the GPU, if it did any of the work */
    unsigned long operations, checked;
    double seconds, per_second, p50_ms, p99_ms, cores, peak_mib;
    double lone_p50_ms, lone_p99_ms; /* 0 if not measured */
};

/* Each power of two has 2^HISTOGRAM_BITS bins. The last bin is over an hour. */
enum { HISTOGRAM_BITS = 6, HISTOGRAM_BINS = 37 << HISTOGRAM_BITS };

/* Durations, counted in fixed memory to within 1%. Start from { 0 }. */
struct histogram {
    uint64_t total;
    uint64_t bins[HISTOGRAM_BINS];
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds);
void histogram_merge(struct histogram *histogram, const struct histogram *other);

/* In milliseconds, the least duration that this share of all did not exceed. 0 if there are none. */
double histogram_percentile(const struct histogram *histogram, unsigned percent);

/* A table or a JSON document on standard output, a result at a time so that a long sweep shows progress. */
struct report {
    bool json, lone;
    size_t printed;
};

bool report_add(struct report *report, const struct result *result);
void report_end(const struct report *report);

/* Appends what a saved JSON report holds to an array of RESULTS_MAX, or says what is wrong with it. */
bool results_read(const char *path, struct result *results, size_t *count);

#endif
