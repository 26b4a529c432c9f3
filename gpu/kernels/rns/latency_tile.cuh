// The latency tile: Montgomery multiplication for one request, in the narrow tile's residues and constants.
//
// A thread block holds four numbers: for each prime, the running square and the running product of an
// exponentiation from right to left. A number fills two columns of mma's right operand, with the low and the
// high 16 bits of its residues, so a matrix product takes half the narrow tile's instructions.
//
// Half of the warps own base M and half base N, each warp eight channels. The two teams take turns, and each
// does whatever is off the critical path while it waits for the other.
//
// Bounds, for k channels and moduli below 2^w. tests/gpu/bounds.c evaluates each one at its worst case.
// - Numbers. The quotient has digits below 2.07 m, so a product is below x y / M + 2.07 k p < 2^8 p.
// - Residues. In base M they are below 1.4 m, and in base N below 2 n, or 2.3 n when w is 29.
// - Byte sums. Two of them joined are at most 2 k 255 65535, which fits a word.
#ifndef GPU_KERNELS_RNS_LATENCY_TILE_CUH
#define GPU_KERNELS_RNS_LATENCY_TILE_CUH

#include "gpu/kernels/rns/narrow_tile.cuh"

// Thread 4 j + i of a team holds channel j of number i: the square and the product for p, then for q.
// Every thread of the block must call multiply and raise. Secret: all numbers, and the exponent's words.
template <u32 SIZE>
struct LatencyTile {
    static constexpr u32 K = narrow_channels(SIZE), WARPS = K / 8, TEAM = latency_threads(SIZE) / 2;
    static constexpr u32 WORDS = gpu_block_words(SIZE), WIDTH = narrow_modulus_bits(SIZE);
    enum Base { BASE_M, BASE_N };

    struct Shared {
        u32 digits[2 * TEAM]; // of base M, then of base N
        // A store here keeps the assembler from putting work off until after a wait.
        u32 factors[2 * TEAM];
        // The rest is for the stages around the exponentiation.
        u64 columns[WORDS + 8];
        u32 words[2][2 * K + 4], modulus[WORDS + 1], verdicts[2 * WARPS];
    };
    static_assert(sizeof(Shared) <= latency_shared_bytes(SIZE));

    const gpu_launch &launch;
    const u32 slot = slot_number(launch, blockIdx.x);
    const u32 is_square = opaque(threadIdx.x % 2 - 1); // a mask
    gpu_modulus modulus;

    DEVICE explicit LatencyTile(const gpu_launch &launch_) : launch(launch_)
    {
        const u32 base = own_base(), place = team_place();
        // Of the narrow tile's four multiples of each entry, the first two.
        UNROLLED
        for (u32 i = 0; i < 2 * WARPS; i++) {
            const u32 index = gpu_fragment_index(WARPS, place / 32, i / 2, i % 2, place % 32);
            const gpu_fragment whole = launch.tables->extensions[1 - base][index];
            for (u32 byte = 0; byte < 2; byte++)
                matrix[i % 2][i / 2][byte] = __byte_perm(whole.word[byte], whole.word[2 + byte], 0x5410);
        }
        const narrow_channel &channel = launch.tables->narrow[place / 4];
        const narrow_lane &lane = key_lane();
        if (base == BASE_M) {
            modulus = channel.m;
            public_scale = channel.minus_n;
            scales[0] = residue_multiply_fully(1, lane.to_digit, modulus);
            scales[1] = scales[2] = lane.to_digit;
        } else {
            modulus = channel.n;
            public_scale = channel.product_scale;
            const u32 radix = 0U - (modulus.value << (32 - WIDTH)); // B mod n, which is below 2^16
            scales[0] = lane.quotient_scale;
            scales[1] = lane.quotient_scale_high;
            scales[2] = residue_multiply_fully(radix * radix, lane.quotient_scale, modulus);
        }
    }

    DEVICE static Shared &shared()
    {
        return *static_cast<Shared *>(shared_memory());
    }

    // These are found afresh each time, so that no register has to keep them across an exponentiation.
    DEVICE static u32 thread()
    {
        return opaque(threadIdx.x);
    }
    DEVICE static u32 own_base()
    {
        return thread() >= TEAM;
    }
    DEVICE static u32 team_place()
    {
        return thread() - own_base() * TEAM;
    }
    DEVICE const gpu_slot &key() const
    {
        return launch.slots[opaque(slot)];
    }
    DEVICE static u32 half()
    {
        return thread() / 2 % 2;
    }
    DEVICE const narrow_lane &key_lane() const
    {
        return key().narrow[half()][team_place() / 4];
    }
    DEVICE u32 constant(gpu_pair narrow_lane::*which) const
    {
        const gpu_pair pair = key_lane().*which;
        return own_base() == BASE_M ? pair.m : pair.n;
    }
    // The integer 1. Multiplying by it divides by M.
    DEVICE u32 unit() const
    {
        // With a conditional load, the check of the machine code would lose track of the address.
        return bigint::choose(bigint::mask_of_bit(own_base()), launch.tables->narrow[team_place() / 4].unit,
                              1);
    }

