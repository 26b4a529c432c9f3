/*
 * An exponent is written as a sum of digit 2^i, with at most one digit at each i. A digit is the exponent of
 * a table entry, and is named by the step that multiplies by it, so 0 stands for none.
 *
 * No branch or address here depends on a secret; tests/gpu/timing/recoding.sh checks that of the compiled
 * code. The inner loops have fixed lengths so that the compiler vectorises them.
 */
#include "gpu/rsa/schedule.h"

#include "common/secret.h"

#include <string.h>

enum {
    TRIES = 4,
    EXTRA_BITS = 2, /* for up to TRIES - 1 times the prime */
    MOST_BITS = 32 * GPU_MAX_PRIME_WORDS + EXTRA_BITS,
    STATES = 800, /* more than the largest digit */
    HALF = STATES / 2,
    UNREACHABLE = 4000, /* a cost that no path has, and that can be multiplied by four */
    BITS_TO_A_ROW = 8,
    PLACES = 16 * WIDE_SCHEDULE_WORDS,
    LONGEST_MOVE = 1024,
};

/* Masks are all ones or zero. The arguments are not negative. */
static int16_t mask_below(int a, int b)
{
    return (int16_t)((int16_t)(a - b) >> 15);
}

static int16_t mask_equal(int a, int b)
{
    return mask_below(a ^ b, 1);
}

static int16_t choose(int16_t mask, int a, int b)
{
    return (int16_t)(b ^ ((a ^ b) & mask));
}

static int16_t least(int16_t a, int16_t b)
{
    return choose(mask_below(a, b), a, b);
}

/* Hides a mask from the optimiser, which would otherwise make two loops of one and branch between them. */
static int16_t opaque(int16_t mask)
{
    __asm__("" : "+r"(mask));
    return mask;
}

static int16_t bit_of(const uint32_t *words, uint32_t i)
{
    return (int16_t)(words[i / 32] >> i % 32 & 1);
}

/* ---- From digits to steps */

/* Digits by their bits, until lay_out turns them into steps. It reads the zeros before them. */
struct places {
    int16_t room[LONGEST_MOVE + PLACES];
};

static int16_t *digits_in(struct places *places)
{
    return places->room + LONGEST_MOVE;
}

/*
 * Counted from the end of the schedule, the digit at bit i is step i plus the number of digits below it, and
 * all other steps square. The digits move to their places by one bit of that distance at a time, the highest
 * first, so that none lands on another.
 */
static void lay_out(struct places *places, uint32_t steps, struct wide_schedule *schedule)
{
    int16_t *digits = digits_in(places), below = 0, moved[16];
    for (uint32_t i = 0; i < steps; i++) {
        const int16_t present = opaque(mask_below(0, digits[i]));
        digits[i] = (int16_t)((4 * below + digits[i]) & present);
        below = (int16_t)(below - present);
    }
    for (int move = LONGEST_MOVE; move; move /= 2)
        for (size_t word = steps / 16 + 1; word--;) {
            int16_t *to = digits + 16 * word;
            const int16_t *from = to - move, flag = (int16_t)(4 * move);
            for (int i = 0; i < 16; i++)
                moved[i] = (int16_t)((to[i] & mask_equal(to[i] & flag, 0)) |
                                     (from[i] & ~mask_equal(from[i] & flag, 0)));
            memcpy(to, moved, sizeof moved);
        }
    *schedule = (struct wide_schedule){ 0 };
    for (uint32_t i = 0; i < steps; i++)
        schedule->words[i / 16] |= (uint32_t)(digits[steps - 1 - i] & 3) << i % 16 * 2;
    secret_wipe(moved, sizeof moved);
    secret_wipe(places, sizeof *places);
}

/* Sliding windows of two bits, so that at most every other bit has a digit. */
void schedule_make_plain(uint32_t bits, const uint32_t *exponent, struct wide_schedule *schedule)
{
    struct places places = { 0 };
    int16_t taken = 0;
    for (uint32_t i = 0; i < bits; i++) {
        taken = opaque((int16_t)(-bit_of(exponent, i) & ~taken));
        digits_in(&places)[i] = (int16_t)((1 + (i + 1 < bits ? bit_of(exponent, i + 1) : 0)) & taken);
    }
    lay_out(&places, wide_schedule_steps(0, bits, false), schedule);
}

/* ---- The shortest path */

/*
 * The state before bit i is a borrow c: what is left to write is (exponent >> i) - c. If that is even, the
 * next borrow is (c - bit) / 2. If it is odd, it takes a digit g, and the next borrow is (c - bit + g) / 2.
 * The Viterbi algorithm finds the path from borrow 0 to borrow 0 that has the fewest steps.
 */
struct schedule_search {
    uint32_t exponent[GPU_MAX_PRIME_WORDS + 1];
    int16_t rest[MOST_BITS + 1]; /* exponent >> i, or STATES if that is less */
    int16_t costs[1 + STATES];   /* [1 + c] */
    int16_t shifted[STATES];     /* [1 + c - bit] */
    int16_t odd[3 * HALF];       /* [HALF + (1 + c - bit) / 2], for those that take a digit; times four */
    int16_t best[STATES];        /* 4 cost + digit */
    uint16_t choices[MOST_BITS / BITS_TO_A_ROW + 1][STATES]; /* the last digit on the way to each state */
    int16_t digits[MOST_BITS];
    struct places kept;
};

