// The large-integer library as batches: a kernel for each operation and size, and a thread for each number.
// Secret: every limb. Public: counts and lengths.
#include "gpu/bigint/layout.h"
#include "gpu/kernels/types.cuh"

using namespace bigint;

// An exponent, with the zero at its end that the ladder wants.
struct Padded {
    Strided<u32> number;
    u32 limbs;

    DEVICE u32 operator[](size_t i) const
    {
        return i < limbs ? number[i] : 0;
    }
};

// One thread's operation. Threads past the count work on the arrays' padding.
template <u32 N>
struct Operation {
    static constexpr u32 THREADS = bigint_threads(N);

    const bigint_launch &launch;
    const u32 index = blockIdx.x * THREADS + threadIdx.x;

    DEVICE Strided<u32> number(const bigint_operand &operand) const
    {
        return { operand.words + index * operand.step, operand.stride };
    }
    DEVICE Strided<u32> array(u32 which) const
    {
        return number(launch.arrays[which]);
    }

    // Space for a working number. One of 2 N limbs takes two places.
    template <u32 LIMBS = N>
    DEVICE static auto scratch(u32 place)
    {
        if constexpr (bigint_fits_registers(N))
            return Registers<LIMBS>{};
        else
            return Strided<u32>{ static_cast<u32 *>(shared_memory()) + place * N * THREADS + threadIdx.x,
                                 THREADS };
    }
    DEVICE auto load(u32 which, u32 place) const
    {
        auto value = scratch(place);
        copy<N>(value, array(which));
        return value;
    }

    // Every warp reports, so that no branch depends on the numbers.
    DEVICE void report(u32 faults) const
    {
        faults = __reduce_or_sync(WHOLE_WARP, index < launch.count ? faults : 0);
        if (threadIdx.x % 32 == 0)
            atomicOr(launch.faults, faults);
    }
    DEVICE static u32 if_even(u32 lowest)
    {
        return BIGINT_EVEN_MODULUS & mask_of_zero(lowest & 1);
    }

    DEVICE void add() const
    {
        array(1)[0] = bigint::add<N>(array(0), array(2), array(3));
    }
    DEVICE void subtract() const
    {
        array(1)[0] = bigint::subtract<N>(array(0), array(2), array(3));
    }
    DEVICE void compare() const
    {
        array(0)[0] = u32(bigint::compare<N>(array(1), array(2)));
    }

    DEVICE void multiply() const
    {
        const Strided<u32> low = array(0);
        auto high = scratch(0);
        bigint::multiply<N>(low, high, load(1, 1), array(2));
        copy<N>(Strided<u32>{ &low[N], low.stride }, high);
    }

    DEVICE void square() const
    {
        auto wide = scratch<2 * N>(0);
        bigint::square<N>(wide, load(1, 2));
        copy<2 * N>(array(0), wide);
    }

    DEVICE void divide() const
    {
        auto rest = scratch(0), divisor = load(3, 1);
        report(BIGINT_ZERO_DIVISOR & equal<N>(divisor, Small{ 0 }));
        bigint::divide<N, 2 * N>(array(0), rest, array(2), divisor);
        copy<N>(array(1), rest);
    }

    DEVICE void montgomery_radix() const
    {
        auto result = scratch(0), n = load(1, 1);
        report(if_even(n[0]));
        radix_power<N>(result, 2 * N, n);
        copy<N>(array(0), result);
    }

    DEVICE void montgomery_multiply() const
    {
        auto result = scratch(0), a = load(1, 1), n = load(3, 2);
        report(if_even(n[0]) | (BIGINT_NOT_REDUCED & ~less<N>(a, n)));
        bigint::montgomery_multiply<N>(result, a, array(2), n, negated_inverse(n[0]));
        copy<N>(array(0), result);
    }

    DEVICE void montgomery_square() const
    {
        auto a = load(1, 0), n = load(2, 1);
        report(if_even(n[0]) | (BIGINT_NOT_REDUCED & ~less<N>(a, n)));
        bigint::montgomery_square<N>(a, scratch<2 * N>(2), n, negated_inverse(n[0]));
        copy<N>(array(0), a);
    }

    DEVICE void power() const
    {
        const Strided<u32> table = number(launch.tables);
        const Padded exponent{ array(2), launch.arrays[2].limbs };
        auto value = scratch(0), n = load(3, 1);
        auto wide = scratch<2 * N>(2);
        const u32 inverse = negated_inverse(n[0]);
        report(if_even(n[0]));

        radix_power<N>(wide, 2 * N, n);
        copy<N>(n, array(3));
        bigint::montgomery_multiply<N>(value, wide, Small{ 1 }, n, inverse);
        copy<N>(table, value);
        bigint::montgomery_multiply<N>(value, wide, array(1), n, inverse);
        montgomery_power<N>(value, wide, table, exponent, 32 * exponent.limbs, BIGINT_WINDOW, n, inverse);
        bigint::montgomery_multiply<N>(wide, value, Small{ 1 }, n, inverse);
        copy<N>(array(0), wide);
        copy<N << BIGINT_WINDOW>(table, Small{ 0 });
    }
};

#define BIGINT_KERNEL(name, operation, limbs)                                                                \
    KERNEL(bigint_threads(limbs), 1)                                                                         \
    gpuhsm_bigint_##name##_##limbs(const __grid_constant__ bigint_launch launch)                             \
    {                                                                                                        \
        Operation<limbs>{ launch }.name();                                                                   \
        if (bigint_shared_bytes(operation, limbs))                                                           \
            wipe_shared_memory(bigint_shared_bytes(operation, limbs), bigint_threads(limbs));                \
    }

#define BIGINT_EACH_OPERATION(F, limbs)                                                                      \
    F(add, GPUHSM_BIGINT_ADD, limbs)                                                                         \
    F(subtract, GPUHSM_BIGINT_SUBTRACT, limbs)                                                               \
    F(compare, GPUHSM_BIGINT_COMPARE, limbs)                                                                 \
    F(multiply, GPUHSM_BIGINT_MULTIPLY, limbs)                                                               \
    F(square, GPUHSM_BIGINT_SQUARE, limbs)                                                                   \
    F(divide, GPUHSM_BIGINT_DIVIDE, limbs)                                                                   \
    F(montgomery_radix, GPUHSM_BIGINT_MONTGOMERY_RADIX, limbs)                                               \
    F(montgomery_multiply, GPUHSM_BIGINT_MONTGOMERY_MULTIPLY, limbs)                                         \
    F(montgomery_square, GPUHSM_BIGINT_MONTGOMERY_SQUARE, limbs)                                             \
    F(power, GPUHSM_BIGINT_POWER, limbs)
#define BIGINT_EACH_KERNEL(F)                                                                                \
    BIGINT_EACH_OPERATION(F, 16)                                                                             \
    BIGINT_EACH_OPERATION(F, 32) BIGINT_EACH_OPERATION(F, 64) BIGINT_EACH_OPERATION(F, 128)

BIGINT_EACH_KERNEL(BIGINT_KERNEL)

// Neighbouring threads take neighbouring limbs of one number, which suits the host's side of the bus.
KERNEL(BIGINT_ALIGNMENT, 1) gpuhsm_bigint_move(const __grid_constant__ bigint_move move)
{
    const u32 word = blockIdx.x * BIGINT_ALIGNMENT + threadIdx.x;
    const u32 number = word / move.to.limbs, limb = word % move.to.limbs;
    if (number < move.count)
        move.to.words[limb * move.to.stride + number * move.to.step] =
            move.from.words ? move.from.words[limb * move.from.stride + number * move.from.step] : 0;
}
