/* One of a queue's GPUs, once it has started: its flights for batches, and whether it is still trusted. */
#ifndef QUEUE_DEVICE_H
#define QUEUE_DEVICE_H

#include "gpu/rsa/public.h"
#include "queue/batch/flight_pool.h"
#include "queue/queue.h"

#define CACHE_ALIGNED _Alignas(64)

enum device_pool { DEVICE_BULK, DEVICE_PUBLIC, DEVICE_POOLS };

/* Two bulk flights fill an H100; the others wait on it, or are being filled or read. */
enum { DEVICE_BULK_FLIGHTS = 6, DEVICE_PUBLIC_FLIGHTS = FLIGHT_POOL_LARGEST };

struct device {
    struct gpu *gpu;
    uint32_t number; /* among the queue's devices */
    char name[GPU_TEXT_SIZE];
    atomic_bool retired;
    CACHE_ALIGNED struct flight_pool pools[DEVICE_POOLS];
    _Atomic uint32_t faults;
    CACHE_ALIGNED _Atomic uint32_t jobs; /* single ones under way; counted only where there is a choice */
};

struct queue_key {
    struct queue *queue;
    const struct rsa_key *rsa;
    uint32_t size;        /* its class, or GPU_SIZES if no kernel takes it */
    uint32_t public_size; /* the same for public operations */
    uint32_t block_bytes;
    /* The key as each device knows it. They are NULL until that device has had work for them. */
    struct device_key {
        _Atomic(struct gpu_key *) private_key;
        _Atomic(struct gpu_public_key *) public_key;
    } on[];
};

/* Whether a GPU can do private operations with the key. */
static inline bool some_kernel_takes(const struct queue_key *key)
{
    return key->size < GPU_SIZES;
}

/* The device takes over the GPU, and closes it in the end. */
void device_init(struct device *device, uint32_t number, struct gpu *gpu, const char *name);
void device_destroy(struct device *device);

/* gpu_key_hold. Returns what is to be released, or NULL. */
struct gpu_key *device_hold_key(const struct device *device, struct queue_key *key);

/* NULL for lack of memory. */
const struct gpu_public_key *device_public_key(const struct device *device, struct queue_key *key);

/* NULL, or why the device should get no more work. */
const char *device_problem(const struct device *device);

#endif
