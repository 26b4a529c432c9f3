/* Threads: starting our own, a count of cores, sleeping on a word, and holding off cancellation. */
#ifndef COMMON_THREADS_H
#define COMMON_THREADS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The cores that this process may use, by its affinity and its control group's quota. At least 1. */
uint32_t threads_count_cores(void);

/* Lowers a count of cores to the least quota of the group that the file names, and of those above it. */
long threads_limit_by_cgroup(long cores, const char *membership, const char *root);

/* Starts a joinable thread that takes none of the host's signals. */
bool threads_create(pthread_t *thread, void *(*body)(void *), void *argument);

/* Runs body in the calling thread and in up to count - 1 others, and waits for them all. */
void threads_run_together(uint32_t count, void *(*body)(void *), void *argument);

/* Sleeps while the word holds that value, but may return sooner. */
void threads_sleep_on(_Atomic uint32_t *word, uint32_t value);

/* The word need no longer exist. */
void threads_wake(_Atomic uint32_t *word);

/* One turn of a spin loop. */
void threads_pause(void);

/*
 * No function of ours is a cancellation point for the host's threads. One that ended inside a call would
 * leave locks held and its stack linked into queues. Returns the state to restore, and makes no system call.
 */
static inline int threads_disable_cancel(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void threads_restore_cancel(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* Disables cancellation until the enclosing block is left. */
#define THREADS_DISABLE_CANCEL_IN_SCOPE()                                                                    \
    const int cancel_state __attribute__((cleanup(threads_restore_cancel), unused)) = threads_disable_cancel()

#endif
