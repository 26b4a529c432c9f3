/* Looks through another process's memory for any eight bytes in a row of a secret, in either byte order. */
#ifndef TESTS_SUPPORT_MEMORY_SEARCH_H
#define TESTS_SUPPORT_MEMORY_SEARCH_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct memory_search;

/* What one secret was found in. Each is the line of /proc/PID/maps for one such mapping, or NULL. */
struct memory_finding {
    const char *name;
    const char *anywhere;
    const char *dumpable;
    const char *swappable;
};

/* It lasts until the case ends. */
struct memory_search *memory_search_new(void);
void memory_search_add(struct memory_search *search, const char *name, const void *secret, size_t size);

/*
 * Reads the private, writable mappings of a descendant that is not running. Returns a finding for each
 * secret, in the order in which they were added, and then one with no name.
 */
const struct memory_finding *memory_search_run(const struct memory_search *search, pid_t process);

#endif
