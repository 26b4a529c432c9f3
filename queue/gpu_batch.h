/* A batch on the GPU: a few threads fill, launch and read large flights, several of them under way at once.
 */
#ifndef QUEUE_GPU_BATCH_H
#define QUEUE_GPU_BATCH_H

#include "queue/engines.h"
#include "queue/flight_pool.h"

/* Two fill an H100; the others wait on it, or are being filled or read. */
enum { BULK_FLIGHTS = 6 };

/* Finishes the requests from `first` on. The GPU must have started. What it cannot do goes to the CPU. */
void gpu_batch_run(struct engines *engines, struct flight_pool *flights, const struct queue_batch *batch,
                   size_t first);

/* For flight_pool_destroy. */
void gpu_batch_free_flight(void *flight);

#endif
