// The narrow tile: Montgomery multiplication in residues for eight numbers, each with its own prime.
//
// A thread block serves four requests. A warp owns eight channels of each base, and its rows of both
// extension matrices. A thread holds one channel of one request, modulo p and modulo q.
//
// Bounds, for k channels and moduli below 2^w. tests/gpu/bounds.c evaluates each one at its worst case.
// - Numbers. The quotient has digits below 1.2 m, so a product is below x y / M + 1.2 k p < 2^7 p.
// - Residues. In base M they are below m + 2^15. In base N they are below 2.3 n: see extend_quotient.
// - Byte sums. A residue's top byte is at most 74, so a sum is at most k (3 255 + 74) 255, and two of them
//   joined (times 257) stay below 2^32 up to k = 78. The matrix's own top byte is below 32, so the upper
//   pair stays below 2^29.
#ifndef GPU_KERNELS_RNS_NARROW_TILE_CUH
#define GPU_KERNELS_RNS_NARROW_TILE_CUH

#include "gpu/kernels/types.cuh"

// One channel of a request's two numbers: [0] goes with p and [1] with q.
struct Halves {
    gpu_pair of[2];
};

DEVICE Halves both(gpu_pair number)
{
    return { { number, number } };
}

// A block that is not full repeats the last request, and writes nothing for the repeats.
DEVICE u32 request_at(const gpu_launch &launch, u32 place)
{
    return min(blockIdx.x * NARROW_REQUESTS + place, launch.count - 1);
}

// Values that wait in shared memory. A register that spilled instead would put a secret in device memory.
enum Parking { PARKED_INPUTS, PARKED_BASE, PARKED_UNBLINDER };

// The use of registers is tuned for Hopper. For other GPUs the compiler needs slack, or it spills.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
constexpr bool TIGHT_REGISTERS = true;
#else
constexpr bool TIGHT_REGISTERS = false;
#endif

GPU_INLINE u32 narrow_least_blocks(u32 size)
{
    return TIGHT_REGISTERS ? narrow_blocks_per_processor(size) : 1;
}

// What a thread gets of a matrix product: four byte sums of one output, for each of its two numbers.
struct ByteSums {
    u32 lower[4] = {}, upper[4] = {};

    DEVICE u32 low(u32 half) const
    {
        return lower[half] + (lower[2 + half] << 8);
    }
    DEVICE u32 high(u32 half) const
    {
        return upper[half] + (upper[2 + half] << 8);
    }
    // For sums too large for low().
    DEVICE u64 whole(u32 half) const
    {
        return lower[half] + (u64(lower[2 + half]) << 8) + (u64(upper[half]) << 16) +
               (u64(upper[2 + half]) << 24);
    }
};

template <u32 SIZE>
struct NarrowTile {
    static constexpr u32 K = narrow_channels(SIZE), WARPS = K / 8, THREADS = narrow_threads(SIZE);
    // A thread's fragments are held in registers, or read at each use from shared memory or from the tables.
    static constexpr u32 FRAGMENTS = 4 * WARPS, COPIED = FRAGMENTS - (SIZE == 2 && !TIGHT_REGISTERS ? 6 : 0);
    static constexpr u32 HELD = COPIED - narrow_shared_fragments(SIZE);

    struct Shared {
        u32 digits[2][8][K + 4]; // [base][number][channel]; the padding avoids bank conflicts
        u32 verdicts[16];
        // What each thread has parked, then its fragments. The workspace follows.
        gpu_fragment rows[NARROW_PARKED + COPIED - HELD][THREADS];
    };
    static_assert(sizeof(Shared) + sizeof(Halves) * THREADS == narrow_shared_bytes(SIZE, 0));

    const gpu_launch &launch;
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 channel = threadIdx.x / 4, number = 2 * (threadIdx.x % 4);

    const u32 slot = slot_number(launch, request_at(launch, threadIdx.x % 4));
    const narrow_channel c = launch.tables->narrow[channel];
    gpu_fragment held[HELD];
    u32 to_digit[2], quotient_scale[2], quotient_scale_high[2];
    Halves value;

    DEVICE explicit NarrowTile(const gpu_launch &launch_) : launch(launch_)
    {
        UNROLLED
        for (u32 i = 0; i < COPIED; i++) {
            if (i < HELD)
                held[i] = original_fragment(i);
            else
                shared().rows[NARROW_PARKED + i - HELD][threadIdx.x] = original_fragment(i);
        }
        UNROLLED
        for (u32 h = 0; h < 2; h++) {
            to_digit[h] = key_lane(h).to_digit;
            quotient_scale[h] = key_lane(h).quotient_scale;
            quotient_scale_high[h] = key_lane(h).quotient_scale_high;
        }
    }

    DEVICE bool has_request(u32 place) const
    {
        return blockIdx.x * NARROW_REQUESTS + place < launch.count;
    }

