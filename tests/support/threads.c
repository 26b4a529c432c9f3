#include "tests/support/threads.h"

#include "tests/support/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { TIMEOUT_MS = 120000 };

struct thread_group {
    pthread_t *threads;
    size_t size, rounds_each;
    void (*round)(void);
    atomic_size_t rounds_done;
    atomic_bool stop;
    struct thread_group *next;
};

static struct thread_group *groups;

static void *work(void *argument)
{
    struct thread_group *group = argument;

    for (size_t i = 0; i < group->rounds_each && !group->stop; i++) {
        group->round();
        group->rounds_done++;
    }
    return NULL;
}

size_t thread_group_join(struct thread_group *group)
{
    while (group->size > 0)
        pthread_join(group->threads[--group->size], NULL);
    return group->rounds_done;
}

size_t thread_group_stop(struct thread_group *group)
{
    group->stop = true;
    return thread_group_join(group);
}

/* The newest first, since it may be waiting for older ones. */
static void stop_all(void)
{
    for (; groups; groups = groups->next)
        thread_group_stop(groups);
}

struct thread_group *thread_group_start(size_t size, size_t rounds_each, void (*round)(void))
{
    struct thread_group *group = test_alloc(sizeof *group);

    group->threads = test_alloc(size * sizeof *group->threads);
    group->rounds_each = rounds_each;
    group->round = round;
    group->next = groups;
    groups = group;
    test_before_cleanup(stop_all);
    for (; group->size < size; group->size++)
        CHECK_EQ(pthread_create(&group->threads[group->size], NULL, work, group), 0);
    return group;
}

void thread_group_await(const struct thread_group *group, size_t rounds)
{
    size_t goal = group->rounds_done + rounds;

    for (int waited = 0; group->rounds_done < goal; waited++) {
        CHECK(waited < TIMEOUT_MS);
        usleep(1000);
    }
}

static bool body_finished;

static void *cancel_and_run(void *body)
{
    pthread_cancel(pthread_self());
    ((void (*)(void))body)();
    body_finished = true;
    pthread_testcancel();
    return NULL;
}

void thread_run_cancelled(void (*body)(void))
{
    pthread_t thread;
    void *result = NULL;

    body_finished = false;
    CHECK_EQ(pthread_create(&thread, NULL, cancel_and_run, (void *)body), 0);
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK_MSG(body_finished, "the thread ended before its work was done");
    CHECK_MSG(result == PTHREAD_CANCELED, "the cancellation was lost");
}
