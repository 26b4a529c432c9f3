// The start of a private operation: from a request's block to two blinded numbers.
#ifndef GPU_KERNELS_RNS_BLIND_CUH
#define GPU_KERNELS_RNS_BLIND_CUH

#include "gpu/kernels/rns/convert.cuh"

// Raises the tile's value, in Montgomery form, to the public exponent less `deficit`, which is 0 or 1. The
// exponents may differ between requests, and steer branches.
template <u32 SIZE>
DEVICE void raise_to_public(NarrowTile<SIZE> &tile, u32 deficit)
{
    const u64 own = tile.key().public_exponent - deficit;
    const u64 any =
        join_words(__reduce_or_sync(WHOLE_WARP, u32(own)), __reduce_or_sync(WHOLE_WARP, u32(own >> 32)));
    auto factor = [&](int bit) {
        const bool set = (tile.key().public_exponent - deficit) >> bit & 1;
        return set ? tile.parked(PARKED_BASE) : tile.constant(&narrow_lane::one);
    };

    int bit = 63 - __clzll(static_cast<long long>(any | 1));
    tile.parked(PARKED_BASE) = tile.value;
    tile.value = factor(bit);
    ROLLED
    while (bit--) {
        tile.multiply(tile.value);
        if (any >> bit & 1)
            tile.multiply(factor(bit));
    }
}

// With c the block and r a fresh random number, x = c r^e and y = c r^(e-1) give c^d = x^(d-1) y, which needs
// no inverse. Leaves x in the tile, in Montgomery form, and parks the unblinder y / q mod p (and y / p mod
// q).
template <u32 SIZE>
DEVICE void blind(NarrowTile<SIZE> &tile, gpu_fragment host_words)
{
    const Converter<SIZE> converter{ tile };
    converter.store_blocks(host_words);
    converter.store_blinds(host_words);
    const Halves &inputs = tile.parked(PARKED_INPUTS) = converter.from_words();

    // The random words stand for r in Montgomery form, so r itself is as long as the prime.
    tile.value = both(inputs.of[0]);
    raise_to_public(tile, 1);
    Halves &waiting = tile.parked(PARKED_BASE) = tile.value;

    tile.value = both(inputs.of[1]);
    tile.multiply(tile.unit()); // c < p q, so c / M is far below either prime
    tile.multiply(waiting);
    tile.multiply(tile.constant(&narrow_lane::cube));
    waiting = tile.value; // y

    tile.multiply(tile.constant(&narrow_lane::coefficient));
    tile.parked(PARKED_UNBLINDER) = tile.value;
    tile.value = waiting;
    tile.multiply(both(inputs.of[0]));
}

#endif
