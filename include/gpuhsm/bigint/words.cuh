// Large integers: the word types, and the PTX instructions that CUDA C++ has no name for.
#ifndef GPUHSM_BIGINT_WORDS_CUH
#define GPUHSM_BIGINT_WORDS_CUH

#if __cplusplus < 201703L
#error "<gpuhsm/bigint.cuh> needs CUDA C++17 or later: compile with nvcc -std=c++17"
#endif

#include <stddef.h>
#include <stdint.h>

#define GPUHSM_DEVICE __device__ __forceinline__

// Register arrays need constant indices, so loops over them are always unrolled.
#define GPUHSM_UNROLLED _Pragma("unroll")
#define GPUHSM_ROLLED _Pragma("unroll 1")

namespace gpuhsm::bigint
{

using u32 = uint32_t;
using u64 = uint64_t;

// An emulator on the host declares its own versions of these before it includes this header.
#ifdef __CUDACC__

// Hides a value from the optimiser, which could otherwise turn a mask back into a branch.
GPUHSM_DEVICE u32 opaque(u32 value)
{
    asm volatile("" : "+r"(value));
    return value;
}

GPUHSM_DEVICE u64 join_words(u32 low, u32 high)
{
    u64 joined;
    asm("mov.b64 %0,{%1,%2};" : "=l"(joined) : "r"(low), "r"(high));
    return joined;
}

// A chain of these passes the carry flag from each to the next, and must be straight-line code. The first
// link is not `chained` (a constant).
GPUHSM_DEVICE u32 chain_add(u32 a, u32 b, bool chained)
{
    if (chained)
        asm volatile("addc.cc.u32 %0,%0,%1;" : "+r"(a) : "r"(b));
    else
        asm volatile("add.cc.u32 %0,%0,%1;" : "+r"(a) : "r"(b));
    return a;
}

// The pair of words += a b, in one machine instruction.
GPUHSM_DEVICE void chain_multiply_add(u32 &low, u32 &high, u32 a, u32 b, bool chained)
{
    if (chained)
        asm volatile("madc.lo.cc.u32 %0,%1,%2,%0;" : "+r"(low) : "r"(a), "r"(b));
    else
        asm volatile("mad.lo.cc.u32 %0,%1,%2,%0;" : "+r"(low) : "r"(a), "r"(b));
    asm volatile("madc.hi.cc.u32 %0,%1,%2,%0;" : "+r"(high) : "r"(a), "r"(b));
}

#endif

} // namespace gpuhsm::bigint

#endif
