/*
 * Counts and fails the allocations of one thread's program: the layers', OpenSSL's and SQLite's. The program
 * is linked with --wrap for each function that failing_memory.c wraps.
 */
#ifndef TESTS_UNIT_TOKEN_FAILING_MEMORY_H
#define TESTS_UNIT_TOKEN_FAILING_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* Lets this many allocations succeed and fails the next, and with for_good all later ones. -1 fails none. */
void memory_fail(long successes, bool for_good);

/* Returns whether any failed. */
bool memory_stop_failing(void);

/* Of the blocks that were allocated while failures were due, how many have not been freed since. */
void memory_track(void);
size_t memory_still_held(void);

#endif
