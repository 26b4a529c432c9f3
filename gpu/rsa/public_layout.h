/* What the host and the kernel of public operations agree on. Compiles as C and as CUDA C++. */
#ifndef GPU_RSA_PUBLIC_LAYOUT_H
#define GPU_RSA_PUBLIC_LAYOUT_H

#include "gpu/rsa/layout.h"

enum {
    PUBLIC_THREADS = 128, /* in a thread block */
    PUBLIC_TWINS = 2,     /* thread blocks that work out each result */
    PUBLIC_EXPONENT_WORDS = 4,
};

/* How many threads share a number. */
GPU_INLINE uint32_t public_lanes(uint32_t size)
{
    return size == 0 ? 8 : 16;
}

/* To a thread block. */
GPU_INLINE uint32_t public_requests(uint32_t size)
{
    return PUBLIC_THREADS / public_lanes(size);
}

GPU_INLINE uint32_t public_limbs(uint32_t size)
{
    return sdpf_limbs(32 * gpu_block_words(size));
}

/* A key is n, R^2 mod n and e, each with its lowest word first. Only two of the words of e are used. */
GPU_INLINE uint32_t public_key_words(uint32_t size)
{
    return 2 * gpu_block_words(size) + PUBLIC_EXPONENT_WORDS;
}

/* For each request, its block and its key. */
GPU_INLINE uint32_t public_shared_bytes(uint32_t size)
{
    return 4 * public_requests(size) * (gpu_block_words(size) + public_key_words(size));
}

/*
 * A receipt is the sum, with bit 0 set, of each word of the input, the key and the result times its factor.
 * The factors are random and never leave the process, so nobody can choose two inputs with the same sum.
 */
struct public_factors {
    alignas(16) uint32_t input[GPU_MAX_BLOCK_WORDS];
    uint32_t result[GPU_MAX_BLOCK_WORDS];
    uint32_t key[2 * GPU_MAX_BLOCK_WORDS + PUBLIC_EXPONENT_WORDS];
};

struct public_launch {
    /* In host memory, and aligned to 16 bytes. Inputs and results are big-endian blocks. */
    GPU_POINTER(const uint32_t) keys;
    GPU_POINTER(const uint32_t) key_numbers;
    GPU_POINTER(const uint32_t) inputs;
    GPU_POINTER(uint32_t) results;
    GPU_POINTER(uint64_t) receipts; /* for each request, one from each twin */

    GPU_POINTER(const struct public_factors) factors;
    uint32_t count;
};

#endif
