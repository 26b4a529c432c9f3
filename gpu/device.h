/* A started GPU and its keys, as the files of gpu/ see them. */
#ifndef GPU_DEVICE_H
#define GPU_DEVICE_H

#include "gpu/driver.h"
#include "gpu/rsa/public_layout.h"
#include "gpu/rsa/recoder.h"

#include <pthread.h>
#include <stdatomic.h>

struct gpu_key {
    struct gpu_numbers numbers;
    uint32_t size, block_bytes;
    pthread_mutex_t loading; /* taken before the device's slot_lock */
    struct gpu *gpu;         /* once it has been loaded */
    uint32_t slot, serial;   /* steady while the key is held */
    atomic_bool recent;
    atomic_bool recoded;            /* its slot has the wide tile's recoded schedules */
    _Atomic uint32_t wide_requests; /* since it was loaded, as far as the recoder counts */
    bool awaits_recoder;
    TAILQ_ENTRY(gpu_key) place_in_recoder;
    /* Twice the number of holds, plus one if the key is on the device. Every caller writes to this line. */
    _Alignas(64) _Atomic uint32_t state;
};

struct gpu {
    enum gpu_engine engine;
    struct driver *driver;
    gpu_random_source *random;
    struct size_class classes[GPU_SIZES];
    const struct gpu_family *families[GPU_KERNELS]; /* NULL for one that this device cannot run */
    size_t slot_bytes;                              /* how much of a struct gpu_slot the device has */
    uint64_t tables[GPU_SIZES], slots;              /* device memory */

    pthread_mutex_t load_lock; /* held while a family is loaded; taken before all others */
    atomic_bool loaded[GPU_KERNELS];
    struct gpu_program programs[GPU_KERNELS][GPU_SIZES];
    struct public_factors public_factors; /* set when that family is loaded */
    uint64_t public_factors_on_device;

    struct recoder recoder;

    pthread_mutex_t slot_lock; /* guards all below */
    struct gpu_key *owners[GPU_SLOTS];
    uint32_t vacant[GPU_SLOTS], vacant_count;
    uint32_t hand; /* of the clock that picks a key to evict */
    uint32_t last_serial;
    struct gpu_slot *staging; /* pinned; all zeros between uploads */
    void *upload_stream;
};

/* Adds recoded schedules to the key's slot. Fails if the key has lost its slot, or if the driver fails. */
bool gpu_key_store_recoded(struct gpu_key *key, const struct wide_schedule schedules[2]);

#endif
