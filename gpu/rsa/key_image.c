#include "gpu/rsa/key_image.h"

#include "common/secret.h"
#include "gpu/rsa/residue.h"

#include <endian.h>

/* The numbers that go with one prime. M is the narrow tile's, W the wide tile's. */
enum number { PRIME, OTHER_PRIME, COEFFICIENT, M_ONE, M_CUBE, W_ONE, NUMBERS };

struct half {
    uint32_t count; /* of words in a number */
    uint32_t words[GPU_MAX_PRIME_WORDS][NUMBERS];
    uint32_t residues[2 * GPU_MAX_CHANNELS][NUMBERS]; /* not scaled */
    uint32_t staging[GPU_MAX_PRIME_WORDS];
};

/* Secret: value. Public: factor and m. */
static uint32_t times(uint32_t value, uint32_t factor, uint32_t m)
{
    return residue_multiply_fully(value, modular_shift(factor, 32, m), modulus_of(m));
}

/* B / value modulo m, by Fermat's theorem. Secret: value. Public: m. */
static uint32_t invert(uint32_t value, uint32_t m)
{
    const struct gpu_modulus modulus = modulus_of(m);
    uint32_t power = modular_shift(1, 32, m);
    value = times(value, power, m);
    for (uint32_t exponent = m - 2; exponent; exponent /= 2, value = residue_multiply(value, value, modulus))
        if (exponent % 2)
            power = residue_multiply_fully(value, power, modulus);
    return power;
}

/* Horner's rule from the lowest word, dividing by B at each step instead of by the modulus. */
static void find_residues(struct half *half, const struct basis *basis)
{
    for (uint32_t channel = 0; channel < 2 * basis->channels; channel++) {
        const uint32_t m = basis->moduli[channel];
        const uint32_t undo = modular_power(modular_shift(1, 32, m), half->count + 1, m);
        const struct gpu_modulus modulus = modulus_of(m);
        uint32_t *residues = half->residues[channel];
        for (int number = 0; number < NUMBERS; number++)
            residues[number] = 0;
        for (uint32_t i = 0; i < half->count; i++)
            for (int number = 0; number < NUMBERS; number++)
                residues[number] =
                    residue_reduce((uint64_t)residues[number] + half->words[i][number], modulus);
        for (int number = 0; number < NUMBERS; number++)
            residues[number] = residue_multiply_fully(residues[number], undo, modulus);
    }
}

static struct gpu_pair pair_of(const struct half *half, const struct basis *basis, uint32_t i,
                               enum number number)
{
    const uint32_t j = basis->channels + i;
    return (struct gpu_pair){ half->residues[i][number],
                              times(half->residues[j][number], basis->scales[j], basis->moduli[j]) };
}

static void fill_narrow(struct half *half, const struct basis *basis, struct narrow_lane *lanes)
{
    find_residues(half, basis);
    for (uint32_t i = 0, j = basis->channels; i < basis->channels; i++, j++) {
        const uint32_t m = basis->moduli[i], n = basis->moduli[j], *in_m = half->residues[i];
        const uint32_t *in_n = half->residues[j], b_over_m = modular_shift(basis->other_inverses[j], 32, n);
        const uint32_t b_over_cofactor = modular_shift(basis->cofactor_inverses[i], 32, m);
        struct narrow_lane *lane = &lanes[i];

        lane->inverse = invert(in_m[PRIME], m);
        lane->to_digit = times(lane->inverse, m - b_over_cofactor, m);
        lane->quotient_scale = times(in_n[PRIME], modular_product(b_over_m, basis->scales[j], n), n);
        lane->quotient_scale_high = times(lane->quotient_scale, 1U << 16, n);
        lane->one = pair_of(half, basis, i, M_ONE);
        lane->cube = pair_of(half, basis, i, M_CUBE);
        lane->wide_one = pair_of(half, basis, i, W_ONE);
        lane->coefficient = pair_of(half, basis, i, COEFFICIENT);
        lane->minus_one.m = times(in_m[PRIME] + m - 1, 1, m);
        lane->minus_one.n = times(in_n[PRIME] + n - 1, basis->scales[j], n);
        lane->lift.m =
            times(in_m[OTHER_PRIME], modular_product(b_over_cofactor, basis->other_inverses[i], m), m);
        lane->lift.n = times(in_n[OTHER_PRIME], b_over_m, n);
    }
}

static void fill_wide(struct half *half, const struct basis *basis, struct wide_lane *lanes)
{
    find_residues(half, basis);
    for (uint32_t i = 0; i < basis->channels; i++) {
        const uint32_t m = basis->moduli[i];
        struct wide_lane *lane = &lanes[i];

        lane->to_digit[0] = times(invert(half->residues[i][PRIME], m), m - basis->cofactor_inverses[i], m);
        for (int byte = 1; byte < 4; byte++)
            lane->to_digit[byte] = times(lane->to_digit[byte - 1], 256, m);
        lane->prime = half->residues[basis->channels + i][PRIME];
        lane->one = pair_of(half, basis, i, W_ONE);

        lane->leave = pair_of(half, basis, i, M_ONE);
    }
}

bool key_image_words(const BIGNUM *number, uint32_t *words, uint32_t count)
{
    if (BN_bn2lebinpad(number, (unsigned char *)words, (int)(4 * count)) < 0)
        return false;
    for (uint32_t i = 0; i < count; i++)
        words[i] = le32toh(words[i]);
    return true;
}

static bool set_number(struct half *half, enum number number, const BIGNUM *value)
{
    if (!key_image_words(value, half->staging, half->count))
        return false;
    for (uint32_t i = 0; i < half->count; i++)
        half->words[i][number] = half->staging[i];
    return true;
}

