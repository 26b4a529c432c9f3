// Montgomery arithmetic with one 32-bit limb for each work-item, after Kaihara's "Implementation of RSA 2048
// on GPUs". A work-group holds one number modulo each prime. Its items talk only through local memory and
// barriers, so nothing assumes a warp. B is 2^32 and R is B^LIMBS.
//
// gpu/rsa/portable.c defines LIMBS, WINDOW and UNROLLED_STEPS. Every number here is secret, and none steers a
// branch or an address.

typedef uint u32;
typedef ulong u64;

#define DEVICE __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED_BY(count) PRAGMA(unroll count)
#define UNROLLED PRAGMA(unroll)
#define ROLLED UNROLLED_BY(1)

#define ITEMS (2 * LIMBS)
#define ENTRIES (1 << WINDOW)

// The fields take turns, so that a barrier always lies between the last read of one and the next write to it.
struct room {
    uint2 highs[ITEMS];
    u32 operand[ITEMS];
    u32 lows[2][2][LIMBS + 2]; // [parity of the step][half]; zeros above the top limb
    u32 carries[2][ITEMS];
    u32 table[ENTRIES][ITEMS];
};

struct lane {
    __local struct room *room;
    u32 item, side, limb; // side 0 works modulo p, and side 1 modulo q
    u32 prime;            // this limb of it
    u32 negated_inverse;  // of the prime, modulo B
};

DEVICE void meet(void)
{
    barrier(CLK_LOCAL_MEM_FENCE);
}

DEVICE u32 high(u64 x)
{
    return (u32)(x >> 32);
}

// Bits 0 and 1 say whether a stretch of limbs makes a carry, in each of two sums. Bits 2 and 3 say whether it
// passes one on. Returns the row in which each item has the flags of its own limb and all below it.
DEVICE __local const u32 *look_ahead(const struct lane *lane, u32 flags, u32 place, u32 width)
{
    u32 row = 0;
    UNROLLED
    for (u32 span = 1; span < width; span *= 4, row ^= 1) {
        lane->room->carries[row][lane->item] = flags;
        meet();
        UNROLLED
        for (u32 distance = span; distance < 4 * span; distance += span) {
            // Past the end of the number it reads limb 0 again, which adds nothing.
            const u32 below = lane->room->carries[row][lane->item - min(distance, place)];
            flags = (flags | (flags >> 2 & below)) & (below | 3);
        }
    }
    lane->room->carries[row][lane->item] = flags;
    meet();
    return lane->room->carries[row];
}

// Turns a carry-save number t of `width` columns, each below 2^63, into the limbs of t mod m. It needs t < 2
// m, or m = 0 and t < B^width. The carries of t and of t + B^width - m are resolved side by side. The second
// is below 2 B^width, and overflows just if t >= m.
DEVICE u32 reduce_columns(const struct lane *lane, u64 column, u32 modulus, u32 place, u32 width)
{
    const u32 item = lane->item, previous = item - min(place, 1U), top = item - place + width - 1;
    const u32 has_previous = -min(place, 1U);
    const u64 less = column + ~modulus + (place == 0);
    lane->room->highs[item] = (uint2)(high(column), high(less));
    meet();

    // A sum that overflows here is then below B - 1, so it cannot also pass a carry on.
    const uint2 highs = lane->room->highs[previous];
    const u64 x = (u64)(u32)column + (highs.x & has_previous), y = (u64)(u32)less + (highs.y & has_previous);
    const u32 overflow = lane->room->highs[top].y;
    const u32 flags = high(x) | high(y) << 1 | high((u64)(u32)x + 1) << 2 | high((u64)(u32)y + 1) << 3;
    __local const u32 *carries = look_ahead(lane, flags, place, width);

    const u32 carry = carries[previous] & has_previous, subtract = -(overflow + (carries[top] >> 1 & 1));
    const u32 whole = (u32)x + (carry & 1), difference = (u32)y + (carry >> 1 & 1);
    return whole ^ ((whole ^ difference) & subtract);
}

DEVICE u32 reduce(const struct lane *lane, u64 column)
{
    return reduce_columns(lane, column, lane->prime, lane->limb, LIMBS);
}

// The columns of a number that is congruent to a b / R and below a b / R + p. Each step adds a times a limb
// of b, and the multiple of p that clears the lowest limb, and shifts by a limb. An item keeps its high words
// as its carry, and hands its low word down.
//
// Nothing overflows: a carry is at most 2 (B - 1), and (B - 1)^2 + 2 (B - 1) = B^2 - 1.
DEVICE u64 multiply_columns(const struct lane *lane, u32 a, u32 b)
{
    __local struct room *room = lane->room;
    const u32 limb = lane->limb, side = lane->side;
    u64 carry = 0;
    u32 low = 0;
    room->operand[lane->item] = b;
    meet();
    UNROLLED_BY(UNROLLED_STEPS)
    for (u32 step = 0; step < LIMBS; step++) {
        // Item 0's low word is always zero. It sends its share of the next quotient digit instead, so that
        // every item can work that digit out, and a step needs only one barrier.
        __local u32 *lows = room->lows[step % 2][side];
        const u64 product = (u64)a * room->operand[side * LIMBS + step] + carry;
        lows[limb] = limb ? low : (u32)product;
        meet();
        const u32 quotient = (lows[0] + lows[1]) * lane->negated_inverse;
        const u64 sum = (u64)lane->prime * quotient + (u32)product + lows[limb + 1];
        low = (u32)sum;
        carry = (u64)high(product) + high(sum);
    }
    room->lows[0][side][limb] = low;
    meet();
    return carry + room->lows[0][side][limb + 1];
}

// a b / R mod p, for a b < p R.
DEVICE u32 multiply(const struct lane *lane, u32 a, u32 b)
{
    return reduce(lane, multiply_columns(lane, a, b));
}

// Local memory outlives a kernel, so it ends with this. It also begins with it, for the zeros in `lows`.
DEVICE void wipe(const struct lane *lane)
{
    volatile __local u32 *words = (volatile __local u32 *)lane->room;
    meet();
    ROLLED
    for (u32 i = lane->item; i < sizeof(struct room) / 4; i += ITEMS)
        words[i] = 0;
    meet();
}

// ---- What the ladder needs

struct power {
    const struct lane *lane;
    __global const u32 *exponent;
    u32 value;
};

DEVICE u32 power_digit(const struct power *power, u32 position, u32 window)
{
    __global const u32 *word = power->exponent + position / 32;
    return (u32)(upsample(word[1], word[0]) >> position % 32) & ((1U << window) - 1);
}

// OpenCL says nothing of banks, so every entry is read. Volatile keeps the compiler from skipping any.
DEVICE u32 power_entry(const struct power *power, u32 digit)
{
    volatile __local const u32 *entries = &power->lane->room->table[0][power->lane->item];
    u32 entry = 0;
    for (u32 i = 0; i < ENTRIES; i++)
        entry |= entries[i * ITEMS] & -(((i ^ digit) - 1) >> 31);
    return entry;
}

#define power_step_digit(position, window) power_digit(power, position, window)
#define power_step_keep(entry) (power->lane->room->table[entry][power->lane->item] = power->value)
#define power_step_fetch(digit) (power->value = power_entry(power, digit))
#define power_step_multiply_by_entry(digit)                                                                  \
    (power->value = multiply(power->lane, power->value, power_entry(power, digit)))
#define power_step_square() (power->value = multiply(power->lane, power->value, power->value))
