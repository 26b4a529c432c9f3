// The whole private operation in one kernel, on the narrow tile: the fastest for any mix of many keys.
#include "gpu/kernels/rns/finish.cuh"

template <u32 SIZE>
struct NarrowPower {
    using Tile = NarrowTile<SIZE>;
    struct Digit {
        u32 of[2];
        DEVICE explicit Digit(u32 same) : of{ same, same }
        {
        }
    };

    Tile &tile;

    // Secret: index. It moves the address by multiples of 128 bytes, so a thread's banks stay the same.
    DEVICE static gpu_pair &entry(u32 index, u32 half)
    {
        return static_cast<gpu_pair *>(Tile::workspace())[(2 * index + half) * Tile::THREADS + threadIdx.x];
    }
    DEVICE static Halves entries(Digit digit)
    {
        return { { entry(digit.of[0], 0), entry(digit.of[1], 1) } };
    }
    DEVICE static void store(u32 index, const Halves &value)
    {
        entry(index, 0) = value.of[0];
        entry(index, 1) = value.of[1];
    }

    DEVICE Digit digit(u32 position, u32 window) const
    {
        Digit digit(0);
        for (u32 h = 0; h < 2; h++)
            digit.of[h] = exponent_digit(tile.key().exponents[h], position, window);
        return digit;
    }
    DEVICE void keep(u32 index)
    {
        store(index, tile.value);
    }
    DEVICE void fetch(Digit digit)
    {
        tile.value = entries(digit);
    }
    DEVICE void multiply_by_entry(Digit digit)
    {
        tile.multiply(entries(digit));
    }
    DEVICE void square()
    {
        tile.multiply(tile.value);
    }
};

template <u32 SIZE>
DEVICE void narrow(const gpu_launch &launch)
{
    const gpu_fragment host_words = read_host_words<SIZE>(launch);
    NarrowTile<SIZE> tile(launch);
    blind(tile, host_words);

    // The length of the longest prime in the block is public.
    const u32 bits = __reduce_max_sync(WHOLE_WARP, tile.key().prime_bits);
    NarrowPower<SIZE> power{ tile };
    power.store(0, tile.constant(&narrow_lane::one));
    ladder(power, min(bits - 1, gpu_prime_bits(SIZE) - 1) + 1, launch.window);

    finish(tile);
}

#define NARROW_KERNEL(size)                                                                                  \
    KERNEL(narrow_threads(size), narrow_least_blocks(size))                                                  \
    gpuhsm_narrow_##size(const __grid_constant__ gpu_launch launch)                                          \
    {                                                                                                        \
        narrow<size>(launch);                                                                                \
    }

NARROW_KERNEL(0)
NARROW_KERNEL(1)
NARROW_KERNEL(2)
