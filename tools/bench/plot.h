/* Throughput against latency, as SVG. */
#ifndef TOOLS_BENCH_PLOT_H
#define TOOLS_BENCH_PLOT_H

#include "tools/bench/result.h"

/* Results that differ only in their load make one curve. Sorts them, and says why it fails. */
bool plot_write(const char *path, struct result *results, size_t count);

#endif
