/* Running a batch: the choice of engine for each lane (batch.c), the CPU (cpu.c), and GPUs (gpu.c). */
#ifndef QUEUE_BATCH_BATCH_H
#define QUEUE_BATCH_BATCH_H

#include "queue/engines.h"

/* Finishes every request. */
void batch_run_on_engines(struct engines *engines, const struct queue_batch *batch);

/* Does the requests in order, but stops once the GPU runs if until_gpu. Returns how many it has done. */
size_t cpu_batch_run_all(struct engines *engines, const struct queue_batch *batch, bool until_gpu);

/* ---- The requests of a batch that the GPU did not do */

struct fallback {
    const struct queue_batch *batch;
    uint32_t *indices;
    _Atomic size_t count;
};

/* Fails for lack of memory. */
bool fallback_init(struct fallback *fallback, const struct queue_batch *batch, size_t room);

/* Keeps a request for the CPU if allowed is CKR_OK, and else finishes it with that. Thread-safe. */
void fallback_add(struct fallback *fallback, uint32_t index, CK_RV allowed);

/* Does them all, and frees the list. */
void fallback_finish(struct fallback *fallback, struct engines *engines);

/*
 * Sends the requests from `first` on to the GPUs, for each lane whose count of them is given and not 0. Those
 * lanes use flights of this kind. What the GPUs cannot do goes to the fallback.
 */
void gpu_batch_run(struct engines *engines, struct fallback *fallback, size_t first,
                   enum gpu_flight_kind kind, const size_t counts[QUEUE_LANES]);

#endif
