/* A batch on the GPU: a few threads fill, launch and read large flights, several of them under way at once.
 */
#ifndef QUEUE_BATCH_GPU_H
#define QUEUE_BATCH_GPU_H

#include "queue/engines.h"

/* Finishes the requests from `first` on. The GPUs must have started. What they cannot do goes to the CPU. */
void gpu_batch_run(struct engines *engines, const struct queue_batch *batch, size_t first);

#endif