    // x y / M modulo the prime.
    DEVICE u32 multiply(u32 x, u32 y) const
    {
        return warp_owns_m() ? end<BASE_M>(begin<BASE_M>(x, y)) : end<BASE_N>(begin<BASE_N>(x, y));
    }

    struct Powers {
        u32 wanted;  // (a b / M) x^exponent
        u32 skipped; // x times the squares of the zero bits
        u32 square;  // x^(2^bits)
    };

    // For an x in Montgomery form, and an exponent below 2^bits. Public: bits.
    // word(i) gives the exponent's words, and one more. Both numbers of a prime give and get the same.
    template <class Word>
    DEVICE Powers raise(u32 a, u32 b, u32 x, Word word, u32 bits) const
    {
        const Powers own =
            warp_owns_m() ? raise_in<BASE_M>(a, b, x, word, bits) : raise_in<BASE_N>(a, b, x, word, bits);
        return { __shfl_sync(WHOLE_WARP, own.wanted, 1, 2), __shfl_sync(WHOLE_WARP, own.skipped, 1, 2),
                 __shfl_sync(WHOLE_WARP, own.square, 0, 2) };
    }

  private:
    // A team's barrier tells the other that its digits are there. Barrier 0 is the whole block's.
    static constexpr u32 FIRST_BARRIER = 1;

    u32 matrix[2][WARPS][2]; // [output bytes 0 and 1, or 2 and 3][eight inputs][output byte]
    u32 public_scale;
    // In base M, what turns the two words of a product into a digit. In base N, p / M for each of the Sums.
    u32 scales[3];

    // An output of a matrix product is low + middle 2^16 + high 2^32.
    struct Sums {
        u32 low, middle, high;
    };

    // The vote tells the compiler that no warp will diverge.
    DEVICE static bool warp_owns_m()
    {
        return __ballot_sync(WHOLE_WARP, own_base() == BASE_M);
    }

    // Each square goes into one of two products, by its bit, so both factors are blinded whatever the bit is.
    // A product takes each square one step late, which keeps the shuffle off the critical path, and leaves
    // the first step free for a b.
    template <Base BASE, class Word>
    DEVICE Powers raise_in(u32 a, u32 b, u32 x, Word word, u32 bits) const
    {
        u32 value = bigint::choose(is_square, x, a), resting = x, factor = b;
        u32 last_bit = ~0U, swap = 0; // masks
        u64 begun = 0;
        auto begin_step = [&] {
            const u32 active = bigint::choose(swap, resting, value);
            resting = bigint::choose(swap, value, resting);
            begun = begin<BASE>(active, bigint::choose(is_square, value, factor));
        };

        // The inner loop turns just after the team's signal, so that nothing can be moved ahead of that.
        u32 coming = word(0);
        if (BASE == BASE_M)
            begin_step();
        ROLLED
        for (u32 done = 0; done < bits; done += 32) {
            u32 rest = coming | is_square;
            coming = word(done / 32 + 1);
            ROLLED
            for (u32 left = min(bits - done, 32U); left; left--, rest >>= 1) {
                if (BASE == BASE_N)
                    begin_step();
                const u32 bit = bigint::mask_of_bit(rest & 1);
                swap = bit ^ last_bit;
                last_bit = bit;
                pin(factor = __shfl_xor_sync(WHOLE_WARP, value, 1));
                value = end<BASE>(begun);
                if (BASE == BASE_M)
                    begin_step();
            }
        }
        if (BASE == BASE_N)
            begin_step();
        const u32 last = end<BASE>(begun);
        return { bigint::choose(last_bit, last, resting), bigint::choose(last_bit, resting, last), value };
    }

    DEVICE static void pin(u32 value)
    {
        static_cast<volatile u32 *>(shared().factors)[threadIdx.x] = value;
    }

    template <Base BASE>
    DEVICE void hand_over(u32 digit) const
    {
        shared().digits[threadIdx.x] = digit;
        barrier_arrive<FIRST_BARRIER + BASE, 2 * TEAM>();
    }

    // The part of a multiplication that needs nothing from the other team. In base M that is the digit of
    // the quotient, and in base N the scaled product, which is returned.
    template <Base BASE>
    DEVICE u64 begin(u32 x, u32 y) const
    {
        const u64 product = multiply_add(x, y, 0);
        if (BASE == BASE_M) {
            const u64 low = multiply_add(u32(product), scales[0], 0);
            hand_over<BASE>(residue_reduce(multiply_add(u32(product >> 32), scales[1], low), modulus));
            return 0;
        }
        const u64 scaled = multiply_add(residue_reduce(product, modulus), public_scale, 0);
        pin(u32(scaled >> 32));
        return scaled;
    }

