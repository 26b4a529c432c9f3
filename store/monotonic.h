/* The clock for the store's leases and deadlines, in nanoseconds. */
#ifndef STORE_MONOTONIC_H
#define STORE_MONOTONIC_H

#include <errno.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

static inline int64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* Never returns early, whatever signals the host receives. */
static inline void monotonic_sleep(int64_t duration)
{
    int64_t end = monotonic_ns() + duration;
    struct timespec until = { .tv_sec = (time_t)(end / SECOND), .tv_nsec = (long)(end % SECOND) };

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
}

#endif
