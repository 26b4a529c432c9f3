// The wide tile: Montgomery multiplication in residues for 64 numbers a warpgroup, all with one prime.
//
// The numbers are the rows of wgmma's left operand, so a result leaves one product in the registers that feed
// the next, with no shuffle and no barrier. A thread holds every fourth channel of two numbers. The prime is
// folded into the first matrix, which is therefore secret: it is built here and never leaves shared memory.
//
// A number r is held as r / N in base M, and as r B / M in base N. The first makes the correction alpha N
// just alpha, which is added last, so nothing waits for it. The second makes the division by M free.
//
// Bounds, where S is the sum of a number's bytes in one base. tests/gpu/bounds.c evaluates each one at its
// worst case.
// - Numbers. Each byte of a digit stands for a multiple of M/m below M, so a product is below x y / M + S p.
//   That stays below 2^16 p.
// - Alpha. Weights have 16 bits and are rounded up, and S / 2^16 + r / N < 1, so the floor of their sum is
//   alpha.
// - Base N. An entry of the first matrix is kept as low + high B, with high below 2^14, so the two sums are
//   the halves of a 64-bit number. A residue z becomes at most z^2 / B + (sum over highs) + n + 1. That has a
//   fixed point for up to 56 channels, and for 72 if n is then subtracted where possible.
// - Base M. The sum over lows is below 65535 S, which fits a word. See fold.
#ifndef GPU_KERNELS_RNS_WIDE_TILE_CUH
#define GPU_KERNELS_RNS_WIDE_TILE_CUH

#include "gpu/kernels/types.cuh"
#include "gpu/rsa/wide_layout.h"

#include <stddef.h>

#define EACH_RESIDUE(q, h)                                                                                   \
    UNROLLED for (u32 q = 0; q < Q; q++) UNROLLED for (u32 h = 0; h < 2; h++) /* NOLINT: names */

// A warp's 16 numbers in memory. A fragment has one channel of a thread's two numbers, at [2 base + number].
template <u32 SIZE>
using WideNumbers = gpu_fragment[wide_channels(SIZE) / 4][32];

// Secret: a step of a schedule, as two masks and an offset into the table.
struct WideStep {
    u32 squares, second, offset;

    DEVICE explicit WideStep(u32 step)
        : squares(0U - ((step - 1) >> 31)), second(0U - (step >> 1)), offset(32 * (step - 1 - squares))
    {
    }
};

template <u32 SIZE>
struct WideTile {
    static constexpr u32 K = wide_channels(SIZE), Q = K / 4, DEPTH = (K + 7) / 8;
    static constexpr u32 ENTRIES = wide_entries(SIZE), OUTSIDE = wide_outside_fragments(SIZE);
    // With few warpgroups, a product goes in chunks, so that the tensor cores can do one while the last is
    // reduced.
    static constexpr u32 CHUNKS = SIZE + 1, CHUNK = Q / CHUNKS;
    static_assert(OUTSIDE == 0 || ENTRIES == 2);

    struct Shared {
        gpu_fragment first[wide_matrix_words(SIZE, 0) / 4], second[wide_matrix_words(SIZE, 1) / 4];
        gpu_fragment moduli[2][DEPTH][4]; // [base][channel / 8][channel % 4]: two moduli
        gpu_fragment tables[wide_most_threads(SIZE) / 32][wide_table_fragments(SIZE)][32]; // [warp]
    };
    static_assert(sizeof(Shared) == wide_shared_bytes(SIZE, wide_most_threads(SIZE)));

    gpu_fragment *const table = &shared().tables[threadIdx.x / 32][0][threadIdx.x % 32];
    gpu_modulus moduli[2][2 * DEPTH];
    const gpu_fragment *outside = nullptr; // the start of entry 1, for which shared memory has no room
    u32 value[2][Q][2];                    // [base][channel / 4][number]

    // Nothing else in the block may still be using shared memory. set_prime() must follow.
    DEVICE explicit WideTile(const gpu_tables &tables)
    {
        constexpr u32 COUNT = wide_matrix_words(SIZE, 1) / 4, AT_ONCE = 14;
        ROLLED
        for (u32 first = threadIdx.x; first < COUNT; first += AT_ONCE * blockDim.x) {
            gpu_fragment fragments[AT_ONCE];
            UNROLLED
            for (u32 i = 0; i < AT_ONCE; i++)
                fragments[i] = tables.wide_second[min(first + i * blockDim.x, COUNT - 1)];
            UNROLLED
            for (u32 i = 0; i < AT_ONCE; i++)
                if (first + i * blockDim.x < COUNT)
                    shared().second[first + i * blockDim.x] = fragments[i];
        }
        ROLLED
        for (u32 i = threadIdx.x; i < K; i += blockDim.x)
            for (u32 base = 0; base < 2; base++) {
                const gpu_modulus modulus = base ? tables.wide[i].n : tables.wide[i].m;
                u32 *words = &shared().moduli[base][i / 8][i % 4].word[i / 4 % 2 * 2];
                words[0] = modulus.value, words[1] = modulus.negated_inverse;
            }
    }

