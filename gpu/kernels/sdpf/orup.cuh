// Montgomery multiplication by Orup's modulus, for long chains of products. That is the multiple of M that is
// -1 modulo 2^W, so a row's quotient is just its lowest digit and no step leaves the doubles: conversions
// are slow. It takes one more limb, and SdpfModulus must bring the
// last product below M.
//
// The whole warp must call each function together. Secret: every value, the modulus too.
#ifndef GPU_KERNELS_SDPF_ORUP_CUH
#define GPU_KERNELS_SDPF_ORUP_CUH

#include "gpu/kernels/sdpf/number.cuh"

// For an M with P = 2^(W-1) M at most R / 16. Orup's modulus may be negative, and is at most P in size.
template <u32 LIMBS, u32 THREADS>
class SdpfOrup
{
  public:
    using Number = SdpfNumber<LIMBS, THREADS>;
    static constexpr u32 W = Number::W, OWN = Number::OWN;

    // A number whose limbs are at most 2^(W-1) + 1 in size.
    struct Doubles {
        double limb[OWN];

        DEVICE static Doubles of(const Number &number)
        {
            Doubles doubles;
            UNROLLED
            for (u32 i = 0; i < OWN; i++)
                doubles.limb[i] = number.limb[i];
            return doubles;
        }
        DEVICE Number number() const
        {
            int64_t column[OWN];
            UNROLLED
            for (u32 i = 0; i < OWN; i++)
                column[i] = int32_t(limb[i]);
            return Number::from_columns(column);
        }
    };

    // A column is cut to one digit whenever it leaves a thread. Until then it takes two products in each of
    // OWN rows, and one carry.
    static constexpr u64 LIMB_BOUND = (1 << (W - 1)) + 1;
    static constexpr u64 COLUMN_BOUND = (2 * OWN + 1) * LIMB_BOUND * LIMB_BOUND + (u64(1) << (54 - W));
    static_assert(COLUMN_BOUND < u64(1) << 53, "a double would round");

    // The multiplier's digits pass through shared memory, which this warp alone may use.
    static constexpr u32 STRIDE = sdpf_digit_stride(OWN * THREADS);
    static_assert(LIMBS % 2 == 0 && STRIDE >= LIMBS + 2, "digits are read in pairs, one pair ahead");

    DEVICE SdpfOrup(const SdpfModulus<LIMBS, THREADS> &plain, void *shared)
        : modulus(multiple_of(plain)),
          digits(static_cast<double *>(shared) + threadIdx.x % 32 / THREADS * STRIDE)
    {
    }

    // a b / R modulo M, at most |a b| / R + 0.501 P in size. So sizes up to P give one below P.
    DEVICE Doubles multiply(const Doubles &a, const Doubles &b) const
    {
        __syncwarp();
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            digits[Number::place() * OWN + i] = b.limb[i];
        __syncwarp();
        Doubles sum{};
        const Pair *pairs = reinterpret_cast<const Pair *>(digits);
        Pair next = pairs[0];
#pragma unroll 2
        for (u32 row = 0; row < LIMBS; row += 2) {
            const Pair pair = next;
            next = pairs[row / 2 + 1];
            add_row(sum.limb, a.limb, pair.low);
            add_row(sum.limb, a.limb, pair.high);
        }
        hold_carries(sum.limb);
        return sum;
    }

  private:
    struct alignas(16) Pair {
        double low, high;
    };

    static constexpr double DOWN = 1.0 / (1 << W);

    const Doubles modulus;
    double *const digits;

    DEVICE static Doubles multiple_of(const SdpfModulus<LIMBS, THREADS> &plain)
    {
        int64_t column[OWN];
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            column[i] = int64_t(plain.limb[i]) * (int32_t(plain.inverse) >> (32 - W));
        return Doubles::of(Number::from_columns(column));
    }

    // Leaves a digit of at most 2^(W-1) in the column, and returns the rest, which is a multiple of 2^W.
    // Doubles near ROUNDER are 2^W apart.
    DEVICE static double cut(double &column)
    {
        constexpr double ROUNDER = double(u64(3) << 51) * (1 << W);
        const double rest = column + ROUNDER - ROUNDER;
        column -= rest;
        return rest;
    }

    // sum = (sum + factor digit + modulus quotient) / 2^W. The first thread's lowest column cancels, and goes
    // round to give the last thread the zero that it needs.
    DEVICE void add_row(double (&sum)[OWN], const double (&factor)[OWN], double digit) const
    {
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            sum[i] += factor[i] * digit;
        sum[1] += cut(sum[0]) * DOWN;
        const double quotient = Number::from_thread(sum[0], 0);
        const double lowest = sum[0] + modulus.limb[0] * quotient;
        UNROLLED
        for (u32 i = 1; i < OWN; i++)
            sum[i - 1] = sum[i] + modulus.limb[i] * quotient;
        sum[OWN - 1] = Number::from_thread(lowest, Number::place() + 1);
    }

    DEVICE static double carry_through(double (&column)[OWN], u32 first, double rest)
    {
        UNROLLED
        for (u32 i = first; i < OWN; i++) {
            column[i] += rest * DOWN;
            rest = cut(column[i]);
        }
        return Number::from_below(rest);
    }

    // Algorithm 3 by rounding. A first pass cuts a thread's top two columns to digits. In the second, under
    // 2^31 enters the first of them, so at most 2^8 + 1 enters the other, and -1, 0 or 1 leaves the thread.
    DEVICE static void hold_carries(double (&column)[OWN])
    {
        const double held = carry_through(column, 0, carry_through(column, OWN - 2, 0));
        column[0] += held * DOWN;
    }
};

#endif
