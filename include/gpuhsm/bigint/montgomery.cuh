// Large integers modulo an odd n, in Montgomery form. Results are below n, and outputs may not overlap
// inputs. bigint.cuh has the conventions, and radix_power() gives the constants.
#ifndef GPUHSM_BIGINT_MONTGOMERY_CUH
#define GPUHSM_BIGINT_MONTGOMERY_CUH

#include <gpuhsm/bigint/ladder.cuh>
#include <gpuhsm/bigint/multiply.cuh>

namespace gpuhsm::bigint
{

// -1 / n mod B, from the lowest limb of n: the `inverse` of the functions below.
GPUHSM_DEVICE u32 negated_inverse(u32 lowest)
{
    u32 inverse = lowest; // right in 3 bits, and each of Newton's steps doubles that
    for (u32 i = 0; i < 4; i++)
        inverse *= 2 - lowest * inverse;
    return 0U - inverse;
}

// out = a b / R mod n, for a b < n R, by coarsely integrated operand scanning (CIOS). b is read once, a limb
// at a time, and is best kept in memory.
template <u32 N, class Out, class A, class B, class Modulus>
GPUHSM_DEVICE void montgomery_multiply(Out &&out, const A &a, const B &b, const Modulus &n, u32 inverse)
{
    // After each row the sum is below a + n < 2 R, and after the last it is below a b / R + n < 2 n.
    copy<N>(out, Small{ 0 });
    Sum<N, Out> sum(out);
    GPUHSM_UNROLL_SUM_ROWS(N, Out, B)
    for (u32 i = 0; i < N; i++) {
        sum.add(a, b[i]);
        sum.add_and_shift(n, sum.lowest() * inverse);
    }
    reduce_once<N>(out, sum.finish(), n);
}

// out = wide / R mod n, for a wide of 2 N limbs below n R.
template <u32 N, class Out, class Wide, class Modulus>
GPUHSM_DEVICE void montgomery_reduce(Out &&out, const Wide &wide, const Modulus &n, u32 inverse)
{
    // The lower half shrinks to at most n, and the upper half is below n.
    copy<N>(out, wide);
    Sum<N, Out> sum(out);
    GPUHSM_UNROLL_SUM_ROWS(N, Out, Small)
    for (u32 i = 0; i < N; i++)
        sum.add_and_shift(n, sum.lowest() * inverse);
    sum.finish();
    u64 carry = 0;
    GPUHSM_UNROLL_LIMBS(N, Out, Wide)
    for (u32 i = 0; i < N; i++) {
        carry += u64(out[i]) + wide[N + i];
        out[i] = u32(carry);
        carry >>= 32;
    }
    reduce_once<N>(out, u32(carry), n);
}

// a = a^2 / R mod n, for a below n. wide is space for 2 N limbs.
template <u32 N, class A, class Wide, class Modulus>
GPUHSM_DEVICE void montgomery_square(A &&a, Wide &&wide, const Modulus &n, u32 inverse)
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

    GPUHSM_DEVICE u32 operator[](u32 i) const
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

    GPUHSM_DEVICE u32 digit(u32 position, u32 window) const
    {
        return exponent_digit(exponent, position, window);
    }
    GPUHSM_DEVICE void fetch(u32 digit)
    {
        copy<N>(value, Entry<N, Table>{ table, entries, digit });
    }
    GPUHSM_DEVICE void square()
    {
        montgomery_square<N>(value, wide, n, inverse);
    }

    GPUHSM_DEVICE void keep(u32 entry)
    {
        GPUHSM_UNROLL_LIMBS(N, Value)
        for (u32 i = 0; i < N; i++)
            table[entry * N + i] = value[i];
    }

    GPUHSM_DEVICE void multiply_by_entry(u32 digit)
    {
        montgomery_multiply<N>(wide, value, Entry<N, Table>{ table, entries, digit }, n, inverse);
        copy<N>(value, wide);
    }
};

// Raises value, which is in Montgomery form and below n, to an exponent below 2^bits. The exponent is in
// memory, with a spare limb at its end. wide is space for 2 N limbs. table is space in memory for 2^window
// numbers, of which the first holds R mod n. Public: bits, which is not zero, and window.
template <u32 N, class Value, class Wide, class Table, class Exponent, class Modulus>
GPUHSM_DEVICE void montgomery_power(Value &&value, Wide &&wide, const Table &table, const Exponent &exponent,
                                    u32 bits, u32 window, const Modulus &n, u32 inverse)
{
    Power<N, Value, Wide, Table, Exponent, Modulus> power{ value, wide,    table,       exponent,
                                                           n,     inverse, 1U << window };
    ladder(power, bits, window);
}

} // namespace gpuhsm::bigint

#endif
