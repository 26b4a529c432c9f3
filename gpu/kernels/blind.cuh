// The start of a private operation: from a request's block to two blinded numbers.
#ifndef GPU_KERNELS_BLIND_CUH
#define GPU_KERNELS_BLIND_CUH

#include "gpu/kernels/convert.cuh"

// Raises the tile's value, in Montgomery form, to a public exponent that may differ between requests.
template <u32 SIZE>
DEVICE void raise_to_public(NarrowTile<SIZE> &tile, u64 exponent)
{
    u64 any = exponent | __shfl_xor_sync(WHOLE_WARP, exponent, 1);
    any |= __shfl_xor_sync(WHOLE_WARP, any, 2);
    const Halves base = tile.value;
    auto factor = [&](int bit) { return exponent >> bit & 1 ? base : tile.constant(&narrow_lane::one); };

    int bit = 63 - __clzll(static_cast<long long>(any | 1));
    tile.value = factor(bit);
    ROLLED
    while (bit--) {
        tile.multiply(tile.value);
        if (any >> bit & 1)
            tile.multiply(factor(bit));
    }
}

// With c the block and r a fresh random number, x = c r^e and y = c r^(e-1) give c^d = x^(d-1) y, which needs
// no inverse. Leaves x in the tile, in Montgomery form, and returns the unblinder y / q mod p (and y / p mod
// q).
template <u32 SIZE>
DEVICE Halves blind(NarrowTile<SIZE> &tile)
{
    constexpr u32 WORDS = gpu_block_words(SIZE);
    const Converter<SIZE> converter{ tile };
    converter.load_blocks();
    for (u32 i = threadIdx.x; i < NARROW_REQUESTS * WORDS; i += tile.THREADS) {
        const u32 *random = tile.launch.blinds + tile.request_at(i / WORDS) * GPU_BLIND_WORDS;
        converter.room.inputs[i / WORDS * 2][i % WORDS] = i % WORDS < GPU_BLIND_WORDS ? random[i % WORDS] : 0;
    }
    const Halves inputs = converter.from_words();

    // The random words stand for r in Montgomery form, so r itself is as long as the prime.
    tile.value = both(inputs.of[0]);
    raise_to_public(tile, tile.key.public_exponent - 1);
    const Halves mask = tile.value;

    tile.value = both(inputs.of[1]);
    tile.multiply(tile.unit()); // c < p q, so c / M is far below either prime
    tile.multiply(mask);
    tile.multiply(tile.constant(&narrow_lane::cube));
    const Halves y = tile.value;

    tile.multiply(tile.constant(&narrow_lane::coefficient));
    const Halves unblinder = tile.value;
    tile.value = y;
    tile.multiply(both(inputs.of[0]));
    return unblinder;
}

#endif
