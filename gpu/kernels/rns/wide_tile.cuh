// The wide tile: Montgomery multiplication in residues for 64 numbers a warpgroup, all with one prime.
//
// The numbers are the rows of wgmma's left operand, so a result leaves one product in the registers that feed
// the next, with no shuffle and no barrier. A thread holds every fourth channel of two numbers. The prime is
// folded into the first matrix, which is therefore secret: it is built here and never leaves shared memory.
//
// Bounds, for k channels and moduli below 2^29. tests/gpu/bounds.c evaluates each one at its worst case.
// - Numbers. Each byte of a digit stands for a multiple of M/m below M, so the quotient is below 1020 k M and
//   a product is below 2^17 p. Alpha is at most the sum of all bytes, which is below 2^16.
// - Byte sums. A residue that is extended has a top byte of at most 160, or 60 when k = 72, so its products
//   with the low 16 bits of all entries add up to less than 2^32.
// - Base N. An entry of the first matrix is kept as low + high B, with high below 2^14, so the two sums are
//   the halves of a 64-bit number. A residue z becomes at most z^2 / B + (sum over highs) + n. That has a
//   fixed point for k up to 56; for k = 72 it has one if n is then subtracted where possible.
// - Base M. See fold.
#ifndef GPU_KERNELS_RNS_WIDE_TILE_CUH
#define GPU_KERNELS_RNS_WIDE_TILE_CUH

#include "gpu/kernels/types.cuh"

#include <stddef.h>

#define EACH_RESIDUE(q, h)                                                                                   \
    UNROLLED for (u32 q = 0; q < Q; q++) UNROLLED for (u32 h = 0; h < 2; h++) /* NOLINT: names */

template <u32 SIZE>
struct WideTile {
    static constexpr u32 K = wide_channels(SIZE), Q = K / 4, THREADS = wide_threads(SIZE);
    // With one warpgroup, a product goes in chunks: the tensor cores do one while the last is reduced.
    static constexpr u32 CHUNKS = SIZE + 1, CHUNK = Q / CHUNKS, WEIGHT_STEPS = wide_steps(SIZE, 0);
    static constexpr bool MODULI_HELD = SIZE == 0;

    struct Shared {
        u32 first[wide_matrix_words(SIZE, 0)], second[wide_matrix_words(SIZE, 1)];
        gpu_modulus moduli[2][K];
        u32 table[K][wide_table_row(SIZE)]; // [4 q + 2 h + base]
    };
    static_assert(sizeof(Shared) == wide_shared_bytes(SIZE));

    const u32 quarter = threadIdx.x % 4;
    gpu_modulus held[2][MODULI_HELD ? Q : 1];
    u32 weights[WEIGHT_STEPS][2];
    u32 value[2][Q][2]; // [base][channel / 4][number]

    DEVICE WideTile(const gpu_tables &tables, const wide_lane *prime)
    {
        build_first_matrix(tables, prime);
        for (u32 i = threadIdx.x; i < wide_matrix_words(SIZE, 1) / 4; i += THREADS)
            reinterpret_cast<gpu_fragment *>(shared().second)[i] = tables.wide_second[i];
        for (u32 i = threadIdx.x; i < K; i += THREADS) {
            shared().moduli[0][i] = tables.wide[i].m;
            shared().moduli[1][i] = tables.wide[i].n;
        }
        wgmma_publish();
        __syncthreads();

        if constexpr (MODULI_HELD) {
            UNROLLED
            for (u32 i = 0; i < 2 * Q; i++)
                held[i % 2][i / 2] = shared().moduli[i % 2][channel(i / 2)];
        }
        // Even columns take a weight's low byte and odd ones its high byte, so each thread gets both sums.
        UNROLLED
        for (u32 i = 0; i < 2 * WEIGHT_STEPS; i++)
            weights[i / 2][i % 2] = tables.wide_weights[channel(i)][threadIdx.x / 4 % 2];
    }

    DEVICE static Shared &shared()
    {
        return *static_cast<Shared *>(shared_memory());
    }
    DEVICE u32 channel(u32 q) const
    {
        return 4 * q + quarter;
    }