    DEVICE static Shared &shared()
    {
        return *static_cast<Shared *>(shared_memory());
    }
    DEVICE static void wipe()
    {
        wipe_shared_memory(wide_shared_bytes(SIZE, blockDim.x), blockDim.x);
    }

    // Every thread of the block must call it, once the block is done with the prime before.
    DEVICE void set_prime(const gpu_tables &tables, const wide_lane *prime)
    {
        build_first_matrix(tables, prime);
        wgmma_publish();
        __syncthreads();
    }

    // ---- Numbers come from a source, where source(q) gives this thread's fragment.

    DEVICE static auto stored(const WideNumbers<SIZE> &numbers)
    {
        return [&numbers, lane = opaque(threadIdx.x) % 32](u32 q) { return numbers[q][lane]; };
    }
    // One member of an array that has an element for each channel.
    template <class Channel>
    DEVICE static auto constant(const Channel *channels, gpu_pair Channel::*which)
    {
        return [own = channels + opaque(threadIdx.x) % 4, which](u32 q) {
            const gpu_pair pair = own[4 * q].*which;
            return gpu_fragment{ { pair.m, pair.m, pair.n, pair.n } };
        };
    }
    DEVICE auto current() const
    {
        return [this](u32 q) {
            return gpu_fragment{ { value[0][q][0], value[0][q][1], value[1][q][0], value[1][q][1] } };
        };
    }

    // The barrier keeps the assembler from loading several numbers at once, and running out of registers.
    template <class Source>
    DEVICE void load(Source source)
    {
        __syncthreads();
        UNROLLED
        for (u32 q = 0; q < Q; q++) {
            const gpu_fragment words = source(q);
            UNROLLED
            for (u32 i = 0; i < 4; i++)
                value[i / 2][q][i % 2] = words.word[i];
        }
    }
    template <class Source>
    DEVICE void add(Source source)
    {
        load([&](u32 q) {
            gpu_fragment sum = source(q);
            for (u32 i = 0; i < 4; i++)
                sum.word[i] += current()(q).word[i];
            return sum;
        });
    }
    DEVICE void store(WideNumbers<SIZE> &numbers) const
    {
        const u32 lane = opaque(threadIdx.x) % 32;
        UNROLLED
        for (u32 q = 0; q < Q; q++)
            numbers[q][lane] = current()(q);
    }

    // Public: entry.
    template <class Source>
    DEVICE void set_entry(u32 entry, Source source)
    {
        arrange(source, [&](u32 i, gpu_fragment words) {
            if (!entry || !is_outside(i))
                cell(i, 32 * entry) = words;
        });
    }
    // Stores the value in the table's order, for load_entry().
    DEVICE void store_as_entry(WideNumbers<SIZE> &numbers) const
    {
        const u32 lane = opaque(threadIdx.x) % 32;
        arrange(current(), [&](u32 i, gpu_fragment words) { numbers[i][lane] = words; });
    }
    // The numbers must stay where they are while the entry is in use.
    DEVICE void load_entry(u32 entry, const WideNumbers<SIZE> &numbers)
    {
        const gpu_fragment *own = &numbers[0][threadIdx.x % 32];
        if (entry == 1)
            outside = own;
        UNROLLED
        for (u32 i = entry ? OUTSIDE : 0; i < Q; i++)
            cell(i, 32 * entry) = own[32 * i];
    }

    // ---- Multiplication: value = value y / M modulo the prime. Everything is secret.

    // This is much code, so callers loop over it. Where part of entry 1 is outside shared memory, it cannot
    // use that.
    DEVICE void multiply(WideStep step)
    {
        begin<false>(step);
        finish<false>(step, [](u32, u32) {});
    }

    // Only the loop over a schedule is GREEDY, and takes all the registers that make it faster. Elsewhere
    // some would spill.
    DEVICE static constexpr bool holds_moduli(bool greedy)
    {
        return greedy && SIZE < 2;
    }

