// Fixed-window exponentiation, for any arithmetic, in CUDA C++ and in OpenCL C.
#ifndef GPU_KERNELS_LADDER_CUH
#define GPU_KERNELS_LADDER_CUH

#ifdef __OPENCL_VERSION__
// There is one Power, and each step is a macro.
#define FOR_ANY_POWER
#define POWER struct power *
#define DIGIT u32
#define STEP(call) power_step_##call
#else
#include "gpu/kernels/types.cuh"

#define FOR_ANY_POWER template <class Power>
#define POWER Power &
#define DIGIT typename Power::Digit
#define STEP(call) power.call

// Secret: the exponent. Public: the position. The exponent has a spare word at its end.
template <class Words>
DEVICE u32 exponent_digit(const Words &exponent, u32 position, u32 window)
{
    const size_t word = position / 32;
    return __funnelshift_r(exponent[word], exponent[word + 1], position % 32) & ((1U << window) - 1);
}
#endif

// Raises the value that `power` holds to its exponent, which is below 2^bits. Entry 0 of its table must be
// one. Secret: the value and the digits. Public: bits and window, which alone decide the sequence of steps.
//
//   digit(position, window)   the exponent's digit there, as a Power::Digit, which a u32 converts to
//   keep(entry)               table[entry] = value
//   fetch(digit)              value = table[digit], in constant time
//   multiply_by_entry(digit)  value *= table[digit], in constant time
//   square()                  value *= value
FOR_ANY_POWER
DEVICE void ladder(POWER power, u32 bits, u32 window)
{
    STEP(keep(1));
    ROLLED
    for (u32 entry = 2; entry < 1U << window; entry++) {
        STEP(multiply_by_entry((DIGIT)1));
        STEP(keep(entry));
    }
    u32 position = (bits - 1) / window * window;
    const DIGIT first = STEP(digit(position, window));
    STEP(fetch(first));
    ROLLED
    while (position) {
        position -= window;
        const DIGIT digit = STEP(digit(position, window));
        ROLLED
        for (u32 i = 0; i < window; i++)
            STEP(square());
        STEP(multiply_by_entry(digit));
    }
}

#undef FOR_ANY_POWER
#undef POWER
#undef DIGIT
#undef STEP

#endif
