#include "common/watchdog.h"

#include "common/clock.h"
#include "common/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Time is counted in steps, so that a process that was stopped for a while does not time out. */
#define STEP (10 * MILLISECONDS)
#define LONGEST_STEP (5 * SECONDS)

struct watched_call {
    void (*body)(void *);
    atomic_bool one_has_left; /* the thread, or a caller that gave up; the other one frees the call */
    max_align_t record[];
};

static void *run(void *argument)
{
    struct watched_call *call = argument;
    call->body(call->record);
    if (atomic_exchange(&call->one_has_left, true))
        free(call);
    return NULL;
}

static bool join_within(pthread_t thread, uint64_t timeout)
{
    for (uint64_t waited = 0; waited < timeout;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        const uint64_t begun = clock_now(), nanoseconds = (uint64_t)until.tv_nsec + STEP;
        until = (struct timespec){ until.tv_sec + (time_t)(nanoseconds / SECONDS),
                                   (long)(nanoseconds % SECONDS) };
        if (pthread_timedjoin_np(thread, NULL, &until) == 0)
            return true;
        const uint64_t step = clock_now() - begun;
        waited += step < LONGEST_STEP ? step : LONGEST_STEP;
    }
    return false;
}

bool watchdog_run(void (*body)(void *record), void *record, size_t size, uint64_t timeout)
{
    struct watched_call *call = timeout ? malloc(sizeof *call + size) : NULL;
    pthread_t thread;
    if (call) {
        call->body = body;
        atomic_init(&call->one_has_left, false);
        memcpy(call->record, record, size);
    }
    if (!call || !threads_create(&thread, run, call)) {
        free(call);
        body(record);
        return true;
    }
    if (!join_within(thread, timeout)) {
        pthread_detach(thread);
        if (!atomic_exchange(&call->one_has_left, true))
            return false;
    }
    memcpy(record, call->record, size);
    free(call);
    return true;
}
