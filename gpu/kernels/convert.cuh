// Conversions between words and residues, and between bases, as matrix products on the narrow tile.
#ifndef GPU_KERNELS_CONVERT_CUH
#define GPU_KERNELS_CONVERT_CUH

#include "gpu/kernels/narrow_tile.cuh"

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

    // An output of a map from CRT digits, whose output `alpha_at` is the sum of digit / modulus. That sum is
    // alpha plus under 1/8, and is off by under 2^-7, so it rounds to alpha.
    DEVICE u64 corrected(const gpu_conversion &conversion, u32 number, u32 output, u32 alpha_at) const
    {
        constexpr u32 BITS = GPU_ALPHA_FRACTION_BITS;
        u32 alpha = u32((room.outputs[number][alpha_at] + (1U << (BITS - 1))) >> BITS);
        return room.outputs[number][output] + u64(alpha) * conversion.corrections[output];
    }

    // Puts a big-endian block from each request into its second number.
    DEVICE void load_blocks() const
    {
        for (u32 i = threadIdx.x; i < NARROW_REQUESTS * WORDS; i += Tile::THREADS) {
            u32 word = tile.launch.blocks[tile.request_at(i / WORDS) * WORDS + i % WORDS];
            room.inputs[i / WORDS * 2 + 1][WORDS - 1 - i % WORDS] = swap_bytes(word);
        }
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

    DEVICE static u32 swap_bytes(u32 word)
    {
        return __byte_perm(word, 0, 0x0123);
    }
};

#endif
