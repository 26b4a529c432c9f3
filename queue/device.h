/*
 * A place for one of a queue's GPUs: its flights for batches, its keys, and whether it is still trusted.
 *
 * A place counts as retired while it has no GPU. Its GPU may be used only by a thread that has entered the
 * device or borrowed a flight from it, and has then found it not retired.
 */
#ifndef QUEUE_DEVICE_H
#define QUEUE_DEVICE_H

#include "gpu/rsa/public.h"
#include "queue/batch/flight_pool.h"
#include "queue/queue.h"

#include <sys/queue.h>

#define CACHE_ALIGNED _Alignas(64)

enum device_pool { DEVICE_BULK, DEVICE_PUBLIC, DEVICE_POOLS };

/*
 * Two bulk flights fill an H100; the others wait on it, or are being filled or read. An eighth would take the
 * driver's last hardware queue, and urgent flights would then wait for whole bulk ones.
 */
enum { DEVICE_BULK_FLIGHTS = 7, DEVICE_PUBLIC_FLIGHTS = FLIGHT_POOL_LARGEST };

/* A key as one device knows it. The parts are NULL until that device has had work for them. */
struct device_key {
    _Atomic(struct gpu_key *) private_key;
    _Atomic(struct gpu_public_key *) public_key;
    LIST_ENTRY(device_key) place; /* in the device's list, once there is a part */
};

struct device {
    struct gpu *gpu;
    uint32_t number;     /* among the queue's devices */
    uint32_t index;      /* of its GPU, among the engine's */
    uint32_t generation; /* how many GPUs it has had */
    char name[GPU_TEXT_SIZE];
    atomic_bool retired;
    CACHE_ALIGNED struct flight_pool pools[DEVICE_POOLS];
    pthread_mutex_t lock; /* guards these two; taken before the GPU's own locks */
    LIST_HEAD(, device_key) keys;
    uint64_t faults_forgotten_at;
    atomic_bool has_had_fault, keeps_failing;
    CACHE_ALIGNED _Atomic uint32_t users; /* those who have entered; each single job is one */
};

struct queue_key {
    struct queue *queue;
    const struct rsa_key *rsa;
    uint32_t size;        /* its class, or GPU_SIZES if no kernel takes it */
    uint32_t public_size; /* the same for public operations */
    uint32_t block_bytes;
    struct device_key on[];
};

/* Whether a GPU can do private operations with the key. */
static inline bool some_kernel_takes(const struct queue_key *key)
{
    return key->size < GPU_SIZES;
}

void device_init(struct device *device, uint32_t number);
void device_destroy(struct device *device);

/* Puts a GPU in a vacant place, and into use. The device closes it in the end. */
void device_install(struct device *device, struct gpu *gpu, uint32_t index, const char *name);

/* Wipes the keys from a retired device's GPU, and closes it. Fails while somebody still uses it. */
bool device_vacate(struct device *device);

/* Fails if the device is retired. Otherwise its GPU stays until the matching device_leave. */
bool device_enter(struct device *device);
void device_leave(struct device *device);

/* gpu_key_hold. Returns what is to be released, or NULL. */
struct gpu_key *device_hold_key(struct device *device, struct queue_key *key);

/* NULL for lack of memory. */
const struct gpu_public_key *device_public_key(struct device *device, struct queue_key *key);

/* Wipes and frees what the device has of a key. */
void device_forget_key(struct device *device, struct queue_key *key);

/* Counts a flight with missing or wrong results. */
void device_note_fault(struct device *device);

/* NULL, or why the device should get no more work. */
const char *device_problem(const struct device *device);

#endif
