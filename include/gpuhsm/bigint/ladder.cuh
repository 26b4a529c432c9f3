// Fixed-window exponentiation, for any arithmetic, in CUDA C++ and in OpenCL C.
#ifndef GPUHSM_BIGINT_LADDER_CUH
#define GPUHSM_BIGINT_LADDER_CUH

#ifdef __OPENCL_VERSION__
// There is one Power, and each step is a macro. The source that comes before this defines the rest.
#define GPUHSM_DEVICE DEVICE
#define GPUHSM_ROLLED ROLLED
#define GPUHSM_FOR_ANY_POWER
#define GPUHSM_POWER struct power *
#define GPUHSM_DIGIT u32
#define GPUHSM_STEP(call) power_step_##call
#else
#include <gpuhsm/bigint/words.cuh>

#define GPUHSM_FOR_ANY_POWER template <class Power>
#define GPUHSM_POWER Power &
#define GPUHSM_DIGIT typename Power::Digit
#define GPUHSM_STEP(call) power.call

namespace gpuhsm::bigint
{

// Secret: the exponent. Public: the position. The exponent has a spare word at its end.
template <class Words>
GPUHSM_DEVICE u32 exponent_digit(const Words &exponent, u32 position, u32 window)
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
GPUHSM_FOR_ANY_POWER
GPUHSM_DEVICE void ladder(GPUHSM_POWER power, u32 bits, u32 window)
{
    GPUHSM_STEP(keep(1));
    GPUHSM_ROLLED
    for (u32 entry = 2; entry < 1U << window; entry++) {
        GPUHSM_STEP(multiply_by_entry((GPUHSM_DIGIT)1));
        GPUHSM_STEP(keep(entry));
    }
    u32 position = (bits - 1) / window * window;
    const GPUHSM_DIGIT first = GPUHSM_STEP(digit(position, window));
    GPUHSM_STEP(fetch(first));
    GPUHSM_ROLLED
    while (position) {
        position -= window;
        const GPUHSM_DIGIT digit = GPUHSM_STEP(digit(position, window));
        GPUHSM_ROLLED
        for (u32 i = 0; i < window; i++)
            GPUHSM_STEP(square());
        GPUHSM_STEP(multiply_by_entry(digit));
    }
}

#ifndef __OPENCL_VERSION__
} // namespace gpuhsm::bigint
#endif

#undef GPUHSM_FOR_ANY_POWER
#undef GPUHSM_POWER
#undef GPUHSM_DIGIT
#undef GPUHSM_STEP

#endif
