// The narrow kernels with textbook leaks put in, to show that the timing test and the check of the machine
// code can fail. The results are still right. It is never part of the module.
#include "gpu/kernels/ladder.cuh"

template <class Power>
struct LeakyPower : Power {
    // Skips a multiplication by one, and looks the digit up in global and in local memory.
    DEVICE void multiply_by_entry(typename Power::Digit digit)
    {
        const u32 zero = this->tile.launch.count >> 31; // which the compiler cannot know
        u32 local[32] = {};
        const volatile u32 *global = this->tile.launch.tables->to_words.corrections;
        local[digit.of[0] % 32] = global[digit.of[1]];
        const u32 any =
            __reduce_or_sync(WHOLE_WARP, digit.of[0] | digit.of[1] | (local[digit.of[1] % 32] & zero));
        if (any)
            Power::multiply_by_entry(digit);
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

#define ladder leaky_ladder
#include "gpu/kernels/narrow.cu"
