/* A time limit on calls into foreign code that may never return. */
#ifndef COMMON_WATCHDOG_H
#define COMMON_WATCHDOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Runs body on a copy of the record, in a thread of its own, and copies the record back. Returns false if
 * that takes longer than the timeout, in nanoseconds: the thread is then left to itself, and what the record
 * points to must never be freed. With a timeout of 0, or if no thread can be had, body runs in the caller's.
 */
bool watchdog_run(void (*body)(void *record), void *record, size_t size, uint64_t timeout);

#endif
