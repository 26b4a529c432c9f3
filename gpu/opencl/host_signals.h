/* OpenCL drivers, and the compilers inside them, install signal handlers. This restores the host's own. */
#ifndef GPU_OPENCL_HOST_SIGNALS_H
#define GPU_OPENCL_HOST_SIGNALS_H

#include <signal.h>

struct host_signals {
    struct sigaction actions[NSIG];
    stack_t stack; /* the thread's alternate one */
    sigset_t mask;
};

/* Also blocks every signal, so that threads which the driver starts meanwhile take none of the host's. */
void host_signals_save(struct host_signals *saved);

/*
 * In the same thread. It removes only handlers in libraries loaded since the process's first save, so what
 * the host has changed meanwhile stands.
 */
void host_signals_restore(const struct host_signals *saved);

#endif
