/*
 * Threads for the jobs that no caller waits for and no GPU takes. They start on demand, up to one for each
 * core, and sleep while there is no job. Without threads, jobs wait here until their callers take them.
 */
#ifndef QUEUE_CPU_POOL_H
#define QUEUE_CPU_POOL_H

#include "queue/queue.h"

#include <pthread.h>

struct cpu_pool {
    void (*run)(struct queue_job *job);
    uint32_t most_threads;
    pthread_mutex_t lock; /* guards the rest, and the jobs' places; no other lock is taken under it */
    pthread_cond_t changed;
    TAILQ_HEAD(, queue_job) jobs;
    size_t job_count;
    pthread_t *threads;
    uint32_t thread_count, idle_count;
    bool closing;
};

void cpu_pool_init(struct cpu_pool *pool, uint32_t most_threads, void (*run)(struct queue_job *job));

/* It must have no job left. */
void cpu_pool_destroy(struct cpu_pool *pool);

/* If threads are allowed and not one can be had, the job runs at once. */
void cpu_pool_add(struct cpu_pool *pool, struct queue_job *job);

/* Takes the job back, if it is waiting. */
bool cpu_pool_remove(struct cpu_pool *pool, struct queue_job *job);

/* False if threads are forbidden, and once the process has begun to exit. */
bool cpu_pool_runs_jobs(const struct cpu_pool *pool);

#endif
