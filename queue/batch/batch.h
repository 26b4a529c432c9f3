/* A batch on the CPU, spread over the cores. */
#ifndef QUEUE_BATCH_CPU_H
#define QUEUE_BATCH_CPU_H

#include "queue/engines.h"

/* Does the requests in order, but stops once the GPU runs if until_gpu. Returns how many it has done. */
size_t cpu_batch_run_all(struct engines *engines, const struct queue_batch *batch, bool until_gpu);

/* Finishes the requests from `first` on with an error. */
void batch_refuse(const struct queue_batch *batch, size_t first, CK_RV rv);

/* ---- The requests of a batch that the GPU did not do */

struct leftovers {
    const struct queue_batch *batch;
    uint32_t *indices;
    _Atomic size_t count;
};

/* Fails for lack of memory, and then only errors may be added. leftovers_finish follows either way. */
bool leftovers_init(struct leftovers *leftovers, const struct queue_batch *batch, size_t room);

/* Keeps a request for the CPU if allowed is CKR_OK, and else finishes it with that. Thread-safe. */
void leftovers_add(struct leftovers *leftovers, uint32_t index, CK_RV allowed);

/* Does them all, and frees the list. */
void leftovers_finish(struct leftovers *leftovers, struct engines *engines);

#endif
