/* One of a queue's GPUs, once it has started: its flights for batches, and whether it is still trusted. */
#ifndef QUEUE_DEVICE_H
#define QUEUE_DEVICE_H

#include "gpu/rsa/public.h"
#include "queue/batch/flight_pool.h"
#include "queue/queue.h"

#define CACHE_ALIGNED _Alignas(64)

enum unit_pool { UNIT_BULK, UNIT_PUBLIC, UNIT_POOLS };

/* Two bulk flights fill an H100; the others wait on it, or are being filled or read. */
enum { UNIT_BULK_FLIGHTS = 6, UNIT_PUBLIC_FLIGHTS = FLIGHT_POOL_LARGEST };

struct unit {
    struct gpu *gpu;
    uint32_t number; /* among the queue's units */
    char device[GPU_TEXT_SIZE];
    atomic_bool retired;
    CACHE_ALIGNED struct flight_pool pools[UNIT_POOLS];
    _Atomic uint32_t faults;
    CACHE_ALIGNED _Atomic uint32_t jobs; /* single ones under way; counted only where there is a choice */
};

struct queue_key {
    struct queue *queue;
    const struct rsa_key *rsa;
    uint32_t size;        /* its class, or GPU_SIZES if no kernel takes it */
    uint32_t public_size; /* the same for public operations */
    uint32_t block_bytes;
    /* The key as each unit knows it. They are NULL until that unit has had work for them. */
    struct unit_key {
        _Atomic(struct gpu_key *) private_key;
        _Atomic(struct gpu_public_key *) public_key;
    } on[];
};

struct gpu_numbers unit_numbers_of(const struct rsa_key *rsa);

/* The unit takes over the GPU, and closes it in the end. */
void unit_init(struct unit *unit, uint32_t number, struct gpu *gpu, const char *device);
void unit_destroy(struct unit *unit);

/* gpu_key_hold. Returns what is to be released, or NULL. */
struct gpu_key *unit_hold_key(const struct unit *unit, struct queue_key *key);

/* NULL for lack of memory. */
const struct gpu_public_key *unit_public_key(const struct unit *unit, struct queue_key *key);

/* NULL, or why the unit should get no more work. */
const char *unit_flaw(const struct unit *unit);

#endif
