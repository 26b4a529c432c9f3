// Fixed-window exponentiation, for any arithmetic.
#ifndef GPU_KERNELS_LADDER_CUH
#define GPU_KERNELS_LADDER_CUH

#include "gpu/kernels/types.cuh"

// Secret: the exponent. Public: the position. The exponent has a spare word at its end.
template <class Words>
DEVICE u32 exponent_digit(const Words &exponent, u32 position, u32 window)
{
    const size_t word = position / 32;
    return __funnelshift_r(exponent[word], exponent[word + 1], position % 32) & ((1U << window) - 1);
}

// Raises the value that `power` holds to its exponent, which is below 2^bits. Entry 0 of its table must be
// one. Secret: the value and the digits. Public: bits and window, which alone decide the sequence of steps.
//
//   digit(position, window)   the exponent's digit there, as a Power::Digit, which a u32 converts to
//   keep(entry)               table[entry] = value
//   fetch(digit)              value = table[digit], in constant time
//   multiply_by_entry(digit)  value *= table[digit], in constant time
//   square()                  value *= value
template <class Power>
DEVICE void ladder(Power &power, u32 bits, u32 window)
{
    power.keep(1);
    ROLLED
    for (u32 entry = 2; entry < 1U << window; entry++) {
        power.multiply_by_entry(typename Power::Digit(1));
        power.keep(entry);
    }
    u32 position = (bits - 1) / window * window;
    power.fetch(power.digit(position, window));
    ROLLED
    while (position) {
        position -= window;
        auto digit = power.digit(position, window);
        ROLLED
        for (u32 i = 0; i < window; i++)
            power.square();
        power.multiply_by_entry(digit);
    }
}

#endif
