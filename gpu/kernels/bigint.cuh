// Large integers, with one thread for each operation. A number is N limbs of 32 bits, the lowest first; B is
// 2^32 and R is B^N.
//
// An operand is a view: anything whose [i] gives limb i. That is a pointer, a Strided or Registers. No
// function keeps a number of its own, so the caller decides where every secret lies, and wipes it.
//
// Unless a function says otherwise, every limb and mask may be secret, and lengths and addresses are public.
// A mask is all ones or zero.
#ifndef GPU_KERNELS_BIGINT_CUH
#define GPU_KERNELS_BIGINT_CUH

#include "gpu/kernels/ladder.cuh"

#include <type_traits>

namespace bigint
{

// ---- Views

// With the threads' numbers interleaved, a warp reads global memory in one transaction and shared memory
// without conflicts.
template <class Word>
struct Strided {
    Word *first;
    u32 stride;

    DEVICE Word &operator[](size_t i) const
    {
        return first[u32(i) * stride];
    }
};

// Loops over one of these are unrolled in full, which costs code and compile time.
template <u32 N>
struct Registers {
    u32 limbs[N];

    DEVICE u32 &operator[](u32 i)
    {
        return limbs[i];
    }
    DEVICE const u32 &operator[](u32 i) const
    {
        return limbs[i];
    }
};

// A number of one limb, padded with zeros. For reading only.
struct Small {
    u32 value;

    DEVICE u32 operator[](u32 i) const
    {
        return i ? 0 : value;
    }
};

template <class View>
constexpr bool in_registers = false;
template <u32 N>
inline constexpr bool in_registers<Registers<N>> = true;

// How far to unroll a loop of N steps that indexes these views.
template <u32 N, u32 IN_MEMORY, class... Views>
constexpr u32 unrolling = (in_registers<std::decay_t<Views>> || ...) ? N : IN_MEMORY;

#define BIGINT_PRAGMA(text) _Pragma(#text)
#define BIGINT_LIMBS(count, ...) BIGINT_PRAGMA(unroll(unrolling<count, 4, __VA_ARGS__>))
#define BIGINT_ROWS(count, ...) BIGINT_PRAGMA(unroll(unrolling<count, 1, __VA_ARGS__>))

// ---- Words

DEVICE u32 mask_of_bit(u32 bit)
{
    return opaque(0U - bit);
}

DEVICE u32 mask_of_zero(u32 word)
{
    return opaque(u32((u64(word) - 1) >> 32));
}

DEVICE u32 choose(u32 mask, u32 chosen, u32 other)
{
    return (chosen & mask) | (other & ~mask);
}

// min((high B + low) / divisor, B - 1), for high <= divisor. The compiler's own division branches.
DEVICE u32 divide_words(u32 high, u32 low, u32 divisor)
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

// ---- Copying, adding and comparing. The output may be one of the inputs.

template <u32 N, class Out, class A>
DEVICE void copy(Out &&out, const A &a)
{
    BIGINT_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++)
        out[i] = a[i];
}

template <u32 N, class Out, class A>
DEVICE void copy_if(u32 mask, Out &&out, const A &a)
{
    BIGINT_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++)
        out[i] = choose(mask, a[i], out[i]);
}

// out = a + (b if mask) mod R. Returns the carry, 0 or 1.
template <u32 N, class Out, class A, class B>
DEVICE u32 add_if(u32 mask, Out &&out, const A &a, const B &b)
{
    u64 carry = 0;
    BIGINT_LIMBS(N, Out, A, B)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) + (b[i] & mask);
        out[i] = u32(carry);
        carry >>= 32;
    }
    return u32(carry);
}

template <u32 N, class Out, class A, class B>
DEVICE u32 add(Out &&out, const A &a, const B &b)
{
    return add_if<N>(~0U, out, a, b);
}

// out = a - (b if mask) mod R. Returns the borrow, 0 or 1.
template <u32 N, class Out, class A, class B>
DEVICE u32 subtract_if(u32 mask, Out &&out, const A &a, const B &b)
{
    int64_t borrow = 0;
    BIGINT_LIMBS(N, Out, A, B)
    for (u32 i = 0; i < N; i++) {
        borrow += int64_t(a[i]) - (b[i] & mask);
        out[i] = u32(borrow);
        borrow >>= 32;
    }
    return u32(borrow) & 1;
}

template <u32 N, class Out, class A, class B>
DEVICE u32 subtract(Out &&out, const A &a, const B &b)
{
    return subtract_if<N>(~0U, out, a, b);
}

