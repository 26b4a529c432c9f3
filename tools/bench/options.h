/* The command line of gpuhsm bench. */
#ifndef TOOLS_BENCH_OPTIONS_H
#define TOOLS_BENCH_OPTIONS_H

#include "tools/bench/measure.h"

enum { LIST_MAX_LENGTH = 32 };

/* Defaults that fill each engine. */
enum { GPU_BATCH_SIZE = 131072, GPU_SESSIONS = 8192, CPU_BATCH_SIZE = 256, CPU_SESSIONS = 64 };

struct list {
    unsigned long values[LIST_MAX_LENGTH];
    size_t length;
};

struct bench_options {
    struct list curves; /* if given, their sizes become the bits */
    struct list bits, keys, operations, interfaces, threads, batch_threads;
    struct list batch_sizes, sessions; /* empty if the engine is to decide */
    struct method method;
    const char *module, *token, *pin_file, *name, *svg;
    bool json;
};

extern const char bench_help[];

/* Leaves the saved reports from argv[optind] on. False, for EXIT_USAGE, after saying what is wrong. */
MUST_CHECK bool bench_parse(int argc, char **argv, struct bench_options *options);

unsigned long list_largest(const struct list *list);
bool list_has(const struct list *list, unsigned long value);

#endif
