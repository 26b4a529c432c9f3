/* A started GPU and its keys, as the files of gpu/ see them. */
#ifndef GPU_DEVICE_H
#define GPU_DEVICE_H

#include "gpu/cuda.h"
#include "gpu/tables.h"

#include <pthread.h>
#include <stdatomic.h>

enum { GPU_MAX_STAGES = 3 };

/* The launches that make up one kernel's private operation, in order. */
struct gpu_program {
    uint32_t stage_count; /* 0 if this device cannot run it */
    uint32_t window;
    struct {
        struct cuda_kernel kernel;
        uint32_t numbers; /* to a thread block; a request has two */
        bool brief;       /* goes ahead of other flights' long stages */
    } stages[GPU_MAX_STAGES];
};

struct gpu_key {
    struct gpu_numbers numbers;
    uint32_t size, block_bytes;
    pthread_mutex_t loading; /* taken before the device's slot_lock */
    struct gpu *gpu;         /* once it has been loaded */
    uint32_t slot, serial;   /* steady while the key is held */
    atomic_bool recent;
    /* Twice the number of holds, plus one if the key is on the device. Every caller writes to this line. */
    _Alignas(64) _Atomic uint32_t state;
};

struct gpu {
    struct cuda *cuda;
    gpu_random_source *random;
    struct size_class classes[GPU_SIZES];
    struct gpu_program programs[GPU_KERNELS][GPU_SIZES];
    uint64_t tables[GPU_SIZES], slots; /* device addresses */

    pthread_mutex_t slot_lock; /* guards all below */
    struct gpu_key *owners[GPU_SLOTS];
    uint32_t vacant[GPU_SLOTS], vacant_count;
    uint32_t hand; /* of the clock that picks a key to evict */
    uint32_t last_serial;
    struct gpu_slot *staging; /* pinned; all zeros between uploads */
    void *upload_stream;
};

/* A flight for the self-test: as a bulk one, but with room for one run only. */
struct gpu_flight *gpu_flight_new_small(struct gpu *gpu);

/* Runs a known answer through every program. Returns NULL, or what went wrong. */
const char *gpu_self_test(struct gpu *gpu);

#endif
