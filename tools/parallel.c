#include "tools/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

struct loop {
    size_t count;
    parallel_function *function;
    void *context;
    atomic_size_t next_index, next_thread;
    atomic_bool failed;
};

size_t parallel_cores(void)
{
    cpu_set_t allowed;
    size_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;

    return cores < PARALLEL_MAX_THREADS ? cores : PARALLEL_MAX_THREADS;
}

static void *take_part(void *argument)
{
    struct loop *loop = argument;
    size_t thread = loop->next_thread++;

    for (size_t index; !loop->failed && (index = loop->next_index++) < loop->count;) {
        if (!loop->function(loop->context, index, thread))
            loop->failed = true;
    }
    return NULL;
}

bool parallel_for(size_t count, parallel_function *function, void *context)
{
    struct loop loop = { .count = count, .function = function, .context = context };
    pthread_t threads[PARALLEL_MAX_THREADS];
    size_t cores = parallel_cores(), started = 0;

    while (started + 1 < cores && started + 1 < count &&
           pthread_create(&threads[started], NULL, take_part, &loop) == 0)
        started++;
    take_part(&loop);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return !loop.failed;
}
