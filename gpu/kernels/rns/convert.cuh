// Conversions between words and residues, as matrix products on the narrow tile.
#ifndef GPU_KERNELS_RNS_CONVERT_CUH
#define GPU_KERNELS_RNS_CONVERT_CUH

#include "gpu/kernels/rns/narrow_tile.cuh"

// The first warp reads nothing from the host, so that it can work meanwhile.
constexpr u32 FIRST_READER = 32;

// This thread's share of its request's block and random words. A trip over the bus takes as long as three
// multiplications, so each thread makes one at most.
template <u32 SIZE>
DEVICE gpu_fragment read_host_words(const gpu_launch &launch)
{
    constexpr u32 WORDS = gpu_block_words(SIZE);
    const u32 request = request_at(launch, threadIdx.x % NARROW_REQUESTS),
              reader = threadIdx.x - FIRST_READER;
    const u32 first = reader / NARROW_REQUESTS * 4;
    const u32 *words = reader < WORDS
                           ? launch.blocks + request * WORDS + first
                           : launch.blinds + request * GPU_BLIND_WORDS + (first - WORDS) % GPU_BLIND_WORDS;
    return reader < WORDS + GPU_BLIND_WORDS ? *reinterpret_cast<const gpu_fragment *>(words) : gpu_fragment{};
}

// The sum of digit / modulus, as a map gives it, is alpha plus under 1/8, and is off by under 2^-7.
DEVICE u32 rounded_alpha(u64 sum)
{
    return u32((sum + (1U << (GPU_ALPHA_FRACTION_BITS - 1))) >> GPU_ALPHA_FRACTION_BITS);
}

// Secret: the inputs and outputs. Public: the matrices and every address.
template <u32 SIZE>
struct Converter {
    using Tile = NarrowTile<SIZE>;
    static constexpr u32 K = Tile::K, WORDS = gpu_block_words(SIZE);

    struct Room {
        u32 inputs[8][2 * K + 4]; // [number]; a request has the numbers 2 place and 2 place + 1
        u64 outputs[8][2 * K + 8];
        u32 moduli[NARROW_REQUESTS][WORDS + 1];
    };
    static_assert(sizeof(Room) <= (sizeof(Halves) * Tile::THREADS) << NARROW_MIN_WINDOW);

    const Tile &tile;
    Room &room = *static_cast<Room *>(Tile::workspace());

    // Maps the first INPUTS words of all eight numbers, and waits for the block before and after.
    template <u32 INPUTS, u32 OUTPUTS>
    DEVICE void map(const gpu_conversion &conversion) const
    {
        constexpr u32 STEPS = (INPUTS + 7) / 8;
        const u32 lane = tile.lane, *row = &room.inputs[lane / 4][lane % 4];
        __syncthreads();
        ROLLED
        for (u32 group = tile.warp; group < (OUTPUTS + 7) / 8; group += Tile::WARPS) {
            ByteSums sums;
            _Pragma("unroll 2") for (u32 step = 0; step < STEPS; step++)
            {
                const gpu_fragment *pair =
                    &conversion.fragments[gpu_fragment_index(STEPS, group, step, 0, lane)];
                mma(sums.lower, pair[0], row[8 * step], row[8 * step + 4]);
                mma(sums.upper, pair[32], row[8 * step], row[8 * step + 4]);
            }
            for (u32 h = 0; h < 2; h++)
                room.outputs[tile.number + h][8 * group + lane / 4] = sums.whole(h);
        }
        __syncthreads();
    }

    // An output of a map from CRT digits, whose output `alpha_at` is the sum of digit / modulus.
    DEVICE u64 corrected(const gpu_conversion &conversion, u32 number, u32 output, u32 alpha_at) const
    {
        const u32 alpha = rounded_alpha(room.outputs[number][alpha_at]);
        return room.outputs[number][output] + u64(alpha) * conversion.corrections[output];
    }

    // Stores what read_host_words gave: each request's big-endian block, as its second number.
    DEVICE void store_blocks(gpu_fragment words) const
    {
        const u32 reader = threadIdx.x - FIRST_READER, first = reader / NARROW_REQUESTS * 4;
        for (u32 i = 0; i < 4 && reader < WORDS; i++)
            room.inputs[tile.number + 1][WORDS - 1 - first - i] = swap_bytes(words.word[i]);
    }

    // The same for its random words, as its first number.
    DEVICE void store_blinds(gpu_fragment words) const
    {
        const u32 reader = threadIdx.x - FIRST_READER - WORDS, first = reader / NARROW_REQUESTS * 4;
        for (u32 i = GPU_BLIND_WORDS + tile.channel; i < WORDS; i += K)
            room.inputs[tile.number][i] = 0;
        for (u32 i = 0; i < 4 && reader < GPU_BLIND_WORDS; i++)
            room.inputs[tile.number][first + i] = words.word[i];
    }

    // The residues of this thread's request's two numbers, which are given as little-endian words.
    DEVICE Halves from_words() const
    {
        map<WORDS, 2 * K>(tile.launch.tables->from_words);
        Halves numbers;
        for (u32 h = 0; h < 2; h++) {
            const u64 *outputs = room.outputs[tile.number + h];
            numbers.of[h] = { residue_reduce(outputs[tile.channel], tile.c.m),
                              residue_reduce(outputs[K + tile.channel], tile.c.n) };
        }
        return numbers;
    }
};

#endif