    // value = value y / M modulo the prime, where y(base, q, h) gives a residue. Everything is secret.
    template <class Factor>
    DEVICE void multiply(Factor y)
    {
        EACH_RESIDUE(q, h)
        value[0][q][h] = residue_multiply(value[0][q][h], y(0, q, h), modulus(0, q));

        extend<0>(offsetof(Shared, first), 0, 0, [&](u32 q, u32 h, u32 low, u32 high) {
            const gpu_modulus n = modulus(1, q);
            u32 residue = residue_reduce(multiply_add(value[1][q][h], y(1, q, h), join_words(low, high)), n);
            value[1][q][h] = wide_trims_residues(SIZE) ? min(residue, residue - n.value) : residue;
        });

        // Weights are rounded up, and their excess plus value / N is below 1, so the floor is alpha.
        u32 sums[4] = {};
        UNROLLED
        for (u32 step = 0; step < WEIGHT_STEPS; step++)
            mma(sums, operand(1, step, 0, 0), weights[step][0], weights[step][1]);
        extend<1>(
            offsetof(Shared, second), (sums[0] + (sums[1] << 8)) >> 16, (sums[2] + (sums[3] << 8)) >> 16,
            [&](u32 q, u32 h, u32 low, u32 high) { value[0][q][h] = fold(low, high, modulus(0, q).value); });
    }

  private:
    // low + high 2^16 modulo m. As m is just under 2^29, a shift gives a quotient that leaves less than a
    // word, so the product with m needs no high half. The smallest size has room to leave low out of the
    // quotient.
    DEVICE static u32 fold(u32 low, u32 high, u32 m)
    {
        const u32 quotient = (SIZE ? high + (low >> 16) : high) >> 13;
        return low + (high << 16) - quotient * m;
    }

    DEVICE gpu_modulus modulus(u32 base, u32 q) const
    {
        if constexpr (MODULI_HELD)
            return held[base][q];
        return shared().moduli[base][channel(q)];
    }

    // Eight channels of both numbers. Past the last channel comes one more word for each number.
    DEVICE gpu_fragment operand(u32 base, u32 step, u32 extra0, u32 extra1) const
    {
        auto word = [&](u32 q, u32 h) { return q < Q ? value[base][q][h] : h ? extra1 : extra0; };
        return { { word(2 * step, 0), word(2 * step, 1), word(2 * step + 1, 0), word(2 * step + 1, 1) } };
    }

    // Multiplies the bytes of the residues in one base by the matrix at this offset, and hands use(q, h, low,
    // high) the sums over each half of the entries.
    template <u32 BASE, class Use>
    DEVICE void extend(u32 matrix, u32 extra0, u32 extra1, Use use)
    {
        u32 sums[2][8 * CHUNK];
        auto start = [&](u32 chunk) {
            wgmma_begin();
            UNROLLED
            for (u32 step = 0; step < wide_steps(SIZE, BASE); step++) {
                u32 offset = wide_matrix_index(SIZE, 8 * step, 4 * CHUNK * chunk, 0) / 4;
                wgmma(sums[chunk % 2], operand(BASE, step, extra0, extra1),
                      (SHARED_MEMORY_ADDRESS + matrix) / 16 + offset, step > 0);
            }
            wgmma_commit();
        };
        start(0);
        UNROLLED
        for (u32 chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk + 1 < CHUNKS) {
                start(chunk + 1);
                wgmma_wait<1>(sums[chunk % 2]);
            } else {
                wgmma_wait<0>(sums[chunk % 2]);
            }
            UNROLLED
            for (u32 i = 0; i < 2 * CHUNK; i++) {
                const u32 *d = &sums[chunk % 2][i / 2 * 8 + i % 2 * 2];
                use(CHUNK * chunk + i / 2, i % 2, d[0] + (d[1] << 8), d[4] + (d[5] << 8));
            }
        }
    }

    // The entry for a byte of input i and output j is to_digit (M/m_i) p unit^2 mod n_j.
    DEVICE static void build_first_matrix(const gpu_tables &tables, const wide_lane *prime)
    {
        ROLLED
        for (u32 pair = threadIdx.x; pair < 8 * wide_steps(SIZE, 0) * K; pair += THREADS) {
            const u32 input = pair / K, output = pair % K;
            const wide_channel &c = tables.wide[output];
            u32 split[4] = {};
            if (input < K) {
                u32 factor =
                    residue_multiply_fully(tables.wide_cofactors[input][output], prime[output].prime, c.n);
                for (u32 byte = 0; byte < 4; byte++) {
                    u32 entry = residue_multiply_fully(prime[input].to_digit[byte], factor, c.n);
                    split[byte] = residue_split(entry, c.radix, c.reciprocal);
                }
            }
            residue_store_entries(shared().first, SIZE, input, output, split);
        }
    }
};

#endif