// The mask of a < b.
template <u32 N, class A, class B>
DEVICE u32 less(const A &a, const B &b)
{
    int64_t borrow = 0;
    BIGINT_LIMBS(N, A, B)
    for (u32 i = 0; i < N; i++)
        borrow = (borrow + a[i] - b[i]) >> 32;
    return opaque(u32(borrow));
}

// The mask of a = b.
template <u32 N, class A, class B>
DEVICE u32 equal(const A &a, const B &b)
{
    u32 difference = 0;
    BIGINT_LIMBS(N, A, B)
    for (u32 i = 0; i < N; i++)
        difference |= a[i] ^ b[i];
    return mask_of_zero(difference);
}

// -1, 0 or 1 as a is below, equal to or above b.
template <u32 N, class A, class B>
DEVICE int32_t compare(const A &a, const B &b)
{
    return int32_t(less<N>(a, b) | (~equal<N>(a, b) & 1));
}

// a = (carry R + a) mod n, if that sum is below 2 n.
template <u32 N, class A, class Modulus>
DEVICE void reduce_once(A &&a, u32 carry, const Modulus &n)
{
    subtract_if<N>(mask_of_bit(carry) | ~less<N>(a, n), a, a, n);
}

// For a and b below n.
template <u32 N, class Out, class A, class B, class Modulus>
DEVICE void add_modulo(Out &&out, const A &a, const B &b, const Modulus &n)
{
    reduce_once<N>(out, add<N>(out, a, b), n);
}

// For a and b below n.
template <u32 N, class Out, class A, class B, class Modulus>
DEVICE void subtract_modulo(Out &&out, const A &a, const B &b, const Modulus &n)
{
    add_if<N>(mask_of_bit(subtract<N>(out, a, b)), out, out, n);
}

// ---- Multiplying. Outputs may not overlap inputs.

// t = (t + a word) mod R. Returns the limb above.
template <u32 N, class T, class A>
DEVICE u32 add_multiple(T &&t, const A &a, u32 word)
{
    u64 carry = 0;
    BIGINT_LIMBS(N, T, A)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) * word + t[i];
        t[i] = u32(carry);
        carry >>= 32;
    }
    return u32(carry);
}

// t = (t + a word) / B. Returns the limb below.
template <u32 N, class T, class A>
DEVICE u32 add_multiple_and_shift(T &&t, const A &a, u32 word)
{
    u64 carry = u64(a[0]) * word + t[0];
    const u32 lowest = u32(carry);
    BIGINT_LIMBS(N, T, A)
    for (u32 i = 1; i < N; i++) {
        carry = (carry >> 32) + (u64(a[i]) * word + t[i]);
        t[i - 1] = u32(carry);
    }
    t[N - 1] = u32(carry >> 32);
    return lowest;
}

// t = (t - a word) mod R. Returns what the limb above must lose.
template <u32 N, class T, class A>
DEVICE u32 subtract_multiple(T &&t, const A &a, u32 word)
{
    // t - x is the complement of ~t + x.
    u64 carry = 0;
    BIGINT_LIMBS(N, T, A)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) * word + ~t[i];
        t[i] = ~u32(carry);
        carry >>= 32;
    }
    return u32(carry);
}

// high B^M + low = a b + high, where a and high have N limbs and b and low have M. It is fastest and smallest
// with a and high in registers, and b and low in memory. low may be b.
template <u32 N, u32 M = N, class Low, class High, class A, class B>
DEVICE void multiply_add(Low &&low, High &&high, const A &a, const B &b)
{
    BIGINT_ROWS(M, Low, B)
    for (u32 i = 0; i < M; i++)
        low[i] = add_multiple_and_shift<N>(high, a, b[i]);
}

// high B^M + low = a b, as above.
template <u32 N, u32 M = N, class Low, class High, class A, class B>
DEVICE void multiply(Low &&low, High &&high, const A &a, const B &b)
{
    copy<N>(high, Small{ 0 });
    multiply_add<N, M>(low, high, a, b);
}

// out, of 2 N limbs, = a^2. Each product of two different limbs is made once, and their sum doubled.
template <u32 N, class Out, class A>
DEVICE void square(Out &&out, const A &a)
{
    copy<N>(out, Small{ 0 });
    BIGINT_ROWS(N, Out, A)
    for (u32 i = 0; i < N; i++) {
        const u32 word = a[i];
        u64 carry = 0;
        BIGINT_LIMBS(N, Out, A)
        for (u32 j = i + 1; j < N; j++) {
            carry += u64(a[j]) * word + out[i + j];
            out[i + j] = u32(carry);
            carry >>= 32;
        }
        out[i + N] = u32(carry);
    }

    u64 carry = 0;
    BIGINT_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++) {
        const u64 diagonal = u64(a[i]) * a[i];
        carry += 2 * u64(out[2 * i]) + u32(diagonal);
        out[2 * i] = u32(carry);
        carry = (carry >> 32) + 2 * u64(out[2 * i + 1]) + (diagonal >> 32);
        out[2 * i + 1] = u32(carry);
        carry >>= 32;
    }
}

