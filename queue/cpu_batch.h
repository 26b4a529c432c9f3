/* A batch on the CPU, spread over the cores. */
#ifndef QUEUE_CPU_BATCH_H
#define QUEUE_CPU_BATCH_H

#include "queue/engines.h"

/* Does the listed requests. */
void cpu_batch_run(struct engines *engines, const struct queue_batch *batch, const uint32_t *indices,
                   size_t count);

/* Does the requests in order, but stops once the GPU runs if until_gpu. Returns how many it has done. */
size_t cpu_batch_run_all(struct engines *engines, const struct queue_batch *batch, bool until_gpu);

#endif
