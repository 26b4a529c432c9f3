// Runs the kernels' own source on the host: one block at a time, with a fiber for each thread. Include it
// before a kernel. It shows that the arithmetic and the layouts are right, and nothing about a real GPU.
#ifndef TESTS_GPU_EMULATED_EMULATOR_H
#define TESTS_GPU_EMULATED_EMULATOR_H

#include "gpu/rsa/layout.h"

#include <algorithm>
#include <cstring>

#define __constant__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

struct EmulatedIndex {
    uint32_t x;
};
extern EmulatedIndex threadIdx, blockIdx, blockDim;

// Shared memory starts out as noise. Fails the test if a block leaves any of it unwiped.
void emulate(void (*kernel)(gpu_launch), uint32_t blocks, uint32_t threads, uint32_t shared_bytes,
             const gpu_launch &launch);

// Calls the hook whenever a barrier opens, with the number of those so far in its block.
void emulator_on_barrier(void (*hook)(uint32_t count));

struct WarpOffer {
    uint32_t words[6];
    const uint32_t *pointer;
};

// Waits until all lanes of the warp have made their offers, and returns those.
const WarpOffer *warp_exchange(const WarpOffer &offer);

void *shared_memory();
void __syncthreads();
void emulate_barrier(uint32_t number, uint32_t threads, bool wait);
void mma(uint32_t (&d)[4], gpu_fragment a, uint32_t b0, uint32_t b1);
void emulate_wgmma(uint32_t *d, uint32_t words, gpu_fragment a, uint32_t matrix, bool add);

using std::max;
using std::min;

constexpr uint32_t SHARED_MEMORY_ADDRESS = 0;

inline uint32_t opaque(uint32_t value)
{
    return value;
}

inline uint64_t join_words(uint32_t low, uint32_t high)
{
    return uint64_t(high) << 32 | low;
}

inline uint64_t multiply_words(uint32_t a, uint32_t b)
{
    return uint64_t(a) * b;
}

inline uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b)
{
    return (a & mask) | (b & ~mask);
}

inline uint64_t add_shifted_pairs(uint32_t a_low, uint32_t a_high, uint32_t b_low, uint32_t b_high)
{
    return join_words(a_low, a_high) + (join_words(b_low, b_high) << 8);
}

inline gpu_fragment load_afresh(const gpu_fragment &from)
{
    return from;
}

// No fiber yields in the middle of a chain, so one flag serves them all.
inline uint32_t carry_flag;

inline uint32_t chain_add(uint32_t a, uint32_t b, bool chained)
{
    const uint64_t sum = uint64_t(a) + b + (chained ? carry_flag : 0);
    carry_flag = uint32_t(sum >> 32);
    return uint32_t(sum);
}

inline void chain_multiply_add(uint32_t &low, uint32_t &high, uint32_t a, uint32_t b, bool chained)
{
    low = chain_add(low, a * b, chained);
    high = chain_add(high, uint32_t(uint64_t(a) * b >> 32), true);
}

inline void atomicOr(uint32_t *word, uint32_t bits)
{
    *word |= bits;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b)
{
    return uint32_t(uint64_t(a) * b >> 32);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift)
{
    return uint32_t(join_words(low, high) >> shift % 32);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint32_t result = 0;
    for (uint32_t i = 0; i < 4; i++)
        result |= uint32_t(join_words(low, high) >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline int __clzll(long long value)
{
    return __builtin_clzll(static_cast<unsigned long long>(value));
}

template <class Word>
Word __shfl_sync(uint32_t, Word value, int lane, int width = 32)
{
    WarpOffer offer{};
    std::memcpy(offer.words, &value, sizeof value);
    const int source = (int(threadIdx.x % 32) & -width) | (lane & (width - 1));
    std::memcpy(&value, warp_exchange(offer)[source].words, sizeof value);
    return value;
}

template <class Word>
Word __shfl_xor_sync(uint32_t mask, Word value, int distance)
{
    return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ distance);
}

template <class Combine>
uint32_t warp_reduce(uint32_t value, Combine combine)
{
    const WarpOffer *offers = warp_exchange({ { value }, nullptr });
    for (uint32_t lane = 0; lane < 32; lane++)
        value = combine(value, offers[lane].words[0]);
    return value;
}

inline uint32_t __reduce_or_sync(uint32_t, uint32_t value)
{
    return warp_reduce(value, [](uint32_t a, uint32_t b) { return a | b; });
}

inline uint32_t __reduce_max_sync(uint32_t, uint32_t value)
{
    return warp_reduce(value, [](uint32_t a, uint32_t b) { return max(a, b); });
}

inline uint32_t __ballot_sync(uint32_t mask, bool vote)
{
    return __reduce_or_sync(mask, uint32_t(vote) << threadIdx.x % 32);
}

inline void __syncwarp()
{
    warp_exchange({});
}

template <uint32_t MATRICES>
void load_matrices(uint32_t *out, const uint32_t *row)
{
    const WarpOffer *offers = warp_exchange({ {}, row });
    for (uint32_t i = 0; i < MATRICES; i++)
        out[i] = offers[8 * i + threadIdx.x % 32 / 4].pointer[threadIdx.x % 4];
    __syncwarp();
}

template <uint32_t MATRICES>
void load_transposed(uint32_t *out, const uint32_t *row)
{
    const WarpOffer *offers = warp_exchange({ {}, row }) + threadIdx.x % 4 * 2;
    const uint32_t column = threadIdx.x % 32 / 4;
    for (uint32_t i = 0; i < MATRICES; i++)
        out[i] = __byte_perm(offers[8 * i].pointer[column / 2], offers[8 * i + 1].pointer[column / 2],
                             column % 2 ? 0x7632 : 0x5410);
    __syncwarp();
}

inline void mma_16(uint32_t (&d)[4], uint32_t a0, uint32_t a1, uint32_t b)
{
    mma(d, { { a0, a1, 0, 0 } }, b, 0);
}

template <uint32_t BARRIER, uint32_t THREADS>
void barrier_arrive()
{
    emulate_barrier(BARRIER, THREADS, false);
}

template <uint32_t BARRIER, uint32_t THREADS>
void barrier_wait()
{
    emulate_barrier(BARRIER, THREADS, true);
}

template <uint32_t WORDS>
void wgmma(uint32_t (&d)[WORDS], gpu_fragment a, uint32_t matrix, bool add)
{
    emulate_wgmma(d, WORDS, a, matrix, add);
}

// Everything here happens in order, so fences and waits have nothing to do.
#define __threadfence_system() ((void)0)
#define keep_stores() ((void)0)
#define wgmma_publish() ((void)0)
#define wgmma_begin() ((void)0)
#define wgmma_commit() ((void)0)
#define wgmma_arrived(sums) ((void)0)
template <uint32_t PENDING>
void wgmma_wait()
{
}

#endif
