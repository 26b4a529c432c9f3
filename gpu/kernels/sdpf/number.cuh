// Montgomery arithmetic on signed limbs that are multiplied as doubles, after Dong et al., "sDPF-RSA". The
// algorithms' numbers are that paper's, and docs/internals/sdpf.md has the notation.
//
// THREADS neighbouring lanes hold a number, and the whole warp must call each function together. Secret:
// every value, the modulus too. Nothing here branches on one or makes an address from one.
#ifndef GPU_KERNELS_SDPF_NUMBER_CUH
#define GPU_KERNELS_SDPF_NUMBER_CUH

#include "gpu/kernels/types.cuh"

// An integer of either sign, at most R / 4 in size, with R = 2^(W LIMBS). No limb is larger than LIMB_BOUND,
// so those from LIMBS up are zero. Between multiplications a limb rests in an integer, which takes half the
// registers and one shuffle.
template <u32 LIMBS, u32 THREADS>
struct SdpfNumber {
    static constexpr u32 W = sdpf_limb_bits(LIMBS), MASK = (1U << W) - 1;
    static constexpr u32 OWN = (LIMBS + THREADS - 1) / THREADS; // limbs in a thread
    static constexpr int32_t LIMB_BOUND = 1 << (W - 1);
    static_assert(32 % THREADS == 0 && OWN >= 3, "three limbs must absorb a column's carry");

    int32_t limb[OWN];

    DEVICE static u32 place()
    {
        return threadIdx.x % THREADS;
    }
    template <class Word>
    DEVICE static Word from_thread(Word value, u32 thread)
    {
        return __shfl_sync(WHOLE_WARP, value, int(thread), THREADS);
    }
    template <class Word>
    DEVICE static Word from_below(Word value)
    {
        const Word got = from_thread(value, place() + THREADS - 1);
        return place() == 0 ? 0 : got;
    }
    template <class Word>
    DEVICE static Word from_above(Word value)
    {
        const Word got = from_thread(value, place() + 1);
        return place() == THREADS - 1 ? 0 : got;
    }

    // Carry holding (Algorithm 3), for columns below 2^53 in size. A first pass leaves a thread's top three
    // columns in [0, 2^W). In the second, under 2^31 enters the first of them, so at most 2^8 + 1 enters the
    // next, and 0 or 1 leaves the thread. The next thread's lowest limb holds that, and the carries end.
    DEVICE static SdpfNumber from_columns(int64_t (&column)[OWN])
    {
        int32_t carry = 0;
        UNROLLED
        for (u32 i = OWN - 3; i < OWN; i++) {
            column[i] += carry;
            carry = int32_t(column[i] >> W);
            column[i] &= MASK;
        }
        return balanced(column, from_below(carry));
    }

    // word_at(i) gives word i of a number that is not negative, and zero for any i past its end.
    template <class Reader>
    DEVICE static SdpfNumber from_words(Reader word_at)
    {
        const u32 start = place() * OWN * W;
        u32 words[OWN_WORDS + 1];
        UNROLLED
        for (u32 i = 0; i <= OWN_WORDS; i++)
            words[i] = word_at(start / 32 + i);
        UNROLLED
        for (u32 i = 0; i < OWN_WORDS; i++)
            words[i] = __funnelshift_r(words[i], words[i + 1], start % 32);
        int64_t column[OWN];
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            column[i] = __funnelshift_r(words[i * W / 32], words[i * W / 32 + 1], i * W % 32) & MASK;
        return balanced(column, 0);
    }

    DEVICE static SdpfNumber from_words(const u32 *words, u32 count)
    {
        return from_words([=](u32 i) { return i < count ? words[i] : 0; });
    }

    template <u32 EXPONENT>
    DEVICE static SdpfNumber power_of_two()
    {
        SdpfNumber power{};
        power.limb[EXPONENT / W % OWN] = place() == EXPONENT / W / OWN ? 1 << EXPONENT % W : 0;
        return power;
    }

    // Calls put(i, word) in one thread for each word i below count, of a number that is not negative.
    template <class Writer>
    DEVICE void to_words(u32 count, Writer put) const
    {
        u32 digit[OWN + 2], words[OWN_WORDS + 3] = {};
        to_digits(digit);
        digit[OWN] = from_above(digit[0]);
        digit[OWN + 1] = from_above(digit[1]);
        UNROLLED
        for (u32 i = 0; i < OWN + 2; i++) {
            const u64 shifted = u64(digit[i]) << i * W % 32;
            words[i * W / 32] |= u32(shifted);
            words[i * W / 32 + 1] |= u32(shifted >> 32);
        }
        // A word belongs to the thread that has its lowest bit.
        const u32 start = place() * OWN * W, first = (start + 31) / 32, skipped = 32 * first - start;
        UNROLLED
        for (u32 i = 0; i < OWN_WORDS; i++)
            if (32 * i + skipped < OWN * W && first + i < count)
                put(first + i, __funnelshift_r(words[i], words[i + 1], skipped));
    }

    // This plus factor times other, for a factor of -1, 0 or 1.
    DEVICE SdpfNumber plus(const SdpfNumber &other, int32_t factor = 1) const
    {
        int64_t column[OWN];
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            column[i] = limb[i] + factor * other.limb[i];
        return from_columns(column);
    }

    // 1 or 0.
    DEVICE u32 is_negative() const
    {
        u32 digit[OWN];
        to_digits(digit);
        return opaque(from_thread(digit[OWN - 1], THREADS - 1) >> (W - 1));
    }

