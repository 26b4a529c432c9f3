// A whole private operation in one work-group. It is compiled after number.cl and ladder.cuh, and
// gpu/rsa/portable.c defines the constants of gpu/rsa/layout.h and where each field of a slot lies, in words.
//
// A number as long as the modulus is "long": it has a word in every item, lowest first.

struct request {
    struct lane lane;
    __global const u32 *slot, *constants; // the latter are this side's
    u64 public_exponent;
};

DEVICE u32 constant_at(const struct request *request, u32 offset)
{
    return request->constants[offset + request->lane.limb];
}

DEVICE u32 swap_bytes(u32 word)
{
    return word << 24 | (word & 0xff00) << 8 | (word >> 8 & 0xff00) | word >> 24;
}

// Every item can then read every item's word, until the next call.
DEVICE __local const u32 *share(const struct lane *lane, u32 row, u32 word)
{
    meet();
    lane->room->table[row][lane->item] = word;
    meet();
    return lane->room->table[row];
}

// x / R mod p, for a long x below p q, whose upper half is therefore below p. The lower half adds at most p.
DEVICE u32 fold(const struct lane *lane, u32 x)
{
    __local const u32 *words = share(lane, 0, x);
    const u64 upper = words[LIMBS + lane->limb];
    return reduce(lane, upper + multiply_columns(lane, words[lane->limb], lane->limb == 0));
}

// In Montgomery form. The exponent is public, at least 2, and the same in the whole work-group.
DEVICE u32 raise_to_public(const struct lane *lane, u32 base, u64 exponent)
{
    u32 value = base, bit = 63 - (u32)clz(exponent | 2), owed = 0;
    ROLLED
    do {
        value = multiply(lane, value, owed ? base : value);
        bit -= !owed;
        owed = !owed & (u32)(exponent >> bit);
    } while (bit | owed);
    return value;
}

// With c the input and r a fresh random number, x = c r^e and y = c r^(e-1) give c^d = x^(d-1) y, which needs
// no inverse. The random words stand for r in Montgomery form. Returns c^d / q mod p, and c^d / p mod q.
DEVICE u32 exponentiate(const struct request *request, u32 input, u32 r)
{
    const struct lane *lane = &request->lane;
    const u32 c = multiply(lane, fold(lane, input), constant_at(request, AT_CUBE));
    const u32 y = multiply(lane, c, raise_to_public(lane, r, request->public_exponent - 1));

    struct power power = { lane, request->slot + AT_EXPONENTS + lane->side * EXPONENT_WORDS,
                           multiply(lane, y, r) };
    lane->room->table[0][lane->item] = constant_at(request, AT_ONE);
    // In whole bytes, so that the compiler sees that the ladder's loop always runs. PoCL would else copy all
    // after it.
    ladder(&power, (min(request->slot[AT_PRIME_BITS] - 1, 32U * LIMBS - 1) | 7) + 1, WINDOW);
    return multiply(lane, multiply(lane, power.value, y), constant_at(request, AT_COEFFICIENT));
}

// This item's column of the long product x y. It is below 2 LIMBS B.
DEVICE u64 product_column(const struct lane *lane, __local const u32 *x, __local const u32 *y)
{
    u64 column = 0;
    ROLLED
    for (u32 i = 0; i < LIMBS; i++) {
        const u32 j = lane->item - i;
        if (j < LIMBS)
            column += x[i] * y[j];
        if (j - 1 < LIMBS)
            column += mul_hi(x[i], y[j - 1]);
    }
    return column;
}

// From a = s / q mod p and b = s / p mod q, the long s = q a + p b mod p q.
DEVICE u32 recombine(const struct lane *lane, u32 share_of_result)
{
    __local const u32 *a = share(lane, 0, share_of_result), *b = a + LIMBS;
    __local const u32 *p = share(lane, 1, lane->prime), *q = p + LIMBS;
    const u32 modulus = reduce_columns(lane, product_column(lane, p, q), 0, lane->item, ITEMS);
    return reduce_columns(lane, product_column(lane, q, a) + product_column(lane, p, b), modulus, lane->item,
                          ITEMS);
}

