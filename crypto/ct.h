/* Decisions on secrets without branches or secret addresses.
 * A mask is all ones for true and zero for false. */
#ifndef CRYPTO_CT_H
#define CRYPTO_CT_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Hides a value from the optimiser, which would otherwise turn masks back into branches. */
static inline size_t ct_opaque(size_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

static inline size_t ct_mask_top_bit(size_t value)
{
    return ct_opaque(0 - (ct_opaque(value) >> (sizeof(value) * CHAR_BIT - 1)));
}

/* Both values are below SIZE_MAX / 2. */
static inline size_t ct_mask_less(size_t a, size_t b)
{
    return ct_mask_top_bit(ct_opaque(a) - ct_opaque(b));
}

static inline size_t ct_mask_zero(size_t value)
{
    return ct_mask_top_bit(~value & (value - 1));
}

static inline size_t ct_mask_equal(size_t a, size_t b)
{
    return ct_mask_zero(a ^ b);
}

static inline size_t ct_select(size_t mask, size_t if_true, size_t if_false)
{
    return if_false ^ (ct_opaque(mask) & (if_true ^ if_false));
}

/* Secret: both contents. Public: size. */
static inline size_t ct_mask_same_bytes(const uint8_t *a, const uint8_t *b, size_t size)
{
    size_t difference = 0;

    for (size_t i = 0; i < size; i++)
        difference = ct_opaque(difference | (size_t)(a[i] ^ b[i]));
    return ct_mask_zero(difference);
}

/*
 * Moves the last kept bytes to the front and zeroes the rest, by one pass for each bit of the distance.
 * Secret: kept, which is at most size, and the contents. Public: size.
 */
static inline void ct_keep_tail(uint8_t *bytes, size_t size, size_t kept)
{
    size_t distance = size - kept;

    for (size_t step = 1; step <= size; step <<= 1) {
        size_t stay = ct_mask_zero(distance & step);

        for (size_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)ct_select(stay, bytes[i], i + step < size ? bytes[i + step] : 0);
    }
}

#endif
