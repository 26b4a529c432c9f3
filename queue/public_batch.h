/* Public operations: the choice of engine, and the threads that feed them to the GPU. */
#ifndef QUEUE_PUBLIC_BATCH_H
#define QUEUE_PUBLIC_BATCH_H

#include "queue/engines.h"
#include "queue/flight_pool.h"

void public_flights_init(struct flight_pool *flights);
void public_flights_destroy(struct flight_pool *flights);

/* Finishes every request. */
void public_batch_run(struct engines *engines, struct flight_pool *flights, const struct queue_batch *batch);

#endif
