/*
 * No function of ours is a cancellation point for the host's threads. One that ended inside a call would
 * leave locks held and its stack linked into queues. The request waits for the host's next cancellation
 * point.
 */
#ifndef COMMON_CANCEL_H
#define COMMON_CANCEL_H

#include <pthread.h>

/* Returns the state to restore. Neither function makes a system call or changes errno. */
static inline int cancel_disable(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void cancel_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* Disables cancellation until the enclosing block is left. */
#define CANCEL_DISABLE_IN_SCOPE()                                                                            \
    const int cancel_state __attribute__((cleanup(cancel_restore), unused)) = cancel_disable()

#endif
