/* Monotonic time, in nanoseconds. */
#ifndef COMMON_CLOCK_H
#define COMMON_CLOCK_H

#include <errno.h>
#include <stdint.h>
#include <time.h>

#define MICROSECONDS UINT64_C(1000)
#define MILLISECONDS UINT64_C(1000000)
#define SECONDS UINT64_C(1000000000)

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECONDS + (uint64_t)now.tv_nsec;
}

/* Good to a few milliseconds, and cheap enough to read for every request. */
static inline uint64_t clock_now_coarse(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * SECONDS + (uint64_t)now.tv_nsec;
}

/* A signal may cut it short. */
static inline void clock_sleep(uint64_t duration)
{
    nanosleep(&(struct timespec){ (time_t)(duration / SECONDS), (long)(duration % SECONDS) }, NULL);
}

/* Never returns early, whatever signals the host receives. */
static inline void clock_sleep_fully(uint64_t duration)
{
    uint64_t end = clock_now() + duration;
    struct timespec until = { (time_t)(end / SECONDS), (long)(end % SECONDS) };

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

#endif
