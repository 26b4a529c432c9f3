/* What one measurement is asked to do, and what it finds. */
#ifndef TOOLS_BENCH_RESULT_H
#define TOOLS_BENCH_RESULT_H

#include <stdbool.h>
#include <stddef.h>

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

/* A table or a JSON document on standard output, a result at a time so that a long sweep shows progress. */
struct report {
    bool json, lone;
    size_t printed;
};

void report_add(struct report *report, const struct result *result);
void report_end(const struct report *report);

/* Appends what a saved JSON report holds to an array of RESULTS_MAX, or says what is wrong with it. */
bool results_read(const char *path, struct result *results, size_t *count);

#endif
