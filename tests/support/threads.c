#include "tests/support/threads.h"

#include "tests/support/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { PATIENCE_MS = 120000 };

struct crew {
    pthread_t *threads;
    size_t size, rounds_each;
    void (*round)(void);
    atomic_size_t rounds_done;
    atomic_bool stop;
    struct crew *next;
};

static struct crew *crews;

static void *work(void *argument)
{
    struct crew *crew = argument;

    for (size_t i = 0; i < crew->rounds_each && !crew->stop; i++) {
        crew->round();
        crew->rounds_done++;
    }
    return NULL;
}

size_t crew_join(struct crew *crew)
{
    while (crew->size > 0)
        pthread_join(crew->threads[--crew->size], NULL);
    return crew->rounds_done;
}

size_t crew_stop(struct crew *crew)
{
    crew->stop = true;
    return crew_join(crew);
}

/* The newest first, since it may be waiting for older ones. */
static void stop_all(void)
{
    for (; crews; crews = crews->next)
        crew_stop(crews);
}

struct crew *crew_start(size_t size, size_t rounds_each, void (*round)(void))
{
    struct crew *crew = test_alloc(sizeof *crew);

    crew->threads = test_alloc(size * sizeof *crew->threads);
    crew->rounds_each = rounds_each;
    crew->round = round;
    crew->next = crews;
    crews = crew;
    test_before_cleanup(stop_all);
    for (; crew->size < size; crew->size++)
        CHECK_EQ(pthread_create(&crew->threads[crew->size], NULL, work, crew), 0);
    return crew;
}

void crew_await(const struct crew *crew, size_t rounds)
{
    size_t goal = crew->rounds_done + rounds;

    for (int waited = 0; crew->rounds_done < goal; waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
}