/* Sets a number to a power of a basis's M, modulo the prime. OpenSSL divides in fixed time. */
static bool set_power(struct half *half, enum number number, const struct basis *basis, int exponent,
                      const BIGNUM *prime, BN_CTX *context)
{
    BIGNUM *radix = basis_product(basis->moduli, basis->channels);
    BIGNUM *power = BN_CTX_get(context), *rest = BN_CTX_get(context);
    bool ok = radix && rest && BN_copy(power, radix);
    for (int i = 1; ok && i < exponent; i++)
        ok = BN_mul(power, power, radix, context);
    ok = ok && BN_mod(rest, power, prime, context) && set_number(half, number, rest);
    BN_free(radix);
    return ok;
}

/* 1/p mod q is q - (q qinv - 1) / p, and the quotient is the floor of q qinv / p. */
const BIGNUM *key_image_coefficient(const struct gpu_numbers *key, int which, BN_CTX *context)
{
    if (!which)
        return key->qinv;
    BIGNUM *product = BN_CTX_get(context), *result = BN_CTX_get(context);
    bool ok = result && BN_mul(product, key->q, key->qinv, context) &&
              BN_div(result, NULL, product, key->p, context) && BN_usub(result, key->q, result);
    return ok ? result : NULL;
}

static bool fill_half(const struct size_class *size_class, const struct gpu_numbers *key, int which,
                      struct gpu_slot *slot, BN_CTX *context)
{
    const BIGNUM *prime = which ? key->q : key->p;
    const BIGNUM *coefficient = key_image_coefficient(key, which, context);
    struct half *half = coefficient ? secret_alloc(sizeof *half) : NULL;
    if (!half)
        return false;

    half->count = gpu_prime_bits(size_class->size) / 32;
    bool ok = set_number(half, PRIME, prime) && set_number(half, OTHER_PRIME, which ? key->p : key->q) &&
              set_number(half, COEFFICIENT, coefficient) &&
              set_power(half, M_ONE, &size_class->narrow, 1, prime, context) &&
              set_power(half, M_CUBE, &size_class->narrow, 3, prime, context) &&
              set_power(half, W_ONE, &size_class->wide, 1, prime, context);
    if (ok) {
        fill_narrow(half, &size_class->narrow, slot->narrow[which]);
        fill_wide(half, &size_class->wide, slot->wide[which]);
    }
    secret_free(half);
    return ok;
}

bool key_image_fill_tiles(const struct size_class *size_class, const struct gpu_numbers *key,
                          struct gpu_slot *slot, BN_CTX *context)
{
    return fill_half(size_class, key, 0, slot, context) && fill_half(size_class, key, 1, slot, context);
}

/* OpenSSL shifts and divides in fixed time. */
bool key_image_shifted_words(const BIGNUM *value, uint32_t shift, const BIGNUM *prime, uint32_t *words,
                             BN_CTX *context)
{
    BIGNUM *shifted = BN_CTX_get(context), *rest = BN_CTX_get(context);
    return rest && BN_lshift(shifted, value, (int)shift) && BN_mod(rest, shifted, prime, context) &&
           key_image_words(rest, words, GPU_MAX_PRIME_WORDS);
}

bool key_image_fill_montgomery(const BIGNUM *prime, uint32_t radix_bits, struct montgomery_half *half,
                               BN_CTX *context)
{
    return key_image_words(prime, half->prime, GPU_MAX_PRIME_WORDS) &&
           key_image_shifted_words(BN_value_one(), radix_bits, prime, half->one, context) &&
           key_image_shifted_words(BN_value_one(), 3 * radix_bits, prime, half->cube, context);
}

static bool fill_exponent(const BIGNUM *exponent, uint32_t *words)
{
    const bool ok = key_image_words(exponent, words, GPU_MAX_PRIME_WORDS);
    words[0] &= ~1U; /* a CRT exponent is odd, so this subtracts one */
    return ok;
}

static bool fill_public(const struct gpu_numbers *key, struct gpu_slot *slot)
{
    uint32_t e[2], top = 0;
    if (!key_image_words(key->e, e, 2) || !key_image_words(key->n, slot->modulus, GPU_MAX_BLOCK_WORDS))
        return false;
    const int bits = BN_num_bits(key->n), p_bits = BN_num_bits(key->p), q_bits = BN_num_bits(key->q);
    for (int i = 1; i <= 16; i++)
        top = 2 * top + (uint32_t)BN_is_bit_set(key->n, bits - i);
    slot->public_exponent = (uint64_t)e[1] << 32 | e[0];
    slot->prime_bits = (uint32_t)(p_bits > q_bits ? p_bits : q_bits);
    slot->modulus_bits = (uint32_t)bits;
    slot->reciprocal = UINT32_MAX / (top + 1);
    return true;
}

bool key_image_build(const struct gpu_family *const families[GPU_KERNELS],
                     const struct size_class *size_class, const struct gpu_numbers *key,
                     struct gpu_slot *slot)
{
    BN_CTX *context = BN_CTX_secure_new(); /* clears its numbers when freed */
    if (!context)
        return false;
    BN_CTX_start(context);
    bool ok = fill_public(key, slot) && fill_exponent(key->dp, slot->exponents[0]) &&
              fill_exponent(key->dq, slot->exponents[1]);
    for (enum gpu_kernel kernel = 0; ok && kernel < GPU_KERNELS; kernel++)
        if (families[kernel] && families[kernel]->fill_key)
            ok = families[kernel]->fill_key(size_class, key, slot, context);
    BN_CTX_end(context);
    BN_CTX_free(context);
    return ok;
}
