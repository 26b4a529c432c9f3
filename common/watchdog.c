#include "common/watchdog.h"

#include "common/clock.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Time is counted in steps, so that a process that was stopped for a while does not blame its errand. */
#define STEP (10 * MILLISECONDS)
#define LONGEST_STEP (5 * SECONDS)

struct errand {
    void (*body)(void *);
    atomic_bool one_has_left; /* the thread, or a caller that gave up; the other one frees the errand */
    max_align_t record[];
};

bool threads_create(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool created = pthread_create(thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return created;
}

static void *run(void *argument)
{
    struct errand *errand = argument;
    errand->body(errand->record);
    if (atomic_exchange(&errand->one_has_left, true))
        free(errand);
    return NULL;
}

static bool join_within(pthread_t thread, uint64_t patience)
{
    for (uint64_t waited = 0; waited < patience;) {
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

bool errand_run(void (*body)(void *record), void *record, size_t size, uint64_t patience)
{
    struct errand *errand = patience ? malloc(sizeof *errand + size) : NULL;
    pthread_t thread;
    if (errand) {
        errand->body = body;
        atomic_init(&errand->one_has_left, false);
        memcpy(errand->record, record, size);
    }
    if (!errand || !threads_create(&thread, run, errand)) {
        free(errand);
        body(record);
        return true;
    }
    if (!join_within(thread, patience)) {
        pthread_detach(thread);
        if (!atomic_exchange(&errand->one_has_left, true))
            return false;
    }
    memcpy(record, errand->record, size);
    free(errand);
    return true;
}
