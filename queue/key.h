/* The queue's algorithms, and a key under one of them. */
#ifndef QUEUE_KEY_H
#define QUEUE_KEY_H

#include "crypto/rsa/key.h"
#include "gpu/algorithm.h"
#include "queue/queue.h"

#define CACHE_ALIGNED _Alignas(64)

/* A lane is one size class of one algorithm. Only requests in the same lane share a flight. */
enum { QUEUE_LANES = QUEUE_ALGORITHMS * GPU_SIZES };

/* Of any request or result. */
enum { QUEUE_MOST_BYTES = RSA_MAX_BYTES };

/* A new algorithm needs a row of these in queue/key.c, and its name in enum queue_algorithm. */
struct algorithm {
    const struct gpu_algorithm *gpu;

    /* Sets the key's request_bytes, result_bytes and nominal_time. */
    void (*describe)(struct queue_key *key);

    /* The request and the result may be the same memory. */
    CK_RV (*run_on_cpu)(const void *material, const uint8_t *in, uint8_t *out);
};

extern const struct algorithm algorithms[QUEUE_ALGORITHMS];

/* A key as one device knows it. */
struct device_key {
    _Atomic(void *) form; /* the GPU algorithm's; NULL until that device has had work for it */
    const struct gpu_algorithm *algorithm;
    LIST_ENTRY(device_key) place; /* in the device's list, once there is a form */
};

struct queue_key {
    struct queue *queue;
    const void *material;
    enum queue_algorithm algorithm;
    uint32_t lane; /* QUEUE_LANES if no kernel takes it */
    uint32_t request_bytes, result_bytes;
    float nominal_time; /* of one operation on a typical core, in nanoseconds */
    bool needs_engine;  /* a GPU engine that the settings name must run, or the key does not */
    struct device_key on[];
};

static inline bool some_kernel_takes(const struct queue_key *key)
{
    return key->lane < QUEUE_LANES;
}

static inline const struct gpu_algorithm *lane_algorithm(uint32_t lane)
{
    return algorithms[lane / GPU_SIZES].gpu;
}

static inline uint32_t lane_size(uint32_t lane)
{
    return lane % GPU_SIZES;
}

/* Returns NULL for lack of memory. Release it with free, once every device has forgotten it. */
struct queue_key *queue_key_make(enum queue_algorithm algorithm, const void *material,
                                 enum config_engine engine, uint32_t devices);

#endif
