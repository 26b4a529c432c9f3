/* Many RSA keys of one length from few primes, and two keys whose private exponents are extreme. */
#ifndef TESTS_GPU_TIMING_KEYS_H
#define TESTS_GPU_TIMING_KEYS_H

#include "gpu/gpu.h"

struct timing_keys {
    struct gpu_numbers *random;       /* no two have both primes in common */
    struct gpu_numbers sparse, dense; /* dp and dq are nearly all zeros, or nearly all ones */
};

/* They last until the case ends. */
struct timing_keys timing_keys_make(uint32_t prime_bits, size_t count);

#endif