// Zero in every item just if s < n and s^e = c modulo both primes. It starts from the words that will leave,
// and shares no intermediate value with the computation of s. The last term keeps a key of all zeros from
// passing.
DEVICE u32 find_objection(const struct request *request, u32 s, u32 c)
{
    const struct lane *lane = &request->lane;
    const u32 unit = lane->limb == 0;
    const u32 reduced = reduce_columns(lane, s, request->slot[AT_MODULUS + lane->item], lane->item, ITEMS);
    u32 value = multiply(lane, fold(lane, s), constant_at(request, AT_CUBE));
    value = raise_to_public(lane, value, request->public_exponent);
    value = multiply(lane, multiply(lane, value, unit), unit);
    return (reduced ^ s) | (value ^ fold(lane, c)) | ((lane->prime * lane->negated_inverse + 1) & -unit);
}

// As gpu_receipt_term.
DEVICE u64 receipt_term(u32 position, u32 word)
{
    return (u64)word * (GPU_RECEIPT_FACTOR * (2 * position + 1));
}

// Checks the result against the block, read afresh. Then writes the result, or zeros, and the receipt.
DEVICE void answer(const struct request *request, u32 result, volatile __global u32 *block,
                   __global u64 *receipt)
{
    const struct lane *lane = &request->lane;
    const u32 place = ITEMS - 1 - lane->item, input = block[place];
    __local const u32 *objections = share(lane, 0, find_objection(request, result, swap_bytes(input)));
    u32 any = 0;
    ROLLED
    for (u32 i = 0; i < ITEMS; i++)
        any |= objections[i];
    const u32 passed = high((u64)any - 1), output = swap_bytes(result) & passed;
    block[place] = output;

    const u64 terms =
        receipt_term(GPU_TERM_INPUT + place, input) + receipt_term(GPU_TERM_RESULT + place, output);
    __local const u32 *lows = share(lane, 0, (u32)terms), *highs = share(lane, 1, high(terms));
    if (lane->item == 0) {
        u64 sum = receipt_term(GPU_TERM_SERIAL, request->slot[AT_SERIAL]);
        ROLLED
        for (u32 i = 0; i < ITEMS; i++)
            sum += upsample(highs[i], lows[i]);
        *receipt = bitselect((u64)GPU_RECEIPT_FAILED, sum | 1, upsample(passed, passed));
    }
}

// `flight` holds `count` receipts, then as many blocks, blinds and slot numbers. A launch takes the
// requests from `first` on.
__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void
gpuhsm_portable(__global const u32 *slots, __global u64 *flight, u32 count, u32 first)
{
    __local struct room room;
    const u32 index = first + (u32)get_group_id(0);
    const u32 item = (u32)get_local_id(0), side = item / LIMBS, limb = item % LIMBS;
    __global u32 *blocks = (__global u32 *)(flight + count), *blinds = blocks + count * ITEMS;
    __global const u32 *slot = slots + blinds[count * GPU_BLIND_WORDS + index] % GPU_SLOTS * SLOT_WORDS;
    __global const u32 *constants = slot + AT_SIDES + side * SIDE_WORDS;
    const struct request request = {
        { &room, item, side, limb, constants[AT_PRIME + limb], constants[AT_NEGATED_INVERSE] },
        slot,
        constants,
        upsample(slot[AT_PUBLIC_EXPONENT + 1], slot[AT_PUBLIC_EXPONENT]),
    };
    __global u32 *block = blocks + index * ITEMS;
    const u32 r = limb < GPU_BLIND_WORDS ? blinds[index * GPU_BLIND_WORDS + limb] : 0;

    wipe(&request.lane);
    u32 share_of_result = exponentiate(&request, swap_bytes(block[ITEMS - 1 - item]), r);
#ifdef GPUHSM_TEST_FLIP
    // One bit of one half, in every odd request but those of the known-answer test.
    if (request.public_exponent != 65537 && index % 2 && side == index / 2 % 2 &&
        limb == index / 4 * 7 % LIMBS)
        share_of_result ^= 1U << index / 4 * 5 % 32;
#endif
    answer(&request, recombine(&request.lane, share_of_result), block, flight + index);
    wipe(&request.lane);
}
