/* Threads of our own, and calls into foreign code that may never return. */
#ifndef COMMON_WATCHDOG_H
#define COMMON_WATCHDOG_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts a joinable thread that takes none of the host's signals. */
bool threads_create(pthread_t *thread, void *(*body)(void *), void *argument);

/*
 * Runs body on a copy of the record, in a thread of its own, and copies the record back. Returns false if
 * that takes more than so many nanoseconds: the thread is then left to itself, and what the record points to
 * must never be freed. With a patience of 0, or if no thread can be had, body runs in the caller's.
 */
bool errand_run(void (*body)(void *record), void *record, size_t size, uint64_t patience);

#endif
