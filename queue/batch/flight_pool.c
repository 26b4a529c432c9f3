#include "queue/batch/flight_pool.h"

void flight_pool_init(struct flight_pool *pool, uint32_t size)
{
    *pool = (struct flight_pool){ .size = size };
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->returned, NULL);
}

bool flight_pool_empty(struct flight_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (pool->idle_count)
        gpu_flight_free(pool->idle[--pool->idle_count]);
    const bool empty = !pool->lent;
    pthread_mutex_unlock(&pool->lock);
    return empty;
}

void flight_pool_destroy(struct flight_pool *pool)
{
    pthread_cond_destroy(&pool->returned);
    pthread_mutex_destroy(&pool->lock);
}

bool flight_pool_borrow(struct flight_pool *pool, bool wait, struct gpu_flight **flight)
{
    pthread_mutex_lock(&pool->lock);
    bool granted = pool->lent + (pool->asked - pool->served) < pool->size;
    if (!granted && wait) {
        const uint32_t ticket = pool->asked++;
        while (pool->served != ticket || pool->lent == pool->size)
            pthread_cond_wait(&pool->returned, &pool->lock);
        pool->served++;
        pthread_cond_broadcast(&pool->returned);
        granted = true;
    }
    if (granted) {
        pool->lent++;
        *flight = pool->idle_count ? pool->idle[--pool->idle_count] : NULL;
    }
    pthread_mutex_unlock(&pool->lock);
    return granted;
}

void flight_pool_return(struct flight_pool *pool, struct gpu_flight *flight)
{
    pthread_mutex_lock(&pool->lock);
    pool->lent--;
    if (flight)
        pool->idle[pool->idle_count++] = flight;
    pthread_cond_broadcast(&pool->returned);
    pthread_mutex_unlock(&pool->lock);
}
