// Large integers: views, masks, and what takes one pass over the limbs. bigint.cuh has the conventions.
#ifndef GPUHSM_BIGINT_LIMBS_CUH
#define GPUHSM_BIGINT_LIMBS_CUH

#include <gpuhsm/bigint/words.cuh>

#include <type_traits>

namespace gpuhsm::bigint
{

// ---- Views

// With the threads' numbers interleaved, a warp reads global memory in one transaction and shared memory
// without conflicts.
template <class Word>
struct Strided {
    Word *first;
    u32 stride;

    GPUHSM_DEVICE Word &operator[](size_t i) const
    {
        return first[u32(i) * stride];
    }
};

// Loops over one of these are unrolled in full, which costs code and compile time.
template <u32 N>
struct Registers {
    u32 limbs[N];

    GPUHSM_DEVICE u32 &operator[](u32 i)
    {
        return limbs[i];
    }
    GPUHSM_DEVICE const u32 &operator[](u32 i) const
    {
        return limbs[i];
    }
};

// A number of one limb, padded with zeros. For reading only.
struct Small {
    u32 value;

    GPUHSM_DEVICE u32 operator[](u32 i) const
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

#define GPUHSM_PRAGMA(text) _Pragma(#text)
#define GPUHSM_UNROLL_LIMBS(count, ...) GPUHSM_PRAGMA(unroll(unrolling<count, 4, __VA_ARGS__>))
#define GPUHSM_UNROLL_ROWS(count, ...) GPUHSM_PRAGMA(unroll(unrolling<count, 1, __VA_ARGS__>))

// ---- Words

GPUHSM_DEVICE u32 mask_of_bit(u32 bit)
{
    return opaque(0U - bit);
}

GPUHSM_DEVICE u32 mask_of_zero(u32 word)
{
    return opaque(u32((u64(word) - 1) >> 32));
}

GPUHSM_DEVICE u32 choose(u32 mask, u32 chosen, u32 other)
{
    return (chosen & mask) | (other & ~mask);
}

// ---- Copying, adding and comparing. The output may be one of the inputs.

template <u32 N, class Out, class A>
GPUHSM_DEVICE void copy(Out &&out, const A &a)
{
    GPUHSM_UNROLL_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++)
        out[i] = a[i];
}

template <u32 N, class Out, class A>
GPUHSM_DEVICE void copy_if(u32 mask, Out &&out, const A &a)
{
    GPUHSM_UNROLL_LIMBS(N, Out, A)
    for (u32 i = 0; i < N; i++)
        out[i] = choose(mask, a[i], out[i]);
}

// out = a + (b if mask) mod R. Returns the carry, 0 or 1.
template <u32 N, class Out, class A, class B>
GPUHSM_DEVICE u32 add_if(u32 mask, Out &&out, const A &a, const B &b)
{
    u64 carry = 0;
    GPUHSM_UNROLL_LIMBS(N, Out, A, B)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) + (b[i] & mask);
        out[i] = u32(carry);
        carry >>= 32;
    }
    return u32(carry);
}

template <u32 N, class Out, class A, class B>
GPUHSM_DEVICE u32 add(Out &&out, const A &a, const B &b)
{
    return add_if<N>(~0U, out, a, b);
}

// out = a - (b if mask) mod R. Returns the borrow, 0 or 1.
template <u32 N, class Out, class A, class B>
GPUHSM_DEVICE u32 subtract_if(u32 mask, Out &&out, const A &a, const B &b)
{
    u64 carry = 1;
    GPUHSM_UNROLL_LIMBS(N, Out, A, B)
    for (u32 i = 0; i < N; i++) {
        carry += u64(a[i]) + ~(b[i] & mask);
        out[i] = u32(carry);
        carry >>= 32;
    }
    return u32(carry) ^ 1;
}

template <u32 N, class Out, class A, class B>
GPUHSM_DEVICE u32 subtract(Out &&out, const A &a, const B &b)
{
    return subtract_if<N>(~0U, out, a, b);
}

// The mask of a < b.
template <u32 N, class A, class B>
GPUHSM_DEVICE u32 less(const A &a, const B &b)
{
    u64 carry = 0;
    GPUHSM_UNROLL_LIMBS(N, A, B)
    for (u32 i = 0; i < N; i++)
        carry = (carry + ~a[i] + b[i]) >> 32;
    return mask_of_bit(u32(carry));
}

// The mask of a = b.
template <u32 N, class A, class B>
GPUHSM_DEVICE u32 equal(const A &a, const B &b)
{
    u32 difference = 0;
    GPUHSM_UNROLL_LIMBS(N, A, B)
    for (u32 i = 0; i < N; i++)
        difference |= a[i] ^ b[i];
    return mask_of_zero(difference);
}

// -1, 0 or 1 as a is below, equal to or above b.
template <u32 N, class A, class B>
GPUHSM_DEVICE int32_t compare(const A &a, const B &b)
{
    return int32_t(less<N>(a, b) | (~equal<N>(a, b) & 1));
}

// a = (carry R + a) mod n, if that sum is below 2 n.
template <u32 N, class A, class Modulus>
GPUHSM_DEVICE void reduce_once(A &&a, u32 carry, const Modulus &n)
{
    subtract_if<N>(mask_of_bit(carry) | ~less<N>(a, n), a, a, n);
}

// For a and b below n.
template <u32 N, class Out, class A, class B, class Modulus>
GPUHSM_DEVICE void add_modulo(Out &&out, const A &a, const B &b, const Modulus &n)
{
    reduce_once<N>(out, add<N>(out, a, b), n);
}

// For a and b below n.
template <u32 N, class Out, class A, class B, class Modulus>
GPUHSM_DEVICE void subtract_modulo(Out &&out, const A &a, const B &b, const Modulus &n)
{
    add_if<N>(mask_of_bit(subtract<N>(out, a, b)), out, out, n);
}

} // namespace gpuhsm::bigint

#endif
