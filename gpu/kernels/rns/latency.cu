// The whole private operation in one kernel, with a thread block to each request: the lowest latency, for any
// mix of keys. The steps are those of blind.cuh and finish.cuh, which give the reasons for them.
#include "gpu/kernels/rns/answer.cuh"
#include "gpu/kernels/rns/convert.cuh"
#include "gpu/kernels/rns/latency_tile.cuh"

// Secret: every number and word. Public: the modulus, the public exponent, and every address.
template <u32 SIZE>
struct LatencyOperation {
    using Tile = LatencyTile<SIZE>;
    static constexpr u32 K = Tile::K, WORDS = Tile::WORDS;
    // The rows of Shared::words.
    enum Row { OURS, BLOCK };

    const gpu_launch &launch;
    // Read first, since a trip over the bus is long.
    const u32 block_word = read_host_word(launch.blocks, WORDS);
    const u32 random_word = read_host_word(launch.blinds, GPU_BLIND_WORDS);
    const Tile tile{ launch };
    typename Tile::Shared &shared = Tile::shared();

    // This thread's word of the request's share of an array in host memory, or zero.
    DEVICE static u32 read_host_word(const u32 *array, u32 words)
    {
        const u32 i = Tile::thread();
        return i < words ? array[blockIdx.x * words + i] : 0;
    }

    DEVICE void store_block(u32 host_word) const
    {
        if (Tile::thread() < WORDS)
            shared.words[BLOCK][WORDS - 1 - Tile::thread()] = swap_bytes(host_word);
    }

    // The warp's eight outputs of a linear map, for each row of words.
    template <u32 INPUTS>
    DEVICE ByteSums map(const gpu_conversion &conversion) const
    {
        constexpr u32 STEPS = INPUTS / 8;
        const u32 lane = Tile::thread() % 32, *row = &shared.words[lane / 4 % 2][lane % 4];
        const gpu_fragment *pair =
            &conversion.fragments[gpu_fragment_index(STEPS, Tile::thread() / 32, 0, 0, lane)];
        ByteSums sums;
        _Pragma("unroll 4") for (u32 step = 0; step < STEPS; step++, pair += 64, row += 8)
        {
            mma(sums.lower, pair[0], row[0], row[4]);
            mma(sums.upper, pair[32], row[0], row[4]);
        }
        return sums;
    }

    struct Residues {
        u32 ours, block;
    };

    DEVICE Residues from_words() const
    {
        __syncthreads();
        const ByteSums sums = map<WORDS>(launch.tables->from_words);
        return { residue_reduce(sums.whole(OURS), tile.modulus),
                 residue_reduce(sums.whole(BLOCK), tile.modulus) };
    }

    // (a b / M) x^(e - deficit), where the deficit is 0 or 1.
    DEVICE u32 raise_to_public(u32 a, u32 b, u32 x, u32 deficit) const
    {
        const u32 bits = u32(64 - __clzll(static_cast<long long>(tile.key().public_exponent | 1)));
        auto word = [&](u32 i) { return u32((tile.key().public_exponent - deficit) >> i % 2 * 32); };
        return tile.raise(a, b, x, word, bits).wanted;
    }

    // With y = c r^(e-1) and x = y r, returns x^(d-1) y / q mod p, and the same for q.
    DEVICE u32 blind_and_raise() const
    {
        store_block(block_word);
        if (Tile::thread() < WORDS)
            shared.words[OURS][Tile::thread()] = random_word;
        const auto [r, c] = from_words();
        const u32 small_c = tile.multiply(c, tile.unit()), one = tile.constant(&narrow_lane::one);
        const u32 y = tile.multiply(small_c, raise_to_public(tile.constant(&narrow_lane::cube), one, r, 1));
        return raise_to_private(tile, y, tile.constant(&narrow_lane::coefficient), tile.multiply(y, r));
    }

    // Leaves the words of s = q a + p b mod n in one row and the block, read afresh, in the other. Returns
    // false in some thread if s is out of range.
    DEVICE bool recombine(u32 a_or_b) const
    {
        const gpu_conversion &to_words = launch.tables->to_words;
        const u32 i = Tile::thread(), column = min(i, WORDS),
                  host_word = read_host_word(launch.blocks, WORDS);
        const u32 correction = to_words.corrections[column], modulus = tile.key().modulus[column];

        const u64 term = multiply_add(a_or_b, tile.constant(&narrow_lane::lift), 0);
        const u32 digit = residue_reduce(term + __shfl_xor_sync(WHOLE_WARP, term, 2), tile.modulus);
        if (i % 4 == 0)
            shared.words[OURS][i / 4] = digit;
        __syncthreads();
        if (i / 32 < (WORDS + 2 + 7) / 8) {
            const u64 output = map<2 * K>(to_words).whole(OURS);
            if (i % 4 == 0)
                shared.columns[i / 4] = output;
        }
        __syncthreads();
        if (i <= WORDS) {
            shared.columns[i] += u64(rounded_alpha(shared.columns[WORDS + 1])) * correction;
            shared.modulus[i] = modulus;
        }
        store_block(host_word);
        __syncthreads();
        return i != 0 || bigint::reduce_columns<WORDS>(shared.words[OURS], shared.columns, shared.modulus,
                                                       tile.key().modulus_bits, tile.key().reciprocal);
    }

    // Whether, as far as this channel can tell, (c + (p - 1) s^e + p) / M is t p with 0 < t <= 2^8.
    DEVICE bool check() const
    {
        const auto [s, c] = from_words();
        const u32 minus_one = tile.constant(&narrow_lane::minus_one), c_plus_p = c + minus_one + tile.unit();
        const u32 x = tile.multiply(tile.multiply(s, tile.unit()), tile.constant(&narrow_lane::cube));
        const u32 minus_power = raise_to_public(minus_one, tile.constant(&narrow_lane::one), x, 0);
        const u32 z = tile.multiply(c_plus_p + minus_power, tile.unit());

        const u32 t = residue_multiply_fully(z, tile.key_lane().inverse, tile.modulus);
        shared.factors[Tile::thread()] = t;
        __syncthreads();
        const u32 wrong = (t ^ shared.factors[Tile::thread() % 4]) | (t - 1) >> 8;
        return (wrong & bigint::mask_of_zero(Tile::own_base())) == 0;
    }

    DEVICE void run() const
    {
        const bool in_range = recombine(blind_and_raise());
        const bool congruent = check();
        const u32 verdict = __ballot_sync(WHOLE_WARP, !(in_range && congruent));
        if (Tile::thread() % 32 == 0)
            shared.verdicts[Tile::thread() / 32] = verdict;
        __syncthreads();
        if (Tile::thread() < 32) {
            u32 objections = 0;
            for (const u32 other : shared.verdicts)
                objections |= other;
            write_answer<WORDS>(launch, blockIdx.x, shared.words[OURS], shared.words[BLOCK],
                                bigint::mask_of_zero(objections), tile.key().serial);
        }
        wipe_shared_memory(latency_shared_bytes(SIZE), latency_threads(SIZE));
    }
};

#define LATENCY_KERNEL(size)                                                                                 \
    KERNEL(latency_threads(size), latency_blocks_per_processor(size))                                        \
    gpuhsm_latency_##size(const __grid_constant__ gpu_launch launch)                                         \
    {                                                                                                        \
        LatencyOperation<size>{ launch }.run();                                                              \
    }

LATENCY_KERNEL(0)
LATENCY_KERNEL(1)
LATENCY_KERNEL(2)
