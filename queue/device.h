/*
 * A place for one of a queue's GPUs: its flights for batches, its keys, and whether it is still trusted.
 *
 * A place counts as retired while it has no GPU. Its GPU may be used only by a thread that has entered the
 * device or borrowed a flight from it, and has then found it not retired.
 */
#ifndef QUEUE_DEVICE_H
#define QUEUE_DEVICE_H

#include "queue/batch/flight_pool.h"
#include "queue/key.h"

/*
 * Two bulk flights fill an H100; the others wait on it, or are being filled or read. An eighth would take the
 * driver's last hardware queue, and urgent flights would then wait for whole bulk ones.
 */
enum { DEVICE_BULK_FLIGHTS = 7, DEVICE_SHORT_FLIGHTS = FLIGHT_POOL_LARGEST };

struct device {
    struct gpu *gpu;
    uint32_t number;     /* among the queue's devices */
    uint32_t index;      /* of its GPU, among the engine's */
    uint32_t generation; /* how many GPUs it has had */
    char name[GPU_TEXT_SIZE];
    atomic_bool retired;
    CACHE_ALIGNED struct flight_pool pools[GPU_BATCH_FLIGHT_KINDS];
    pthread_rwlock_t
        freeing;          /* shared while a key's form is freed, which the GPU must outlive; taken first */
    pthread_mutex_t lock; /* guards these two; no other lock is taken under it */
    LIST_HEAD(, device_key) keys;
    uint64_t faults_forgotten_at;
    atomic_bool has_had_fault, keeps_failing;
    CACHE_ALIGNED _Atomic uint32_t users; /* those who have entered; each single job is one */
};

void device_init(struct device *device, uint32_t number);
void device_destroy(struct device *device);

/* Puts a GPU in a vacant place, and into use. The device closes it in the end. */
void device_install(struct device *device, struct gpu *gpu, uint32_t index, const char *name);

/* Wipes the keys from a retired device's GPU, and closes it. Fails while somebody still uses it. */
bool device_vacate(struct device *device);

/* Fails if the device is retired. Otherwise its GPU stays until the matching device_leave. */
bool device_enter(struct device *device);
void device_leave(struct device *device);

/* Whether the GPU has a kernel for the lane. Loads and tests it if need be, which the GPU may fail. */
bool device_runs_lane(const struct device *device, uint32_t lane);

/* Keeps a key of such a lane ready for flights. Returns its form, or NULL if memory or slots are short. */
void *device_hold_key(struct device *device, struct queue_key *key);
void device_release_key(const struct device *device, const struct queue_key *key);

/* Wipes and frees what the device has of a key. */
void device_forget_key(struct device *device, struct queue_key *key);

/* Counts a flight with missing or wrong results. */
void device_note_fault(struct device *device);

/* NULL, or why the device should get no more work. */
const char *device_problem(const struct device *device);

#endif
