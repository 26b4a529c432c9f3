/*
 * An algorithm on the GPU, as a row of operations. It owns the form of its keys, the layout of a flight's
 * memory, and the arguments of its kernels. All of an algorithm's families share these.
 */
#ifndef GPU_ALGORITHM_H
#define GPU_ALGORITHM_H

#include "gpu/gpu.h"

struct gpu_algorithm {
    /* The families that take any mix of keys. The first is the one for many requests, and for want of others.
     */
    enum gpu_kernel first_kernel, last_kernel;
    enum gpu_flight_kind batch_flights;
    bool portable; /* OpenCL runs it too */

    /* ---- Keys. The material is the key as crypto/ knows it, and is borrowed. */

    /* The size class that takes the key, or GPU_SIZES if no kernel does. */
    uint32_t (*size_of)(const void *material);

    /* For one GPU, which has loaded the first family. It may use OpenSSL. NULL for lack of memory. */
    void *(*key_new)(const struct gpu *gpu, const void *material);
    void (*key_free)(void *key);

    /* As gpu_key_hold and the two after it. They are NULL if keys travel in the flights. */
    bool (*key_hold)(struct gpu *gpu, void *key);
    bool (*key_hold_if_loaded)(void *key);
    void (*key_release)(void *key);

    /* Optional. A hint that the key will soon be added to a flight. */
    void (*key_prefetch)(const void *key, uint32_t size);

    /* ---- Flights, for gpu/flight.c alone */

    size_t flight_bytes; /* of pinned memory, for each request of the smallest class */

    /* How many requests fit where `room` of the smallest class do. */
    size_t (*capacity)(size_t room, enum gpu_kernel kernel, uint32_t size);

    /* Takes its arrays with flight_take, the receipts first, from a flight that is all zeros. */
    void (*lay_out)(struct gpu_flight *flight);

    uint8_t *(*add)(struct gpu_flight *flight, size_t index, void *key);

    /* Launches the stages, and calls completion_expect. */
    void (*launch)(struct gpu_flight *flight);
    const uint8_t *(*result)(const struct gpu_flight *flight, size_t index);

    /* Zeroes the requests, the results and all else that is secret. */
    void (*wipe)(struct gpu_flight *flight);
};

/* The material of both is a struct rsa_key. Requests and results are big-endian, and as long as its modulus.
 */
extern const struct gpu_algorithm gpu_rsa_private, gpu_rsa_public;

const struct gpu_algorithm *gpu_algorithm_of(enum gpu_kernel kernel);

#endif