size_t schedule_search_bytes(void)
{
    return sizeof(struct schedule_search);
}

/* Fills values[step] with what each step adds to the exponent, by the chains that make the table. */
static void find_digit_values(uint32_t size, int values[WIDE_MOST_ENTRIES + 1])
{
    int value = values[1] = 1;
    values[0] = 0;
    for (uint32_t entry = 1; entry < wide_entries(size); entry++) {
        for (uint64_t chain = wide_table_chain(size, entry, true); chain; chain >>= 4)
            value += chain % 4 ? values[chain % 4] : value;
        values[entry + 1] = value;
    }
}

static void offer_digit(int16_t *restrict best, const int16_t *restrict costs, int16_t price)
{
    for (int c = 0; c < STATES; c++)
        best[c] = least(best[c], (int16_t)(costs[c] + price));
}

/* Takes the costs past bit i. A cost counts the digits, less the squarings that are saved at the top. */
static void advance(struct schedule_search *s, uint32_t i, bool near_top, uint32_t entries, const int *values)
{
    const int16_t set = opaque((int16_t)-bit_of(s->exponent, i));
    for (int c = 0; c < STATES; c++)
        s->shifted[c] = choose(set, s->costs[c + 1], s->costs[c]);
    for (int j = 0; j < HALF; j++) {
        s->odd[HALF + j] = (int16_t)(4 * s->shifted[2 * j]);
        s->best[j] = (int16_t)(4 * s->shifted[2 * j + 1]);
        s->best[HALF + j] = 4 * UNREACHABLE;
    }
    for (uint32_t step = 1; step <= entries; step++)
        offer_digit(s->best, s->odd + HALF - values[step] / 2, (int16_t)(4 + step));

    const uint32_t row = i / BITS_TO_A_ROW;
    const uint16_t place = (uint16_t)(1U << i % BITS_TO_A_ROW * 2);
    for (int c = 0; c < STATES; c++) {
        s->choices[row][c] |= (uint16_t)((s->best[c] & 3) * place);
        s->costs[1 + c] = (int16_t)(s->best[c] >> 2);
    }
    if (near_top)
        for (int c = 0; c < STATES; c++)
            s->costs[1 + c] = (int16_t)(s->costs[1 + c] + mask_equal(c, opaque(s->rest[i + 1])));
}

/* Finds the digits of the search's exponent, and returns the steps that they need. */
static int16_t find_digits(struct schedule_search *s, uint32_t size, uint32_t count)
{
    enum { TOP_BITS = 64 }; /* only these count saved squarings, which keeps the costs positive */
    int values[WIDE_MOST_ENTRIES + 1];
    find_digit_values(size, values);
    s->rest[count] = 0;
    for (uint32_t i = count; i--;)
        s->rest[i] = least((int16_t)(2 * s->rest[i + 1] + bit_of(s->exponent, i)), STATES);
    for (int c = 0; c <= STATES; c++)
        s->costs[c] = c == 1 ? TOP_BITS : UNREACHABLE;
    for (int j = 0; j < 3 * HALF; j++)
        s->odd[j] = 4 * UNREACHABLE;
    memset(s->choices, 0, (count / BITS_TO_A_ROW + 1) * sizeof *s->choices);
    for (uint32_t i = 0; i < count; i++)
        advance(s, i, i + TOP_BITS >= count, wide_entries(size), values);

    int16_t borrow = 0, begun = 0, steps = 0;
    for (uint32_t i = count; i--;) {
        uint16_t choices = 0;
        for (int c = 0; c < STATES; c++)
            choices |= (uint16_t)(s->choices[i / BITS_TO_A_ROW][c] & mask_equal(c, borrow));
        const int16_t digit = s->digits[i] = (int16_t)(choices >> i % BITS_TO_A_ROW * 2 & 3);
        const int16_t present = opaque(mask_below(0, digit));
        borrow = (int16_t)(2 * borrow + bit_of(s->exponent, i));
        for (uint32_t step = 1; step <= wide_entries(size); step++)
            borrow = (int16_t)(borrow - (values[step] & opaque(mask_equal(digit, (int)step))));
        steps = (int16_t)(steps - begun - present);
        begun = (int16_t)(begun | present);
    }
    return steps;
}

/* Every try is made, and the last one that fits is kept. */
bool schedule_recode(uint32_t size, uint32_t bits, const uint32_t *exponent, const uint32_t *prime,
                     struct schedule_search *search, struct wide_schedule *schedule)
{
    const uint32_t count = bits + EXTRA_BITS, steps = wide_schedule_steps(size, bits, true);
    int16_t found = 0, *kept = digits_in(&search->kept);
    for (uint32_t multiple = 0; multiple < TRIES; multiple++) {
        uint64_t carry = 0;
        for (uint32_t i = 0; i < GPU_MAX_PRIME_WORDS; i++, carry >>= 32) {
            carry += exponent[i] + (uint64_t)multiple * (prime[i] - (i == 0));
            search->exponent[i] = (uint32_t)carry;
        }
        search->exponent[GPU_MAX_PRIME_WORDS] = (uint32_t)carry;

        const int16_t fits = opaque(mask_below(find_digits(search, size, count), (int)steps + 1));
        for (uint32_t i = 0; i < count; i++)
            kept[i] = choose(fits, search->digits[i], kept[i]);
        found = (int16_t)(found | fits);
    }
    lay_out(&search->kept, steps, schedule);
    return found & 1;
}
