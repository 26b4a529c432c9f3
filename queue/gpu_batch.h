/* A batch on the GPU: a few threads fill, launch and read large flights, several of them under way at once.
 */
#ifndef QUEUE_GPU_BATCH_H
#define QUEUE_GPU_BATCH_H

#include "queue/engines.h"

/* Two fill an H100; the others wait on it, or are being filled or read. */
enum { BULK_FLIGHTS = 6 };

/* The flights that all batches share. */
struct bulk_flights {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t returned;
    struct gpu_flight *idle[BULK_FLIGHTS];
    uint32_t idle_count, lent;
    uint32_t asked, served; /* tickets of those that wait */
};

void bulk_flights_init(struct bulk_flights *flights);
void bulk_flights_destroy(struct bulk_flights *flights);

/* Finishes the requests from `first` on. The GPU must have started. What it cannot do goes to the CPU. */
void gpu_batch_run(struct engines *engines, struct bulk_flights *flights, const struct queue_batch *batch,
                   size_t first);

#endif