    DEVICE static Shared &shared()
    {
        return *static_cast<Shared *>(shared_memory());
    }
    // The window table during the ladder, and room for conversions before and after it.
    DEVICE static void *workspace()
    {
        return &shared() + 1;
    }

    DEVICE static Halves &parked(Parking place)
    {
        return reinterpret_cast<Halves &>(shared().rows[place][threadIdx.x]);
    }

    // Found afresh each time, so that no address has to be kept across the ladder.
    DEVICE const gpu_slot &key() const
    {
        return launch.slots[opaque(slot)];
    }
    DEVICE const narrow_lane &key_lane(u32 half) const
    {
        return key().narrow[half][channel];
    }
    DEVICE Halves constant(gpu_pair narrow_lane::*which) const
    {
        return { { key_lane(0).*which, key_lane(1).*which } };
    }
    // The integer 1. Multiplying by it divides by M.
    DEVICE Halves unit() const
    {
        return both({ 1, launch.tables->narrow[opaque(channel)].unit });
    }

    // value = value y / M modulo each prime. Everything is secret. Every thread of the block must call it.
    DEVICE void multiply(const Halves y)
    {
        UNROLLED
        for (u32 h = 0; h < 2; h++) {
            u32 product = residue_multiply(value.of[h].m, y.of[h].m, c.m);
            shared().digits[0][number + h][channel] = residue_multiply(product, to_digit[h], c.m);
        }
        __syncthreads();
        extend_quotient(y);
        __syncthreads();
        extend_result();
    }

  private:
    // Multiplies this warp's rows of a matrix by all the digits in one base, and shows `each` the digits.
    template <u32 BASE, class Each>
    DEVICE ByteSums extend(Each each)
    {
        ByteSums sums;
        const u32 *row = &shared().digits[BASE][lane % 8][lane / 8 * 4];
        u32 digits[2 * WARPS];
        UNROLLED
        for (u32 step = 0; step < WARPS; step++) {
            if (step % 2 == 0 && step + 1 < WARPS)
                load_matrices<4>(digits + 2 * step, row + 8 * step);
            else if (step % 2 == 0)
                load_matrices<2>(digits + 2 * step, row + 8 * step);
            u32 first = 2 * (BASE * WARPS + step);
            mma(sums.lower, fragment(first), digits[2 * step], digits[2 * step + 1]);
            mma(sums.upper, fragment(first + 1), digits[2 * step], digits[2 * step + 1]);
            each(digits[2 * step], digits[2 * step + 1]);
        }
        return sums;
    }

    DEVICE gpu_fragment original_fragment(u32 i) const
    {
        const u32 index = gpu_fragment_index(WARPS, warp, i / 2 % WARPS, i % 2, lane);
        return launch.tables->extensions[i / 2 / WARPS][index];
    }
    DEVICE gpu_fragment fragment(u32 i) const
    {
        if (i >= COPIED)
            return original_fragment(i);
        return i < HELD ? held[i] : shared().rows[NARROW_PARKED + i - HELD][threadIdx.x];
    }

    // In base N, value = (value y + quotient p) / M. The three terms multiply constants below n by factors
    // that add up to less than 1.3 B, so the result is below 2.3 n.
    DEVICE void extend_quotient(const Halves &y)
    {
        ByteSums quotient = extend<0>([](u32, u32) {});
        UNROLLED
        for (u32 h = 0; h < 2; h++) {
            u64 t = multiply_add(residue_multiply(value.of[h].n, y.of[h].n, c.n), c.product_scale, 0);
            t = multiply_add(quotient.low(h), quotient_scale[h], t);
            t = multiply_add(quotient.high(h), quotient_scale_high[h], t);
            shared().digits[1][number + h][channel] = value.of[h].n = residue_reduce(t, c.n);
        }
    }

    // Extends the value to base M, exactly. The sum of digit / n is alpha plus value / N, which is tiny. We
    // add up the top two bytes of eight partial sums, and divide by 2^w instead of by each n. That falls
    // short by less than 1/4 and never exceeds, so rounding gives alpha.
    DEVICE void extend_result()
    {
        constexpr u32 SHIFT = narrow_alpha_shift(SIZE), FRACTION = narrow_modulus_bits(SIZE) - SHIFT - 16;
        u32 partial[2] = {}, top[4] = {};
        ByteSums sums = extend<1>([&](u32 first, u32 second) {
            partial[0] += first >> SHIFT;
            partial[1] += second >> SHIFT;
        });
        mma(top, { { 1 << 24, 1 << 16, 1 << 24, 1 << 16 } }, partial[0], partial[1]);
        UNROLLED
        for (u32 h = 0; h < 2; h++) {
            u32 alpha = ((top[h] << 8) + top[2 + h] + (1 << (FRACTION - 1))) >> FRACTION;
            u64 t = multiply_add(alpha, c.minus_n, multiply_add(sums.high(h), 1 << 16, sums.low(h)));
            value.of[h].m = residue_reduce(t, c.m);
        }
    }
};

#endif
