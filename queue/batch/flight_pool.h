/* A bounded set of flights of one kind, which all batches share. Its borrowers make them, on first use. */
#ifndef QUEUE_BATCH_FLIGHT_POOL_H
#define QUEUE_BATCH_FLIGHT_POOL_H

#include "gpu/gpu.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { FLIGHT_POOL_LARGEST = 32 };

struct flight_pool {
    uint32_t size;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t returned;
    struct gpu_flight *idle[FLIGHT_POOL_LARGEST];
    uint32_t idle_count, lent;
    uint32_t asked, served; /* tickets of those that wait */
};

void flight_pool_init(struct flight_pool *pool, uint32_t size);

/* Frees the idle flights. Returns whether those were all, as they must be before the pool is destroyed. */
bool flight_pool_empty(struct flight_pool *pool);
void flight_pool_destroy(struct flight_pool *pool);

/*
 * Takes the right to one flight, and gives the flight too if an idle one exists, or else NULL. Only a caller
 * that has none may wait. Those that wait are served in turn, so every batch moves.
 */
bool flight_pool_borrow(struct flight_pool *pool, bool wait, struct gpu_flight **flight);

/* The flight is NULL if none was made. */
void flight_pool_return(struct flight_pool *pool, struct gpu_flight *flight);

#endif
