/* Lehmer's form of the extended Euclidean algorithm (Knuth, volume 2, 4.5.2, algorithm L). */
#include "crypto/ec/inverse.h"

#include <stdlib.h>

/* No entry of a matrix exceeds the leading word that it came from, so their sums fit a long. */
enum { LEADING_BITS = 8 * sizeof(long) - 2 };

_Static_assert(sizeof(BN_ULONG) >= sizeof(long), "a matrix entry must fit a word");

/* Takes (first, second) to (a first + b second, c first + d second). */
struct matrix {
    long a, b, c, d;
};

struct pair {
    BIGNUM *first, *second;
};

/* As many of Euclid's steps as the leading words settle, whatever the bits below them are. */
static struct matrix steps_of(long first, long second)
{
    struct matrix m = { 1, 0, 0, 1 };
    while (second + m.c != 0 && second + m.d != 0) {
        long quotient = (first + m.a) / (second + m.c);
        if (quotient != (first + m.b) / (second + m.d))
            break;
        long remainder = first - quotient * second;
        m = (struct matrix){ m.c, m.d, m.a - quotient * m.c, m.b - quotient * m.d };
        first = second;
        second = remainder;
    }
    return m;
}

static bool find_steps(struct pair remainders, struct pair spare, struct matrix *steps)
{
    int bits = BN_num_bits(remainders.first);
    int shift = bits > LEADING_BITS ? bits - LEADING_BITS : 0;
    if (!BN_rshift(spare.first, remainders.first, shift) ||
        !BN_rshift(spare.second, remainders.second, shift))
        return false;
    *steps = steps_of((long)BN_get_word(spare.first), (long)BN_get_word(spare.second));
    return true;
}

static bool scale(BIGNUM *number, long factor)
{
    BN_set_negative(number, BN_is_negative(number) != (factor < 0));
    return BN_mul_word(number, (BN_ULONG)labs(factor));
}

static bool transform(struct pair pair, struct matrix m, struct pair spare)
{
    return BN_copy(spare.first, pair.first) && BN_copy(spare.second, pair.second) && scale(pair.first, m.a) &&
           scale(spare.second, m.b) && BN_add(pair.first, pair.first, spare.second) &&
           scale(spare.first, m.c) && scale(pair.second, m.d) &&
           BN_add(pair.second, pair.second, spare.first);
}

/* Takes (first, second) to (second, first - quotient second). */
static bool step(struct pair pair, const BIGNUM *quotient, BIGNUM *spare, BN_CTX *ctx)
{
    if (!BN_mul(spare, quotient, pair.second, ctx) || !BN_sub(pair.first, pair.first, spare))
        return false;
    BN_swap(pair.first, pair.second);
    return true;
}

/* Each remainder stays congruent to its cofactor times the number. */
static bool advance(struct pair remainders, struct pair cofactors, struct pair spare, BN_CTX *ctx)
{
    struct matrix steps;
    if (!find_steps(remainders, spare, &steps))
        return false;
    if (steps.b != 0)
        return transform(remainders, steps, spare) && transform(cofactors, steps, spare);
    return BN_div(spare.first, NULL, remainders.first, remainders.second, ctx) &&
           step(remainders, spare.first, spare.second, ctx) &&
           step(cofactors, spare.first, spare.second, ctx);
}

static struct pair pair_get(BN_CTX *ctx)
{
    BIGNUM *first = BN_CTX_get(ctx);
    return (struct pair){ first, BN_CTX_get(ctx) };
}

bool inverse_of_public(BIGNUM *inverse, const BIGNUM *number, const BIGNUM *modulus, BN_CTX *ctx)
{
    BN_CTX_start(ctx);
    struct pair remainders = pair_get(ctx);
    struct pair cofactors = pair_get(ctx);
    struct pair spare = pair_get(ctx);
    bool done = spare.second && BN_copy(remainders.first, modulus) && BN_copy(remainders.second, number) &&
                BN_one(cofactors.second);
    while (done && !BN_is_zero(remainders.second))
        done = advance(remainders, cofactors, spare, ctx);
    done = done && BN_is_one(remainders.first) && BN_nnmod(inverse, cofactors.first, modulus, ctx);
    BN_CTX_end(ctx);
    return done;
}
