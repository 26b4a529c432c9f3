// Large integers: products. Outputs may not overlap inputs. bigint.cuh has the conventions.
#ifndef GPUHSM_BIGINT_MULTIPLY_CUH
#define GPUHSM_BIGINT_MULTIPLY_CUH

#include <gpuhsm/bigint/limbs.cuh>

namespace gpuhsm::bigint
{

// A running sum of multiples of N-limb numbers, which is shifted down a limb at a time. It starts as t, and
// must stay below 2^31 B R. finish() comes after a shift, leaves it in t, and returns the limb above.
template <u32 N, class T>
struct PlainSum {
    T &t;
    u64 top = 0;

    GPUHSM_DEVICE explicit PlainSum(T &t_) : t(t_)
    {
    }
    GPUHSM_DEVICE u32 lowest() const
    {
        return t[0];
    }
    GPUHSM_DEVICE u32 finish() const
    {
        return u32(top);
    }

    template <class A>
    GPUHSM_DEVICE void add(const A &a, u32 word)
    {
        u64 carry = 0;
        GPUHSM_UNROLL_LIMBS(N, T, A)
        for (u32 i = 0; i < N; i++) {
            carry += u64(a[i]) * word + t[i];
            t[i] = u32(carry);
            carry >>= 32;
        }
        top += carry;
    }

    // Returns the limb that falls out.
    template <class A>
    GPUHSM_DEVICE u32 add_and_shift(const A &a, u32 word)
    {
        u64 carry = u64(a[0]) * word + t[0];
        const u32 fallen = u32(carry);
        GPUHSM_UNROLL_LIMBS(N, T, A)
        for (u32 i = 1; i < N; i++) {
            carry = (carry >> 32) + (u64(a[i]) * word + t[i]);
            t[i - 1] = u32(carry);
        }
        top += carry >> 32;
        t[N - 1] = u32(top);
        top >>= 32;
        return fallen;
    }
};

// The same in twice the registers, and at one instruction for each product. That instruction adds to an
// aligned pair of registers, so products at even and at odd places have their own sums and carry chains.
template <u32 N, class T>
struct SplitSum {
    T &t;
    // The sum is even + B odd + pending. The last two limbs of even count the carries of the two chains.
    u32 even[N + 2] = {}, odd[N] = {}, pending = 0;

    GPUHSM_DEVICE explicit SplitSum(T &t_) : t(t_)
    {
        GPUHSM_UNROLLED
        for (u32 i = 0; i < N; i++)
            even[i] = t[i];
    }
    GPUHSM_DEVICE u32 lowest() const
    {
        return even[0] + pending;
    }
    GPUHSM_DEVICE u32 finish() const
    {
        GPUHSM_UNROLLED
        for (u32 i = 0; i < N; i++)
            t[i] = chain_add(even[i], i ? odd[i - 1] : pending, i > 0);
        return chain_add(odd[N - 1], 0, true);
    }

    template <class A>
    GPUHSM_DEVICE void add(const A &a, u32 word)
    {
        even[0] = chain_add(even[0], pending, false);
        pending = 0;
        GPUHSM_UNROLLED
        for (u32 i = 0; i < N; i += 2)
            chain_multiply_add(odd[i], odd[i + 1], a[i + 1], word, true);
        even[N + 1] = chain_add(even[N + 1], 0, true);
        GPUHSM_UNROLLED
        for (u32 i = 0; i < N; i += 2)
            chain_multiply_add(even[i], even[i + 1], a[i], word, i > 0);
        even[N] = chain_add(even[N], 0, true);
    }

