// Large integers: division, where the divisor's length may be secret too. bigint.cuh has the conventions.
#ifndef GPUHSM_BIGINT_DIVIDE_CUH
#define GPUHSM_BIGINT_DIVIDE_CUH

#include <gpuhsm/bigint/limbs.cuh>

namespace gpuhsm::bigint
{

// min((high B + low) / divisor, B - 1), for high <= divisor. The compiler's own division branches.
GPUHSM_DEVICE u32 divide_words(u32 high, u32 low, u32 divisor)
{
    u64 rest = high;
    _Pragma("unroll 4") for (u32 i = 0; i < 32; i++)
    {
        rest = 2 * rest + (low >> 31);
        const u32 fits = mask_of_bit(u32(~(rest - divisor) >> 63));
        rest -= divisor & fits;
        low = 2 * low - fits;
    }
    return low;
}

// t = (t - a word) mod R. Returns what the limb above must lose.
template <u32 N, class T, class A>
GPUHSM_DEVICE u32 subtract_multiple(T &&t, const A &a, u32 word)
{
    // t - x is the complement of ~t + x.
    u64 carry = 0;
    GPUHSM_UNROLL_LIMBS(N, T, A)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) * word + ~t[i];
        t[i] = ~u32(carry);
        carry >>= 32;
    }
    return u32(carry);
}

// Shifts d, which is not zero, left until its top bit is set. Returns by how many bits.
template <u32 N, class D>
GPUHSM_DEVICE u32 normalize(D &&d)
{
    u32 shift = 0;
    GPUHSM_ROLLED
    for (u32 round = 1; round < N; round++) {
        const u32 empty = mask_of_zero(d[N - 1]);
        GPUHSM_UNROLL_LIMBS(N, D)
        for (u32 i = N - 1; i > 0; i--)
            d[i] = choose(empty, d[i - 1], d[i]);
        d[0] &= ~empty;
        shift += 32 & empty;
    }
    const u32 bits = u32(__clzll(int64_t(u64(d[N - 1] | 1) << 32)));
    GPUHSM_UNROLL_LIMBS(N, D)
    for (u32 i = N - 1; i > 0; i--)
        d[i] = u32(join_words(d[i - 1], d[i]) << bits >> 32);
    d[0] <<= bits;
    return shift + bits;
}

// For a shift below 32 N, which may be secret.
template <u32 N, class A>
GPUHSM_DEVICE void shift_right(A &&a, u32 shift)
{
    GPUHSM_ROLLED
    for (u32 round = 1; round < N; round++) {
        const u32 more = mask_of_bit((round - 1 - shift / 32) >> 31);
        GPUHSM_UNROLL_LIMBS(N, A)
        for (u32 i = 1; i < N; i++)
            a[i - 1] = choose(more, a[i], a[i - 1]);
        a[N - 1] &= ~more;
    }
    GPUHSM_UNROLL_LIMBS(N, A)
    for (u32 i = 1; i < N; i++)
        a[i - 1] = __funnelshift_r(a[i - 1], a[i], shift);
    a[N - 1] >>= shift % 32;
}

// One step of long division: r = (r B + limb 2^shift) mod d. Returns the quotient. d and shift come from
// normalize(), and r is a multiple of 2^shift below d.
template <u32 N, class Rest, class D>
GPUHSM_DEVICE u32 divide_step(Rest &&r, u32 limb, const D &d, u32 shift)
{
    const u64 shifted = u64(limb) << shift % 32;
    u32 top = 0, spill = 0;
    GPUHSM_UNROLL_LIMBS(N, Rest)
    for (u32 i = 0; i < N; i++) {
        const u32 here = mask_of_zero(i ^ (shift / 32)), moved = top | spill | (u32(shifted) & here);
        spill = u32(shifted >> 32) & here;
        top = r[i];
        r[i] = moved;
    }
    top |= spill;

    // The estimate is never too small, and at most 2 too large (Knuth, 4.3.1, theorems A and B).
    u32 quotient = divide_words(top, r[N - 1], d[N - 1]);
    top -= subtract_multiple<N>(r, d, quotient);
    for (u32 i = 0; i < 2; i++) {
        const u32 negative = mask_of_bit(top >> 31);
        top += add_if<N>(negative, r, r, d);
        quotient += negative;
    }
    return quotient;
}

// quotient = a / d and r = a mod d, where a and quotient have M limbs and d and r have N. d is not zero, and
// is destroyed. quotient may be a.
template <u32 N, u32 M, class Quotient, class Rest, class A, class D>
GPUHSM_DEVICE void divide(Quotient &&quotient, Rest &&r, const A &a, D &&d)
{
    const u32 shift = normalize<N>(d);
    copy<N>(r, Small{ 0 });
    GPUHSM_UNROLL_ROWS(M, Quotient, A)
    for (u32 i = 1; i <= M; i++)
        quotient[M - i] = divide_step<N>(r, a[M - i], d, shift);
    shift_right<N>(r, shift);
}

// out = B^limbs mod n, so R mod n for N limbs and R^2 mod n for 2 N. n may be even, and is destroyed.
template <u32 N, class Out, class Modulus>
GPUHSM_DEVICE void radix_power(Out &&out, u32 limbs, Modulus &&n)
{
    const u32 shift = normalize<N>(n);
    copy<N>(out, Small{ 0 });
    GPUHSM_ROLLED
    for (u32 i = 0; i <= limbs; i++)
        divide_step<N>(out, i == 0, n, shift);
    shift_right<N>(out, shift);
}

// Reduces s, given as N + 1 columns with their carries still in them and below 2^18 n, modulo n, which has
// N + 1 limbs too. Returns whether the result is below n, as it is unless something broke.
// Public: the bits of n, and the reciprocal, floor(2^55 / (1 + the top 24 bits of n)).
template <u32 N>
GPUHSM_DEVICE bool reduce_columns(u32 *s, const u64 *columns, const u32 *n, u32 bits, u32 reciprocal)
{
    u64 carry = 0;
    _Pragma("unroll 4") for (u32 i = 0; i <= N; i++)
    {
        carry += columns[i];
        s[i] = u32(carry);
        carry >>= 32;
    }

    // The top 30 bits of s over the top 24 of n give the quotient, or one less. Subtract one n too many.
    u32 shift = min(bits - 12, 32 * N - 1);
    u32 top = __funnelshift_r(s[shift / 32], s[shift / 32 + 1], shift % 32);
    u32 multiple = (__umulhi(top, reciprocal) >> 11) + 1;
    int64_t borrow = 0;
    _Pragma("unroll 4") for (u32 i = 0; i <= N; i++)
    {
        borrow += int64_t(s[i]) - int64_t(u64(multiple) * n[i]);
        s[i] = u32(borrow);
        borrow >>= 32;
    }

    // One pass adds and compares, because a whole block waits for this thread.
    u32 negative = mask_of_bit(s[N] >> 31);
    carry = 0, borrow = 0;
    _Pragma("unroll 4") for (u32 i = 0; i <= N; i++)
    {
        carry += u64(s[i]) + (n[i] & negative);
        s[i] = u32(carry);
        carry >>= 32;
        borrow = (borrow + s[i] - n[i]) >> 32;
    }
    return borrow != 0;
}

} // namespace gpuhsm::bigint

#endif
