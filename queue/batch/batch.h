/* The ways to run a batch: on the CPU (cpu.c), on GPUs (gpu.c), and for public operations (public.c). */
#ifndef QUEUE_BATCH_BATCH_H
#define QUEUE_BATCH_BATCH_H

#include "queue/engines.h"

/* Does the requests in order, but stops once the GPU runs if until_gpu. Returns how many it has done. */
size_t cpu_batch_run_all(struct engines *engines, const struct queue_batch *batch, bool until_gpu);

/* Finishes the requests from `first` on. The GPUs must have started. What they cannot do goes to the CPU. */
void gpu_batch_run(struct engines *engines, const struct queue_batch *batch, size_t first);

/* Chooses the engine for a batch of public operations, and finishes every request. */
void public_batch_run(struct engines *engines, const struct queue_batch *batch);

/* Finishes the requests from `first` on with an error. */
void batch_refuse(const struct queue_batch *batch, size_t first, CK_RV rv);

/* ---- The requests of a batch that the GPU did not do */

struct fallback {
    const struct queue_batch *batch;
    uint32_t *indices;
    _Atomic size_t count;
};

/* Fails for lack of memory, and then only errors may be added. fallback_finish follows either way. */
bool fallback_init(struct fallback *fallback, const struct queue_batch *batch, size_t room);

/* Keeps a request for the CPU if allowed is CKR_OK, and else finishes it with that. Thread-safe. */
void fallback_add(struct fallback *fallback, uint32_t index, CK_RV allowed);

/* Does them all, and frees the list. */
void fallback_finish(struct fallback *fallback, struct engines *engines);

#endif
