// The narrow and latency kernels with textbook leaks put in, to show that the timing test and the check of
// the machine code can fail. The results are still right. It is never part of the module.
#include "gpu/kernels/rns/latency_tile.cuh"
#include "gpu/kernels/types.cuh"

template <class Power>
struct LeakyPower : Power {
    using Digit = typename Power::Digit;

    // Looks the digit up in global and in local memory.
    DEVICE void fetch(Digit digit)
    {
        const u32 zero = this->tile.launch.count >> 31; // which the compiler cannot know
        const volatile u32 *global = this->tile.launch.tables->to_words.corrections;
        u32 local[32] = {};
        local[digit.of[0] % 32] = global[digit.of[1]];
        digit.of[0] |= local[digit.of[1] % 32] & zero;
        Power::fetch(digit);
    }

    // Takes as long as square and multiply: one product for each bit that is set.
    DEVICE void multiply_by_entry(Digit digit)
    {
        ROLLED
        for (int left = __popc(digit.of[0] | digit.of[1]); left; left--)
            Power::multiply_by_entry(left == 1 ? digit : Digit(0));
    }
};

template <class Power>
DEVICE void leaky_ladder(Power &power, u32 bits, u32 window)
{
    LeakyPower<Power> leaky{ power };
    ladder(leaky, bits, window);

    // Stands for reductions that only some inputs need.
    ROLLED
    for (int extra = __popc(power.tile.launch.blocks[1]); extra; extra--)
        power.multiply_by_entry(typename Power::Digit(0));
}

// Multiplies by one for each bit that is set in either exponent, or in two words of the input. The steps are
// short, so each bit costs four.
template <class Tile>
DEVICE u32 leaky_raise(const Tile &tile, u32 a, u32 b, u32 x)
{
    u32 power = raise_to_private(tile, a, b, x);
    int bits = __popc(tile.launch.blocks[1]) + __popc(tile.launch.blocks[2]);
    for (u32 i = 0; i < GPU_MAX_PRIME_WORDS; i++)
        bits += __popc(tile.key().exponents[0][i] | tile.key().exponents[1][i]);
    const u32 one = tile.constant(&narrow_lane::one);
    ROLLED
    for (int extra = 4 * bits; extra; extra--)
        power = tile.multiply(power, one);
    return power;
}

#define ladder leaky_ladder
#define raise_to_private leaky_raise
#include "gpu/kernels/rns/latency.cu"
#include "gpu/kernels/rns/narrow.cu"
