#include "queue/cpu_pool.h"

#include "common/clock.h"
#include "common/threads.h"

#include <stdlib.h>

/* ---- A host may exit with jobs pending. They must be out of OpenSSL before its exit handler frees it. */

static atomic_bool exiting;
static _Atomic uint32_t threads_at_work; /* in all pools */

static void stop_work(void)
{
    exiting = true;
    while (threads_at_work)
        clock_sleep(100 * MICROSECONDS);
}

static void forget_threads(void)
{
    threads_at_work = 0;
}

/* OpenSSL has registered its handler by now, so ours runs first. */
static void watch_exit(void)
{
    if (pthread_atfork(NULL, NULL, forget_threads) != 0 || atexit(stop_work) != 0)
        exiting = true;
}

/* ---- The pool */

void cpu_pool_init(struct cpu_pool *pool, uint32_t most_threads, void (*run)(struct queue_job *job))
{
    *pool = (struct cpu_pool){ .run = run, .most_threads = most_threads };
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    TAILQ_INIT(&pool->jobs);
}

void cpu_pool_destroy(struct cpu_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    while (pool->thread_count)
        pthread_join(pool->threads[--pool->thread_count], NULL);
    free(pool->threads);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
}

static void remove_inlock(struct cpu_pool *pool, struct queue_job *job)
{
    TAILQ_REMOVE(&pool->jobs, job, in_pool);
    pool->job_count--;
    job->pooled = false;
}

static void *run_jobs(void *argument)
{
    struct cpu_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        threads_at_work++;
        struct queue_job *job = exiting ? NULL : TAILQ_FIRST(&pool->jobs);
        if (job) {
            remove_inlock(pool, job);
            pthread_mutex_unlock(&pool->lock);
            pool->run(job);
            threads_at_work--;
            pthread_mutex_lock(&pool->lock);
        } else {
            threads_at_work--;
            pool->idle_count++;
            pthread_cond_wait(&pool->changed, &pool->lock);
            pool->idle_count--;
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void add_thread_inlock(struct cpu_pool *pool)
{
    if (pool->threads || (pool->threads = calloc(pool->most_threads, sizeof *pool->threads)))
        pool->thread_count += threads_create(&pool->threads[pool->thread_count], run_jobs, pool);
}

void cpu_pool_add(struct cpu_pool *pool, struct queue_job *job)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pool->most_threads)
        pthread_once(&once, watch_exit);
    pthread_mutex_lock(&pool->lock);
    if (pool->job_count >= pool->idle_count && pool->thread_count < pool->most_threads)
        add_thread_inlock(pool);
    const bool waits = pool->thread_count || !pool->most_threads;
    if (waits) {
        TAILQ_INSERT_TAIL(&pool->jobs, job, in_pool);
        pool->job_count++;
        job->pooled = true;
        pthread_cond_signal(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
    if (!waits)
        pool->run(job);
}

bool cpu_pool_remove(struct cpu_pool *pool, struct queue_job *job)
{
    if (!job->pooled)
        return false;
    pthread_mutex_lock(&pool->lock);
    const bool waiting = job->pooled;
    if (waiting)
        remove_inlock(pool, job);
    pthread_mutex_unlock(&pool->lock);
    return waiting;
}

bool cpu_pool_runs_jobs(const struct cpu_pool *pool)
{
    return pool->most_threads && !exiting;
}
