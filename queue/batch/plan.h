/* The order in which a batch's requests go to the GPU: by kernel, by size class, and then by key. */
#ifndef QUEUE_BATCH_PLAN_H
#define QUEUE_BATCH_PLAN_H

#include "queue/engines.h"

/* Pads a run, for a kernel that takes only whole ones. It has the key of the request before it. */
#define PLAN_PADDING UINT32_MAX

/* A slice of the order that makes one flight. */
struct chunk {
    enum gpu_kernel kernel;
    uint32_t size;
    uint32_t *indices; /* the taker may overwrite them */
    size_t count;
};

enum {
    PLAN_SECTIONS = 3 * GPU_SIZES, /* the wide tile's full blocks, its single warpgroups, and the rest */
    /* All bulk flights together hold well under GPU_SLOTS keys, so that single jobs find slots too. */
    PLAN_KEYS_IN_CHUNK = 512,
};

struct plan {
    struct engines *engines;
    struct queue_key *const *keys;
    uint32_t *order;
    size_t ends[PLAN_SECTIONS];
    size_t workers;       /* how many threads it would keep busy */
    pthread_mutex_t lock; /* guards next */
    size_t next;          /* the first place that is in no chunk yet */
};

/* Plans those of the requests from `first` on whose keys a kernel takes. Fails for lack of memory. */
bool plan_make(struct plan *plan, struct engines *engines, const struct queue_batch *batch, size_t first);
void plan_free(struct plan *plan);

/* Returns false when none is left, and says in *more whether another follows. Thread-safe. */
bool plan_next_chunk(struct plan *plan, struct chunk *chunk, bool *more);

#endif
