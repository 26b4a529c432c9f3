/* Independent pieces of work, shared among the cores. */
#ifndef TOOLS_PARALLEL_H
#define TOOLS_PARALLEL_H

#include <stdbool.h>
#include <stddef.h>

enum { PARALLEL_MAX_THREADS = 256 };

/* The cores that the process may use, at most PARALLEL_MAX_THREADS. */
size_t parallel_cores(void);

/* Calls that run at the same time have different values of thread, all below parallel_cores(). */
typedef bool parallel_function(void *context, size_t index, size_t thread);

/* Calls the function for each index below count. Once a call returns false, no more begin. */
bool parallel_for(size_t count, parallel_function *function, void *context);

#endif
