/* Public operations: the choice of engine, and the threads that feed them to the GPU. */
#ifndef QUEUE_BATCH_PUBLIC_H
#define QUEUE_BATCH_PUBLIC_H

#include "queue/engines.h"

/* Finishes every request. */
void public_batch_run(struct engines *engines, const struct queue_batch *batch);

#endif
