/* Constant-time arithmetic in one channel, for the host and the kernels alike. B is 2^32. */
#ifndef GPU_RESIDUE_H
#define GPU_RESIDUE_H

#include "gpu/layout.h"

/* t / B modulo m, below t / B + m. Needs t + B m < 2^64. */
GPU_INLINE uint32_t residue_reduce(uint64_t t, struct gpu_modulus m)
{
    uint32_t quotient = (uint32_t)t * m.negated_inverse;
    return (uint32_t)((t + (uint64_t)quotient * m.value) >> 32);
}

/* a b / B modulo m, not fully reduced. */
GPU_INLINE uint32_t residue_multiply(uint32_t a, uint32_t b, struct gpu_modulus m)
{
    return residue_reduce((uint64_t)a * b, m);
}

/* All ones if a < b. Both are below 2^31. */
GPU_INLINE uint32_t residue_mask_below(uint32_t a, uint32_t b)
{
    return 0U - ((a - b) >> 31);
}

/* a b / B modulo m, below m. Needs b <= m. */
GPU_INLINE uint32_t residue_multiply_fully(uint32_t a, uint32_t b, struct gpu_modulus m)
{
    uint32_t r = residue_multiply(a, b, m);
    return r - (m.value & ~residue_mask_below(r, m.value));
}

/* Writes v as low + high radix with low < radix < 2^16, and gives low | high << 16. */
GPU_INLINE uint32_t residue_split(uint32_t v, uint32_t radix, uint32_t reciprocal)
{
    uint32_t high = (uint32_t)((uint64_t)v * reciprocal >> 32); /* right, or one short */
    uint32_t low = v - high * radix;
    uint32_t short_by_one = ~residue_mask_below(low, radix);
    return (low - (radix & short_by_one)) | (high - short_by_one) << 16;
}

/* Stores the split entries of one input's four bytes for one output of a wide matrix. */
GPU_INLINE void residue_store_entries(uint32_t *matrix, uint32_t size, uint32_t input, uint32_t output,
                                      const uint32_t split[4])
{
    for (uint32_t byte = 0; byte < 4; byte++) {
        uint32_t word = 0;
        for (uint32_t in = 0; in < 4; in++)
            word |= (split[in] >> 8 * byte & 255) << 8 * in;
        matrix[wide_matrix_index(size, input, output, byte)] = word;
    }
}

#endif