// ---- Dividing. The length of the divisor may be secret too.

// Shifts d, which is not zero, left until its top bit is set. Returns by how many bits.
template <u32 N, class D>
DEVICE u32 normalize(D &&d)
{
    u32 shift = 0;
    ROLLED
    for (u32 round = 1; round < N; round++) {
        const u32 empty = mask_of_zero(d[N - 1]);
        BIGINT_LIMBS(N, D)
        for (u32 i = N - 1; i > 0; i--)
            d[i] = choose(empty, d[i - 1], d[i]);
        d[0] &= ~empty;
        shift += 32 & empty;
    }
    const u32 bits = u32(__clzll(int64_t(u64(d[N - 1] | 1) << 32)));
    BIGINT_LIMBS(N, D)
    for (u32 i = N - 1; i > 0; i--)
        d[i] = u32(join_words(d[i - 1], d[i]) << bits >> 32);
    d[0] <<= bits;
    return shift + bits;
}

// For a shift below 32 N, which may be secret.
template <u32 N, class A>
DEVICE void shift_right(A &&a, u32 shift)
{
    ROLLED
    for (u32 round = 1; round < N; round++) {
        const u32 more = mask_of_bit((round - 1 - shift / 32) >> 31);
        BIGINT_LIMBS(N, A)
        for (u32 i = 1; i < N; i++)
            a[i - 1] = choose(more, a[i], a[i - 1]);
        a[N - 1] &= ~more;
    }
    BIGINT_LIMBS(N, A)
    for (u32 i = 1; i < N; i++)
        a[i - 1] = __funnelshift_r(a[i - 1], a[i], shift);
    a[N - 1] >>= shift % 32;
}

