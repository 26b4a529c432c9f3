// The kernels of the file KERNELS, with a fault put in: at the end of one exponentiation in a launch, one bit
// flips in one CRT half. The known-answer tests have too few blocks to meet it. It is never part of the
// module.
#include "gpu/kernels/rns/latency_tile.cuh"
#include "gpu/kernels/rns/wide_tile.cuh"
#include "tests/gpu/device/flipping.h"

// The narrow tile: either half of a request.
template <class Power>
DEVICE auto flip(Power &power, u32 choice) -> decltype(void(power.tile.value.of))
{
    if (threadIdx.x == choice % blockDim.x) {
        power.tile.value.of[0].m ^= ~choice % 2 << choice % 24;
        power.tile.value.of[1].n ^= choice % 2 << choice % 24;
    }
}

// sDPF: the first lane has the lowest limbs of a request's p, and the middle one of some request's p or q.
template <class Power>
DEVICE auto flip(Power &power, u32 choice) -> decltype(void(power.value.limb))
{
    if (threadIdx.x == choice % 2 * 16)
        power.value.limb[0] = int32_t(power.value.limb[0]) ^ 1 << choice % 20;
}

template <class Power>
DEVICE void flipping_ladder(Power &power, u32 bits, u32 window)
{
    ladder(power, bits, window);
    if (blockIdx.x == FLIPPING_BLOCK)
        flip(power, gridDim.x + bits / 512);
}

// The latency tile: either half of the block's request. Recombination takes it from the even threads.
template <class Tile>
DEVICE u32 flipping_raise(const Tile &tile, u32 a, u32 b, u32 x)
{
    const u32 choice = gridDim.x + tile.key().prime_bits / 512;
    const bool chosen = blockIdx.x == FLIPPING_BLOCK && threadIdx.x == 2 * choice % blockDim.x;
    return raise_to_private(tile, a, b, x) ^ u32(chosen) << choice % 24;
}

// The wide tile: a block has one half of each of its requests. The same bit flips after each slice.
template <u32 SIZE>
DEVICE void flipping_schedule(WideTile<SIZE> &tile, const wide_schedule &schedule, u32 from, u32 to)
{
    follow_schedule(tile, schedule, from, to);
    if (blockIdx.x == FLIPPING_BLOCK && threadIdx.x == gridDim.x % blockDim.x)
        tile.value[1][1][0] ^= 1U << gridDim.x % 24;
}

#define raise_to_private flipping_raise
#define ladder flipping_ladder
#define follow_schedule flipping_schedule
#include KERNELS
