/* Constant-time arithmetic in one channel, for the host and the kernels alike. B is 2^32. */
#ifndef GPU_RSA_RESIDUE_H
#define GPU_RSA_RESIDUE_H

#include "gpu/rsa/layout.h"

#ifdef __CUDACC__
#define RESIDUE_INLINE __device__ __forceinline__
#else
#define RESIDUE_INLINE GPU_INLINE
#endif

/* a b + c. Left to itself, nvcc widens a factor ahead of a loop and then multiplies 64 bits by 64. */
RESIDUE_INLINE uint64_t multiply_add(uint32_t a, uint32_t b, uint64_t c)
{
#ifdef __CUDACC__
    asm("{.reg .u32 low,high;\n"
        "mov.b64 {low,high},%0;\n"
        "mad.lo.cc.u32 low,%1,%2,low;\n"
        "madc.hi.u32 high,%1,%2,high;\n"
        "mov.b64 %0,{low,high};}"
        : "+l"(c)
        : "r"(a), "r"(b));
    return c;
#else
    return (uint64_t)a * b + c;
#endif
}

/* t / B modulo m, below t / B + m. Needs t + B m < 2^64. */
RESIDUE_INLINE uint32_t residue_reduce(uint64_t t, struct gpu_modulus m)
{
    uint32_t quotient = (uint32_t)t * m.negated_inverse;
    return (uint32_t)(multiply_add(quotient, m.value, t) >> 32);
}

/* a b / B modulo m, not fully reduced. */
RESIDUE_INLINE uint32_t residue_multiply(uint32_t a, uint32_t b, struct gpu_modulus m)
{
    return residue_reduce(multiply_add(a, b, 0), m);
}

/* All ones if a < b. Both are below 2^31. */
RESIDUE_INLINE uint32_t residue_mask_below(uint32_t a, uint32_t b)
{
    return 0U - ((a - b) >> 31);
}

/* a b / B modulo m, below m. Needs b <= m. */
RESIDUE_INLINE uint32_t residue_multiply_fully(uint32_t a, uint32_t b, struct gpu_modulus m)
{
    uint32_t r = residue_multiply(a, b, m);
    return r - (m.value & ~residue_mask_below(r, m.value));
}

/* Writes v as low + high radix with low < radix < 2^16, and gives low | high << 16. */
RESIDUE_INLINE uint32_t residue_split(uint32_t v, uint32_t radix, uint32_t reciprocal)
{
    uint32_t high = (uint32_t)((uint64_t)v * reciprocal >> 32); /* right, or one short */
    uint32_t low = v - high * radix;
    uint32_t short_by_one = ~residue_mask_below(low, radix);
    return (low - (radix & short_by_one)) | (high - short_by_one) << 16;
}

#endif