    // Waits for the other team's digits, and extends them to this base.
    template <Base BASE>
    DEVICE u32 end(u64 begun) const
    {
        u32 digits[WARPS];
        receive<BASE>(digits);
        if (BASE == BASE_M) {
            const u32 alpha = alpha_of(digits);
            const Sums sums = extend(digits);
            const u64 ends = multiply_add(alpha, public_scale, join_words(sums.low, sums.high));
            return residue_reduce(multiply_add(sums.middle, 1 << 16, ends), modulus);
        }
        const Sums sums = extend(digits);
        const u64 ends = multiply_add(sums.high, scales[2], multiply_add(sums.low, scales[0], begun));
        const u32 residue = residue_reduce(multiply_add(sums.middle, scales[1], ends), modulus);
        hand_over<BASE>(residue);
        return residue;
    }

    // Lane 4 c + i gets one column: half c % 2 of number c / 2, in channels i and i + 4 of each eight.
    template <Base BASE>
    DEVICE void receive(u32 (&digits)[WARPS]) const
    {
        constexpr u32 FOURS = WARPS / 4 * 4;
        const u32 lane = threadIdx.x % 32, channel = lane / 8 * 8 + lane % 8 / 2 + lane % 2 * 4;
        const u32 *row = shared().digits + (1 - BASE) * TEAM + 4 * channel;
        barrier_wait<FIRST_BARRIER + 1 - BASE, 2 * TEAM>();
        UNROLLED
        for (u32 i = 0; i < FOURS; i += 4)
            load_transposed<4>(digits + i, row + 32 * i);
        if constexpr (WARPS & 2)
            load_transposed<2>(digits + FOURS, row + 32 * FOURS);
        load_transposed<1>(digits + WARPS - 1, row + 32 * (WARPS - 1));
    }

    DEVICE Sums extend(const u32 (&digits)[WARPS]) const
    {
        static_assert(WARPS % 2 == 1);
        u32 d[2][4] = {};
        UNROLLED
        for (u32 i = 0; i + 1 < WARPS; i += 2)
            for (u32 part = 0; part < 2; part++) {
                const u32 *first = matrix[part][i], *second = matrix[part][i + 1];
                mma(d[part], { { first[0], first[1], second[0], second[1] } }, digits[i], digits[i + 1]);
            }
        for (u32 part = 0; part < 2; part++)
            mma_16(d[part], matrix[part][WARPS - 1][0], matrix[part][WARPS - 1][1], digits[WARPS - 1]);
        auto joined = [&](u32 part, u32 column) { return d[part][column] + (d[part][2 + column] << 8); };
        return { joined(0, 0), joined(0, 1) + joined(1, 0), joined(1, 1) };
    }

    // The sum of digit / n is alpha plus value / N, which is tiny. We add the digits' high halves in as few
    // groups as fit 16 bits, add up the top bytes of those, and divide by 2^w instead of by each n. That
    // falls short by less than 0.8 and never exceeds, so rounding up gives alpha.
    DEVICE static u32 alpha_of(const u32 (&digits)[WARPS])
    {
        constexpr u32 GROUPS = latency_alpha_groups(SIZE), FRACTION = WIDTH - 24, TOP_BYTES = 0x01000100;
        u32 top[4] = {}, partial[3] = {};
        UNROLLED
        for (u32 i = 0; i < WARPS; i++)
            partial[i % GROUPS] += digits[i];
        mma_16(top, TOP_BYTES, 0, partial[0]);
        if (GROUPS > 1)
            mma(top, { { TOP_BYTES, 0, TOP_BYTES, 0 } }, partial[1], partial[2]);
        return (top[1] + (1 << FRACTION) - 1) >> FRACTION;
    }
};

// (a b / M) x^(dp - 1), or the same for q. Public: the length of the longer prime.
//
// If a fault in the skipped product went unnoticed, that would show which bits are zero. The two products
// multiply to (a b / M) x^(2^bits), so we add the difference, and such a fault spoils the result too.
template <u32 SIZE>
DEVICE u32 raise_to_private(const LatencyTile<SIZE> &tile, u32 a, u32 b, u32 x)
{
    const u32 *exponent = tile.key().exponents[tile.half()];
    const u32 bits = min(tile.key().prime_bits, gpu_prime_bits(SIZE));
    const auto powers = tile.raise(
        a, b, x, [=](u32 i) { return exponent[i]; }, bits);

    const u32 found = tile.multiply(powers.wanted, powers.skipped);
    const u32 expected = tile.multiply(tile.multiply(a, powers.square), b);
    const u32 zero =
        tile.multiply(found, tile.unit()) + tile.multiply(expected, tile.constant(&narrow_lane::minus_one));
    return tile.multiply(powers.wanted + zero, tile.constant(&narrow_lane::one));
}

#endif
