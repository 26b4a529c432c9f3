/* The order in which a batch's requests go to the GPU: by kernel, by lane, and in bulk flights by key. */
#ifndef QUEUE_BATCH_PLAN_H
#define QUEUE_BATCH_PLAN_H

#include "queue/engines.h"

/* Pads a run, for a kernel that takes only whole ones. It has the key of the request before it. */
#define PLAN_PADDING UINT32_MAX

/* A slice of the order that makes one flight. */
struct chunk {
    enum gpu_kernel kernel; /* GPU_KERNELS for any that takes a mix of keys */
    uint32_t lane;
    size_t company;    /* the requests that are planned for that kernel and lane */
    uint32_t *indices; /* the taker may overwrite them */
    size_t count;
};

enum {
    PLAN_SECTIONS = 3 * QUEUE_LANES, /* the wide tile's full blocks, its single warpgroups, and the rest */
    /* All bulk flights together hold well under GPU_SLOTS keys, so that single jobs find slots too. */
    PLAN_KEYS_IN_CHUNK = 512,
};

struct plan {
    struct engines *engines;
    struct queue_key *const *keys;
    uint32_t *order;
    size_t ends[PLAN_SECTIONS];
    enum gpu_flight_kind kind;
    uint32_t workers, flights_each;
    pthread_mutex_t lock; /* held to change next */
    _Atomic size_t next;  /* the first place that is in no chunk yet */
};

/* The arguments are those of gpu_batch_run. Fails for lack of memory. */
bool plan_make(struct plan *plan, struct engines *engines, const struct queue_batch *batch, size_t first,
               enum gpu_flight_kind kind, const size_t counts[QUEUE_LANES]);
void plan_free(struct plan *plan);

/* Both are thread-safe. The second returns false when no chunk is left. */
bool plan_has_more(const struct plan *plan);
bool plan_next_chunk(struct plan *plan, struct chunk *chunk);

#endif
