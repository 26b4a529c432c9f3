/* A flight, as the algorithms see it. */
#ifndef GPU_FLIGHT_H
#define GPU_FLIGHT_H

#include "gpu/algorithm.h"
#include "gpu/completion.h"
#include "gpu/device.h"

enum { FLIGHT_STATE_BYTES = 192, FLIGHT_MOST_ARRAYS = 6 };

struct flight_request {
    uint64_t terms; /* of its receipt, without the result's */
    uint32_t bytes;
};

struct gpu_flight {
    struct gpu *gpu;
    enum gpu_flight_kind kind;
    struct completion completion;
    uint8_t *memory; /* pinned */
    uint64_t address, scratch;

    const struct gpu_algorithm *algorithm; /* which has laid the memory out */
    size_t room, bytes_taken;              /* the room is in its requests of the smallest class */
    void *state;                           /* its own FLIGHT_STATE_BYTES */

    enum gpu_kernel kernel;
    const struct gpu_program *program;
    uint32_t size, count;
    struct flight_request requests[];
};

/* An array in pinned memory, with this many bytes for each request of the room. */
void *flight_take(struct gpu_flight *flight, size_t bytes_each, uint64_t *address);

bool flight_launch_stage(struct gpu_flight *flight, const struct gpu_stage *stage, uint32_t blocks,
                         bool urgent, void *arguments);

/* For a driver that has failed between two stages. Waits for those that were launched. */
void flight_wipe_scratch(struct gpu_flight *flight, size_t bytes);

#endif