    template <class A>
    GPUHSM_DEVICE u32 add_and_shift(const A &a, u32 word)
    {
        add(a, word);
        const u32 fallen = even[0];
        pending = even[1];
        GPUHSM_UNROLLED
        for (u32 i = 0; i < N; i++) {
            even[i] = odd[i];
            odd[i] = even[i + 2];
        }
        even[N] = even[N + 1] = 0;
        return fallen;
    }
};

template <u32 N, class T>
constexpr bool can_split = in_registers<std::decay_t<T>> &&N % 2 == 0 && N <= 32;

template <u32 N, class T>
using Sum = std::conditional_t<can_split<N, T>, SplitSum<N, T>, PlainSum<N, T>>;

// Two rows bring a SplitSum's halves back to their own registers.
#define GPUHSM_UNROLL_SUM_ROWS(count, sum, ...)                                                              \
    GPUHSM_PRAGMA(unroll(unrolling<count, 1 + can_split<N, sum>, __VA_ARGS__>))

// high B^M + low = a b + high, where a and high have N limbs and b and low have M. It is fastest and smallest
// with a and high in registers, and b and low in memory. low may be b.
template <u32 N, u32 M = N, class Low, class High, class A, class B>
GPUHSM_DEVICE void multiply_add(Low &&low, High &&high, const A &a, const B &b)
{
    Sum<N, High> sum(high);
    GPUHSM_UNROLL_SUM_ROWS(M, High, Low, B)
    for (u32 i = 0; i < M; i++)
        low[i] = sum.add_and_shift(a, b[i]);
    sum.finish();
}

// high B^M + low = a b, as above.
template <u32 N, u32 M = N, class Low, class High, class A, class B>
GPUHSM_DEVICE void multiply(Low &&low, High &&high, const A &a, const B &b)
{
    copy<N>(high, Small{ 0 });
    multiply_add<N, M>(low, high, a, b);
}

// Each product of two different limbs is made once, and their sum doubled.
template <u32 N, class Out, class A>
GPUHSM_DEVICE void plain_square(Out &&out, const A &a)
{
    copy<N>(out, Small{ 0 });
    GPUHSM_UNROLL_ROWS(N, Out, A)
    for (u32 i = 0; i < N; i++) {
        const u32 word = a[i];
        u64 carry = 0;
        GPUHSM_UNROLL_LIMBS(N, Out, A)
        for (u32 j = i + 1; j < N; j++) {
            carry += u64(a[j]) * word + out[i + j];
            out[i + j] = u32(carry);
            carry >>= 32;
        }
        out[i + N] = u32(carry);
    }

    u64 carry = 0;
    GPUHSM_UNROLL_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++) {
        const u64 diagonal = u64(a[i]) * a[i];
        carry += 2 * u64(out[2 * i]) + u32(diagonal);
        out[2 * i] = u32(carry);
        carry = (carry >> 32) + 2 * u64(out[2 * i + 1]) + (diagonal >> 32);
        out[2 * i + 1] = u32(carry);
        carry >>= 32;
    }
}

// The same, with sums as in SplitSum. Row i's chains end at limb i + N or above, where earlier rows have left
// nothing but a carry, so adding theirs cannot overflow.
template <u32 N, class Out, class A>
GPUHSM_DEVICE void split_square(Out &&out, const A &a)
{
    u32 sums[2][2 * N] = {};
    GPUHSM_UNROLLED
    for (u32 i = 0; i < N; i++) {
        GPUHSM_UNROLLED
        for (u32 parity = 0; parity < 2; parity++) {
            const u32 first = i + 2 - parity, end = i + N + (i + parity) % 2;
            GPUHSM_UNROLLED
            for (u32 j = first; j < N; j += 2)
                chain_multiply_add(sums[parity][i + j], sums[parity][i + j + 1], a[j], a[i], j > first);
            if (first < N)
                sums[parity][end] = chain_add(sums[parity][end], 0, true);
        }
    }
    GPUHSM_UNROLLED
    for (u32 i = 0; i < 2 * N; i++)
        sums[0][i] = chain_add(sums[0][i], sums[1][i], i > 0);
    GPUHSM_UNROLLED
    for (u32 i = 0; i < 2 * N; i++)
        out[i] = __funnelshift_r(i ? sums[0][i - 1] : 0, sums[0][i], 31);
    GPUHSM_UNROLLED
    for (u32 i = 0; i < N; i++)
        chain_multiply_add(out[2 * i], out[2 * i + 1], a[i], a[i], i > 0);
}

// out, of 2 N limbs, = a^2, in about half the products of a multiplication.
template <u32 N, class Out, class A>
GPUHSM_DEVICE void square(Out &&out, const A &a)
{
    if constexpr (can_split<N, Out>)
        split_square<N>(out, a);
    else
        plain_square<N>(out, a);
}

} // namespace gpuhsm::bigint

#endif