// One step of long division: r = (r B + limb 2^shift) mod d. Returns the quotient. d and shift come from
// normalize(), and r is a multiple of 2^shift below d.
template <u32 N, class Rest, class D>
DEVICE u32 divide_step(Rest &&r, u32 limb, const D &d, u32 shift)
{
    const u64 shifted = u64(limb) << shift % 32;
    u32 top = 0, spill = 0;
    BIGINT_LIMBS(N, Rest)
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
DEVICE void divide(Quotient &&quotient, Rest &&r, const A &a, D &&d)
{
    const u32 shift = normalize<N>(d);
    copy<N>(r, Small{ 0 });
    BIGINT_ROWS(M, Quotient, A)
    for (u32 i = 1; i <= M; i++)
        quotient[M - i] = divide_step<N>(r, a[M - i], d, shift);
    shift_right<N>(r, shift);
}

// Reduces s, given as N + 1 columns with their carries still in them and below 2^8 n, modulo n, which has
// N + 1 limbs too. Returns whether the result is below n, as it is unless something broke.
// Public: the bits of n, and the reciprocal, floor(B / (1 + the top 16 bits of n)).
template <u32 N>
DEVICE bool reduce_columns(u32 *s, const u64 *columns, const u32 *n, u32 bits, u32 reciprocal)
{
    u64 carry = 0;
    _Pragma("unroll 4") for (u32 i = 0; i <= N; i++)
    {
        carry += columns[i];
        s[i] = u32(carry);
        carry >>= 32;
    }

    // The top 24 bits of s over the top 16 of n give the quotient, or one less. Subtract one n too many.
    u32 shift = min(bits - 16, 32 * N - 1);
    u32 multiple = __umulhi(__funnelshift_r(s[shift / 32], s[shift / 32 + 1], shift % 32), reciprocal) + 1;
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

// ---- Montgomery arithmetic, modulo an odd n. Results are below n. Outputs may not overlap inputs.

// -1 / n mod B, from the lowest limb of n: the `inverse` of the functions below.
DEVICE u32 negated_inverse(u32 lowest)
{
    u32 inverse = lowest; // right in 3 bits, and each of Newton's steps doubles that
    for (u32 i = 0; i < 4; i++)
        inverse *= 2 - lowest * inverse;
    return 0U - inverse;
}

// out = B^limbs mod n, so R mod n for N limbs and R^2 mod n for 2 N. n may be even, and is destroyed.
template <u32 N, class Out, class Modulus>
DEVICE void radix_power(Out &&out, u32 limbs, Modulus &&n)
{
    const u32 shift = normalize<N>(n);
    copy<N>(out, Small{ 0 });
    ROLLED
    for (u32 i = 0; i <= limbs; i++)
        divide_step<N>(out, i == 0, n, shift);
    shift_right<N>(out, shift);
}

// out = a b / R mod n, for a b < n R, by coarsely integrated operand scanning (CIOS). b is read once, a limb
// at a time, and is best kept in memory.
template <u32 N, class Out, class A, class B, class Modulus>
DEVICE void montgomery_multiply(Out &&out, const A &a, const B &b, const Modulus &n, u32 inverse)
{
    // After each row top R + out < a + n < 2 R, and after the last it is below a b / R + n < 2 n.
    u64 top = 0;
    copy<N>(out, Small{ 0 });
    BIGINT_ROWS(N, B)
    for (u32 i = 0; i < N; i++) {
        top += add_multiple<N>(out, a, b[i]);
        add_multiple_and_shift<N>(out, n, out[0] * inverse);
        top += out[N - 1];
        out[N - 1] = u32(top);
        top >>= 32;
    }
    reduce_once<N>(out, u32(top), n);
}

// out = wide / R mod n, for a wide of 2 N limbs below n R.
template <u32 N, class Out, class Wide, class Modulus>
DEVICE void montgomery_reduce(Out &&out, const Wide &wide, const Modulus &n, u32 inverse)
{
    // The lower half shrinks to at most n, and the upper half is below n.
    copy<N>(out, wide);
    ROLLED
    for (u32 i = 0; i < N; i++)
        add_multiple_and_shift<N>(out, n, out[0] * inverse);
    u64 carry = 0;
    BIGINT_LIMBS(N, Out, Wide)
    for (u32 i = 0; i < N; i++) {
        carry += u64(out[i]) + wide[N + i];
        out[i] = u32(carry);
        carry >>= 32;
    }
    reduce_once<N>(out, u32(carry), n);
}

// a = a^2 / R mod n, for a below n. wide is room for 2 N limbs.
template <u32 N, class A, class Wide, class Modulus>
DEVICE void montgomery_square(A &&a, Wide &&wide, const Modulus &n, u32 inverse)
{
    square<N>(wide, a);
    montgomery_reduce<N>(a, wide, n, inverse);
}

// ---- Exponentiation

// One entry of a table of numbers, as a view that reads every entry. Secret: which. Public: entries.
template <u32 N, class Table>
struct Entry {
    const Table &table;
    u32 entries, which;

    DEVICE u32 operator[](u32 i) const
    {
        u32 limb = 0;
        _Pragma("unroll 4") for (u32 entry = 0; entry < entries; entry++)
        {
            limb |= table[entry * N + i] & mask_of_zero(entry ^ which);
        }
        return limb;
    }
};

// Montgomery arithmetic as ladder() wants it.
template <u32 N, class Value, class Wide, class Table, class Exponent, class Modulus>
struct Power {
    using Digit = u32;

    Value &value;
    Wide &wide;
    const Table &table;
    const Exponent &exponent;
    const Modulus &n;
    u32 inverse, entries;

    DEVICE u32 digit(u32 position, u32 window) const
    {
        return exponent_digit(exponent, position, window);
    }
    DEVICE void fetch(u32 digit)
    {
        copy<N>(value, Entry<N, Table>{ table, entries, digit });
    }
    DEVICE void square()
    {
        montgomery_square<N>(value, wide, n, inverse);
    }

    DEVICE void keep(u32 entry)
    {
        BIGINT_LIMBS(N, Value)
        for (u32 i = 0; i < N; i++)
            table[entry * N + i] = value[i];
    }

    DEVICE void multiply_by_entry(u32 digit)
    {
        montgomery_multiply<N>(wide, value, Entry<N, Table>{ table, entries, digit }, n, inverse);
        copy<N>(value, wide);
    }
};

// Raises value, which is in Montgomery form and below n, to an exponent below 2^bits. The exponent is in
// memory, with a spare limb at its end. wide is room for 2 N limbs. table is room in memory for 2^window
// numbers, of which the first holds R mod n. Public: bits, which is not zero, and window.
template <u32 N, class Value, class Wide, class Table, class Exponent, class Modulus>
DEVICE void montgomery_power(Value &&value, Wide &&wide, const Table &table, const Exponent &exponent,
                             u32 bits, u32 window, const Modulus &n, u32 inverse)
{
    Power<N, Value, Wide, Table, Exponent, Modulus> power{ value, wide,    table,       exponent,
                                                           n,     inverse, 1U << window };
    ladder(power, bits, window);
}

} // namespace bigint

#endif
