// Conversions between words and the wide tile's residues. They are matrix products too, but each matrix is
// used once, so a warp reads it straight from the tables. Secret: the numbers. Public: every address.
#ifndef GPU_KERNELS_RNS_WIDE_CONVERT_CUH
#define GPU_KERNELS_RNS_WIDE_CONVERT_CUH

#include "gpu/kernels/rns/wide_tile.cuh"

// A warp's 16 big-endian blocks.
template <u32 SIZE>
struct WideBlocks {
    static constexpr u32 WORDS = gpu_block_words(SIZE), FRAGMENTS = WIDE_WARP_REQUESTS * WORDS / 4;
    gpu_fragment fragments[FRAGMENTS];

    DEVICE u32 &word(u32 request, u32 i)
    {
        return fragments[(request * WORDS + i) / 4].word[i % 4];
    }
};

// Which of a warp's requests this thread's number h belongs to.
DEVICE u32 wide_row(u32 h)
{
    return threadIdx.x % 32 / 4 + 8 * h;
}

// This thread's share of a group of eight outputs: [number][i] is output 2 (lane % 4) + i.
struct WideOutputs {
    u64 of[2][2] = {};

    // The conversion takes `steps` times eight inputs. Those past the given ones count as zeros.
    template <u32 GIVEN>
    DEVICE WideOutputs(const gpu_conversion &conversion, u32 steps, u32 group,
                       const gpu_fragment (&inputs)[GIVEN])
    {
        const gpu_fragment *matrix =
            &conversion.fragments[gpu_fragment_index(steps, group, 0, 0, threadIdx.x % 32)];
        u32 sums[4][4] = {};
        UNROLLED
        for (u32 i = 0; i < 2 * GIVEN; i++) {
            const gpu_fragment entries = matrix[32 * i];
            mma(sums[i % 2 * 2], inputs[i / 2], entries.word[0], entries.word[2]);
            mma(sums[i % 2 * 2 + 1], inputs[i / 2], entries.word[1], entries.word[3]);
        }
        UNROLLED
        for (u32 i = 0; i < 16; i++)
            of[i / 2 % 2][i % 2] += u64(sums[i / 4][i % 4]) << i / 4 * 8;
    }
};

// Each fragment has eight words of the warp's numbers, the lowest first, in mma's order.
template <u32 SIZE, u32 GIVEN>
DEVICE void words_to_residues(const gpu_tables &tables, const gpu_fragment (&words)[GIVEN],
                              WideNumbers<SIZE> &out)
{
    ROLLED
    for (u32 q = 0; q < wide_channels(SIZE) / 4; q++) {
        const wide_channel &c = tables.wide[4 * q + threadIdx.x % 4];
        const WideOutputs sums(tables.wide_from_words, gpu_block_words(SIZE) / 8, q, words);
        out[q][threadIdx.x % 32] = { { residue_reduce(sums.of[0][0], c.m), residue_reduce(sums.of[1][0], c.m),
                                       residue_reduce(sums.of[0][1], c.n),
                                       residue_reduce(sums.of[1][1], c.n) } };
    }
}

// Shows each(h, position, word) every word that this thread takes from the blocks.
template <u32 SIZE, class Each>
DEVICE void blocks_to_residues(const gpu_tables &tables, WideBlocks<SIZE> &blocks, WideNumbers<SIZE> &out,
                               Each each)
{
    constexpr u32 WORDS = gpu_block_words(SIZE);
    gpu_fragment words[WORDS / 8];
    UNROLLED
    for (u32 i = 0; i < WORDS / 2; i++) {
        const u32 position = WORDS - 4 - i / 2 * 4 + (3 - threadIdx.x % 4);
        const u32 word = blocks.word(wide_row(i % 2), position);
        each(i % 2, position, word);
        words[i / 4].word[i % 4] = swap_bytes(word);
    }
    words_to_residues<SIZE>(tables, words, out);
}

// With a = s / q mod p and b = s / p mod q in `halves`, q a + p b is s plus under 2^17 times n, and is exact
// in the joint base MN. Writes the blocks of s. Returns a bit for each request that this thread finds to be
// out of range. Uses shared memory.
template <u32 SIZE>
DEVICE u32 recombine_halves(const gpu_tables &tables, const gpu_slot &key,
                            const WideNumbers<SIZE> (&halves)[2], WideBlocks<SIZE> &out)
{
    constexpr u32 Q = wide_channels(SIZE) / 4, WORDS = gpu_block_words(SIZE), BITS = GPU_ALPHA_FRACTION_BITS;
    struct Room {
        u64 columns[WIDE_WARP_REQUESTS][WORDS + 1];
        u32 words[WIDE_WARP_REQUESTS][WORDS + 1];
    };
    static_assert(sizeof(Room) <= wide_shared_bytes(SIZE, 32) &&
                  wide_most_threads(SIZE) / 32 * sizeof(Room) <= sizeof(typename WideTile<SIZE>::Shared));
    Room &room = static_cast<Room *>(shared_memory())[threadIdx.x / 32];
    const u32 lane = threadIdx.x % 32;

    gpu_fragment digits[Q];
    UNROLLED
    for (u32 i = 0; i < Q; i++) {
        const u32 channel = 4 * i + lane % 4;
        const gpu_pair p = key.wide[0][channel].prime, q = key.wide[1][channel].prime;
        const gpu_fragment a = halves[0][i][lane], b = halves[1][i][lane];
        const wide_channel &c = tables.wide[channel];
        for (u32 h = 0; h < 2; h++) {
            digits[i].word[h] = residue_reduce(u64(a.word[h]) * q.m + u64(b.word[h]) * p.m, c.m);
            digits[i].word[2 + h] = residue_reduce(u64(a.word[2 + h]) * q.n + u64(b.word[2 + h]) * p.n, c.n);
        }
    }

    // The output after the last word is alpha plus under 1/8, and is off by under 2^-7.
    u32 alpha[2] = {};
    ROLLED
    for (u32 group = WORDS / 8 + 1; group--;) {
        const WideOutputs sums(tables.wide_to_words, Q, group, digits);
        UNROLLED
        for (u32 h = 0; h < 2; h++) {
            if (group == WORDS / 8)
                alpha[h] = __shfl_sync(WHOLE_WARP, u32((sums.of[h][1] + (1U << (BITS - 1))) >> BITS), 0, 4);
            UNROLLED
            for (u32 i = 0; i < 2; i++)
                if (const u32 word = 8 * group + lane % 4 * 2 + i; word <= WORDS)
                    room.columns[wide_row(h)][word] =
                        sums.of[h][i] + u64(alpha[h]) * tables.wide_to_words.corrections[word];
        }
    }
    __syncwarp();
    u32 objection = 0;
    if (lane < WIDE_WARP_REQUESTS)
        objection = u32(!bigint::reduce_columns<WORDS>(room.words[lane], room.columns[lane], key.modulus,
                                                       key.modulus_bits, key.reciprocal));
    __syncwarp();
    _Pragma("unroll 4") for (u32 i = lane; i < WIDE_WARP_REQUESTS * WORDS; i += 32)
        out.word(i / WORDS, i % WORDS) = swap_bytes(room.words[i / WORDS][WORDS - 1 - i % WORDS]);
    __syncwarp();
    return objection << lane;
}

#endif