    // The first part of a multiplication, in base M.
    template <bool GREEDY>
    DEVICE void begin(WideStep step)
    {
        load_moduli(0, 0, Q);
        EACH_RESIDUE(q, h)
        begin<GREEDY>(step, q, h);
    }
    template <bool GREEDY>
    DEVICE void begin(WideStep step, u32 q, u32 h)
    {
        value[0][q][h] =
            residue_reduce(multiply_words(value[0][q][h], factor<GREEDY>(step, 0, q, h)), moduli[0][q]);
    }

    // The rest. then(q, h) follows each residue of the result, so that the next one can begin there.
    template <bool GREEDY, class Then>
    DEVICE void finish(WideStep step, Then then)
    {
        extend<0, GREEDY>([&](u32 q, u32 h, u32 low, u32 high, u32) {
            const gpu_modulus n = moduli[1][q];
            const u32 residue = residue_reduce(
                multiply_add(value[1][q][h], factor<GREEDY>(step, 1, q, h), join_words(low, high)), n);
            value[1][q][h] = wide_trims_residues(SIZE) ? min(residue, residue - n.value) : residue;
        });
        extend<1, GREEDY>([&](u32 q, u32 h, u32 low, u32 high, u32 alpha) {
            value[0][q][h] = fold(low, high, alpha, moduli[0][q].value);
            then(q, h);
        });
    }

    DEVICE void load_moduli(u32 base, u32 from, u32 to)
    {
        UNROLLED
        for (u32 q = from / 2 * 2; q < to; q += 2) {
            const gpu_fragment two = load_afresh(shared().moduli[base][q / 2][threadIdx.x % 4]);
            moduli[base][q] = { two.word[0], two.word[1] };
            moduli[base][q + 1] = { two.word[2], two.word[3] };
        }
    }

  private:
    // -(low + high 2^16 + alpha) modulo m. As m is just over 2^29, a shift gives the quotient, and the
    // product needs no high half. What is left is the margin times m, less the bits that the quotient
    // ignores, plus quotient (m - 2^29). The smallest size has room to leave low out of the quotient.
    DEVICE static u32 fold(u32 low, u32 high, u32 alpha, u32 m)
    {
        const u32 quotient = ((SIZE ? high + (low >> 16) : high) >> 13) + wide_fold_margin(SIZE);
        return quotient * m - (low + alpha + (high << 16));
    }

    DEVICE static constexpr bool is_outside(u32 fragment)
    {
        return int(fragment) < int(OUTSIDE);
    }
    DEVICE static constexpr u32 word_index(u32 base, u32 q, u32 h)
    {
        return 2 * (base * Q + q) + h;
    }

    // Hands put(i, fragment) a number in the table's order: all of base M first, as a multiplication needs
    // it.
    template <class Source, class Put>
    DEVICE static void arrange(Source source, Put put)
    {
        gpu_fragment arranged[Q];
        UNROLLED
        for (u32 q = 0; q < Q; q++) {
            const gpu_fragment words = source(q);
            UNROLLED
            for (u32 i = 0; i < 4; i++) {
                const u32 to = word_index(i / 2, q, i % 2);
                arranged[to / 4].word[to % 4] = words.word[i];
            }
        }
        UNROLLED
        for (u32 i = 0; i < Q; i++)
            put(i, arranged[i]);
    }

    // Secret: offset. It moves the address by multiples of 512 bytes, so a thread's banks stay the same.
    DEVICE gpu_fragment &cell(u32 i, u32 offset) const
    {
        return is_outside(i) ? table[32 * i] : (table + offset)[32 * (i * ENTRIES - OUTSIDE)];
    }

    // The table is read for a squaring too.
    template <bool GREEDY>
    DEVICE u32 factor(WideStep step, u32 base, u32 q, u32 h) const
    {
        const u32 i = word_index(base, q, h);
        const gpu_fragment words = cell(i / 4, step.offset);
        u32 entry = words.word[i % 4];
        if (GREEDY && is_outside(i / 4)) {
            const gpu_fragment others = outside[i / 4 * 32];
            entry = select_bits(step.second, others.word[i % 4], entry);
        }
        return select_bits(step.squares, value[base][q][h], entry);
    }