    // The lowest limb that is not zero is no multiple of 2^W, so zero has only one form.
    DEVICE bool is_zero() const
    {
        int32_t any = 0;
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            any |= limb[i];
        return votes(any != 0) == 0;
    }

  private:
    static constexpr u32 OWN_WORDS = (OWN * W + 31) / 32;

    // A bit for each thread of this number.
    DEVICE static u32 votes(bool vote)
    {
        return __ballot_sync(WHOLE_WARP, vote) >> (threadIdx.x % 32 - place()) & WHOLE_WARP >> (32 - THREADS);
    }

    // Algorithm 1: limbs in [-2^(W-1), 2^(W-1)), and the lowest takes in the 0 or 1 that left the thread
    // below.
    DEVICE static SdpfNumber balanced(const int64_t (&column)[OWN], int32_t carry)
    {
        SdpfNumber number;
        UNROLLED
        for (u32 i = 0; i < OWN; i++) {
            const int64_t raised = column[i] + (carry + LIMB_BOUND);
            carry = int32_t(raised >> W);
            number.limb[i] = int32_t(raised & MASK) - LIMB_BOUND;
        }
        number.limb[0] += from_below(carry);
        return number;
    }

    // Carry prediction (Algorithm 4), to digits in [0, 2^W) and two's complement. Limbs this small can only
    // borrow. One addition of two ballots tells each thread whether a borrow will reach it.
    DEVICE void to_digits(u32 *digit) const
    {
        int32_t carry = 0;
        u32 any = 0;
        UNROLLED
        for (u32 i = 0; i < OWN; i++) {
            carry += limb[i];
            any |= digit[i] = u32(carry) & MASK;
            carry >>= W;
        }
        const u32 generate = votes(carry != 0), propagate = votes(any == 0);
        carry = -int32_t((((generate << 1) + propagate) ^ propagate) >> place() & 1);
        UNROLLED
        for (u32 i = 0; i < OWN; i++) {
            carry += int32_t(digit[i]);
            digit[i] = u32(carry) & MASK;
            carry >>= W;
        }
    }
};

// Whether a multiplication's rows are written out, which is faster, or loop, which is far less code.
enum class SdpfCode { FAST, SMALL };

// An odd modulus M of at most R / 16.
template <u32 LIMBS, u32 THREADS>
struct SdpfModulus {
    using Number = SdpfNumber<LIMBS, THREADS>;
    static constexpr u32 W = Number::W, OWN = Number::OWN;

    // A column takes two products in each row, and one carry, which is a column over 2^W.
    static constexpr u64 COLUMN_BOUND = 2 * LIMBS * (u64(1) << (2 * W - 2)) + (u64(1) << (53 - W));
    static_assert(COLUMN_BOUND < u64(1) << 53, "a double would round");

    double limb[OWN];
    u32 inverse; // -1 / M mod 2^W, in the top W bits

    DEVICE explicit SdpfModulus(const Number &modulus)
    {
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            limb[i] = modulus.limb[i];
        inverse = bigint::negated_inverse(u32(Number::from_thread(modulus.limb[0], 0))) << (32 - W);
    }

    // a b / R mod M, by CIOS (Algorithm 2). The quotient's digits are signed too, so the result's size is at
    // most |a b| / R + 0.501 M. As Orup saw, no subtraction need follow: sizes up to 2 M give one below M.
    template <SdpfCode CODE = SdpfCode::FAST>
    DEVICE Number multiply(const Number &a, Number b) const
    {
        [[maybe_unused]] constexpr u32 ROWS_WRITTEN_OUT = CODE == SdpfCode::FAST ? OWN : 1;
        double factor[OWN], sum[OWN] = {};
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            factor[i] = a.limb[i];
        ROLLED
        for (u32 owner = 0; owner * OWN < LIMBS; owner++) {
#pragma unroll ROWS_WRITTEN_OUT
            for (u32 row = 0; row < OWN; row++) {
                if (row == LIMBS % OWN && owner == LIMBS / OWN)
                    break;
                const int32_t digit = b.limb[0];
                add_row(sum, factor, Number::from_thread(digit, owner));
                UNROLLED
                for (u32 i = 0; i < OWN; i++)
                    b.limb[i] = i + 1 < OWN ? b.limb[i + 1] : digit;
            }
        }
        int64_t column[OWN];
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            column[i] = int64_t(sum[i]);
        return Number::from_columns(column);
    }

    // The residue in [0, M) of a number in [-M, M).
    DEVICE Number least_residue(const Number &number) const
    {
        Number modulus;
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            modulus.limb[i] = int32_t(limb[i]);
        return number.plus(modulus, int32_t(number.is_negative()));
    }

  private:
    // sum = (sum + factor digit + M quotient) / 2^W. Every step is exact, whether or not it is fused.
    DEVICE void add_row(double (&sum)[OWN], const double (&factor)[OWN], double digit) const
    {
        UNROLLED
        for (u32 i = 0; i < OWN; i++)
            sum[i] += factor[i] * digit;
        const double quotient = Number::from_thread(int32_t(u32(int64_t(sum[0])) * inverse) >> (32 - W), 0);
        const double lowest = sum[0] + limb[0] * quotient;
        UNROLLED
        for (u32 i = 1; i < OWN; i++)
            sum[i - 1] = sum[i] + limb[i] * quotient;
        sum[OWN - 1] = Number::from_above(lowest);
        sum[0] += lowest * (Number::place() == 0 ? 1.0 / (1 << W) : 0.0);
    }
};

#endif