    // Multiplies the bytes of the residues in one base by its matrix, and hands use(q, h, low, high, alpha)
    // the sums over each half of the entries.
    template <u32 BASE, bool GREEDY, class Use>
    DEVICE void extend(Use use)
    {
        u32 sums[2][8 * CHUNK], weighed[4] = {};
        auto start = [&](u32 chunk) {
            wgmma_begin();
            UNROLLED
            for (u32 row = 0; row < DEPTH; row++) {
                auto word = [&](u32 q, u32 h) { return q < Q ? value[BASE][q][h] : 0; };
                auto matrix = [&](u32 output) {
                    return (SHARED_MEMORY_ADDRESS + BASE * u32(offsetof(Shared, second))) / 16 +
                           wide_matrix_index(SIZE, BASE, 8 * row, output, 0) / 4;
                };
                const gpu_fragment bytes = { { word(2 * row, 0), word(2 * row, 1), word(2 * row + 1, 0),
                                               word(2 * row + 1, 1) } };
                if (BASE && chunk == 0)
                    wgmma(weighed, bytes, matrix(K), row > 0);
                wgmma(sums[chunk % 2], bytes, matrix(4 * CHUNK * chunk), row > 0);
            }
            wgmma_commit();
        };
        constexpr u32 AHEAD = GREEDY || SIZE < 2;
        if (AHEAD)
            start(0);
        UNROLLED
        for (u32 chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk + AHEAD < CHUNKS)
                start(chunk + AHEAD);
            if constexpr (!holds_moduli(GREEDY))
                load_moduli(1 - BASE, CHUNK * chunk, CHUNK * (chunk + 1));
            if (chunk + 1 < CHUNKS)
                wgmma_wait<AHEAD>();
            else
                wgmma_wait<0>();
            wgmma_arrived(sums[chunk % 2]);
            if (BASE && chunk == 0)
                wgmma_arrived(weighed);
            UNROLLED
            for (u32 i = 0; i < 2 * CHUNK; i++) {
                const u32 *d = &sums[chunk % 2][i / 2 * 8 + i % 2 * 2], *w = &weighed[i % 2 * 2];
                const u64 halves = add_shifted_pairs(d[0], d[4], d[1], d[5]);
                use(CHUNK * chunk + i / 2, i % 2, u32(halves), u32(halves >> 32), (w[0] + (w[1] << 8)) >> 16);
            }
        }
    }

    // The entry for a byte of input i and output j is to_digit (M/m_i) p unit^2 mod n_j. The rows past the
    // last input are left as they are, since they meet zeros.
    DEVICE static void build_first_matrix(const gpu_tables &tables, const wide_lane *prime)
    {
        ROLLED
        for (u32 item = opaque(threadIdx.x); item < Q * K; item += blockDim.x) {
            const u32 first = item / K * 4, output = item % K;
            const wide_channel &c = tables.wide[output];
            gpu_fragment words[4];
            UNROLLED
            for (u32 i = 0; i < 4; i++) {
                const gpu_fragment to_digit = prime[first + i].to_digit;
                const u32 factor = residue_multiply_fully(prime[output].prime.n,
                                                          tables.wide_cofactors[first + i][output], c.n);
                u32 entries[4];
                UNROLLED
                for (u32 byte = 0; byte < 4; byte++)
                    entries[byte] = residue_split(residue_multiply_fully(to_digit.word[byte], factor, c.n),
                                                  c.radix, c.reciprocal);
                UNROLLED
                for (u32 byte = 0; byte < 4; byte++)
                    words[byte].word[i] =
                        __byte_perm(__byte_perm(entries[0], entries[1], 0x40 + 0x11 * byte),
                                    __byte_perm(entries[2], entries[3], 0x40 + 0x11 * byte), 0x5410);
            }
            UNROLLED
            for (u32 byte = 0; byte < 4; byte++)
                shared().first[wide_matrix_index(SIZE, 0, first, output, byte) / 4] = words[byte];
        }
    }
};

// Takes the steps from `from` up to `to`. Secret: the schedule. The loop is rotated, so that each step begins
// while the last one ends: step `from` has begun already, unless it is the first, and step `to` is left
// begun.
template <u32 SIZE>
DEVICE void follow_schedule(WideTile<SIZE> &tile, const wide_schedule &schedule, u32 from, u32 to)
{
    auto step_in = [](u32 word, u32 i) { return WideStep(word >> 2 * i % 32 & 3); };
    WideStep step = step_in(schedule.words[from / 16], from);
    u32 coming = schedule.words[(from + 1) / 16];
    if (from == 0)
        tile.template begin<true>(step);
    if constexpr (WideTile<SIZE>::holds_moduli(true))
        tile.load_moduli(0, 0, tile.Q), tile.load_moduli(1, 0, tile.Q);
    // Two steps at a time are 2% faster, where there are registers enough.
    _Pragma("unroll (SIZE ? 1 : 2)") for (u32 i = from + 1; i <= to; i++)
    {
        const WideStep next = step_in(coming, i);
        coming = schedule.words[(i + 1) / 16];
        tile.template finish<true>(step, [&](u32 q, u32 h) { tile.template begin<true>(next, q, h); });
        step = next;
    }
}

#endif
