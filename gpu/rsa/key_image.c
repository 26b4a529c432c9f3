#include "gpu/rsa/key_image.h"

#include "common/secret.h"
#include "gpu/rsa/residue.h"
#include "gpu/rsa/schedule.h"

#include <endian.h>

/* The numbers that go with one prime. */
enum number { PRIME, OTHER_PRIME, COEFFICIENT, M_ONE, M_CUBE, NUMBERS };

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
    return (struct gpu_pair){ times(half->residues[i][number], basis->scales[i], basis->moduli[i]),
                              times(half->residues[j][number], basis->scales[j], basis->moduli[j]) };
}

static struct gpu_pair prime_minus_one(const struct half *half, const struct basis *basis, uint32_t i)
{
    const uint32_t j = basis->channels + i, m = basis->moduli[i], n = basis->moduli[j];
    return (struct gpu_pair){ times(half->residues[i][PRIME] + m - 1, basis->scales[i], m),
                              times(half->residues[j][PRIME] + n - 1, basis->scales[j], n) };
}

static void fill_narrow(const struct half *half, const struct basis *basis, int which, struct gpu_slot *slot)
{
    for (uint32_t i = 0, j = basis->channels; i < basis->channels; i++, j++) {
        const uint32_t m = basis->moduli[i], n = basis->moduli[j], *in_m = half->residues[i];
        const uint32_t *in_n = half->residues[j], b_over_m = modular_shift(basis->other_inverses[j], 32, n);
        const uint32_t b_over_cofactor = modular_shift(basis->cofactor_inverses[i], 32, m);
        struct narrow_lane *lane = &slot->narrow[which][i];

        lane->inverse = invert(in_m[PRIME], m);
        lane->to_digit = times(lane->inverse, m - b_over_cofactor, m);
        lane->quotient_scale = times(in_n[PRIME], modular_product(b_over_m, basis->scales[j], n), n);
        lane->quotient_scale_high = times(lane->quotient_scale, 1U << 16, n);
        lane->one = pair_of(half, basis, i, M_ONE);
        lane->cube = pair_of(half, basis, i, M_CUBE);
        lane->coefficient = pair_of(half, basis, i, COEFFICIENT);
        lane->minus_one = prime_minus_one(half, basis, i);
        lane->lift.m =
            times(in_m[OTHER_PRIME], modular_product(b_over_cofactor, basis->other_inverses[i], m), m);
        lane->lift.n = times(in_n[OTHER_PRIME], b_over_m, n);
    }
}

static void fill_wide(const struct half *half, const struct basis *basis, int which, struct gpu_slot *slot)
{
    for (uint32_t i = 0; i < basis->channels; i++) {
        const uint32_t m = basis->moduli[i], n_mod_m = modular_inverse(basis->scales[i], m);
        struct wide_lane *lane = &slot->wide[which][i];
        uint32_t *to_digit = lane->to_digit.word;

        lane->prime = pair_of(half, basis, i, PRIME);
        lane->inverse = invert(lane->prime.m, m);
        to_digit[0] = times(lane->inverse, modular_product(m - basis->cofactor_inverses[i], n_mod_m, m), m);
        for (int byte = 1; byte < 4; byte++)
            to_digit[byte] = times(to_digit[byte - 1], 256, m);
        lane->minus_one = prime_minus_one(half, basis, i);
        lane->one = pair_of(half, basis, i, M_ONE);
        lane->cube = pair_of(half, basis, i, M_CUBE);
        lane->coefficient = pair_of(half, basis, i, COEFFICIENT);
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

static bool fill_lanes(uint32_t size, const struct basis *basis, const struct gpu_numbers *key,
                       void (*fill)(const struct half *, const struct basis *, int which, struct gpu_slot *),
                       struct gpu_slot *slot, BN_CTX *context)
{
    struct half *half = secret_alloc(sizeof *half);
    bool ok = half;
    for (int which = 0; ok && which < 2; which++) {
        const BIGNUM *prime = which ? key->q : key->p;
        const BIGNUM *coefficient = key_image_coefficient(key, which, context);
        half->count = gpu_prime_bits(size) / 32;
        ok = coefficient && set_number(half, PRIME, prime) &&
             set_number(half, OTHER_PRIME, which ? key->p : key->q) &&
             set_number(half, COEFFICIENT, coefficient) && set_power(half, M_ONE, basis, 1, prime, context) &&
             set_power(half, M_CUBE, basis, 3, prime, context);
        if (ok) {
            find_residues(half, basis);
            fill(half, basis, which, slot);
        }
    }
    secret_free(half);
    return ok;
}

bool key_image_fill_narrow(const struct size_class *size_class, const struct gpu_numbers *key,
                           struct gpu_slot *slot, BN_CTX *context)
{
    return fill_lanes(size_class->size, &size_class->narrow, key, fill_narrow, slot, context);
}

bool key_image_fill_wide(const struct size_class *size_class, const struct gpu_numbers *key,
                         struct gpu_slot *slot, BN_CTX *context)
{
    for (int which = 0; which < 2; which++)
        schedule_make_plain(slot->prime_bits, slot->exponents[which], &slot->schedules[0][which]);
    return fill_lanes(size_class->size, &size_class->wide, key, fill_wide, slot, context);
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

static uint32_t longer_prime_bits(const struct gpu_numbers *key)
{
    const int p_bits = BN_num_bits(key->p), q_bits = BN_num_bits(key->q);
    return (uint32_t)(p_bits > q_bits ? p_bits : q_bits);
}

static bool fill_public(const struct gpu_numbers *key, struct gpu_slot *slot)
{
    uint32_t e[2], top = 0;
    if (!key_image_words(key->e, e, 2) || !key_image_words(key->n, slot->modulus, GPU_MAX_BLOCK_WORDS))
        return false;
    const int bits = BN_num_bits(key->n);
    for (int i = 1; i <= 24; i++)
        top = 2 * top + (uint32_t)BN_is_bit_set(key->n, bits - i);
    slot->public_exponent = (uint64_t)e[1] << 32 | e[0];
    slot->prime_bits = longer_prime_bits(key);
    slot->modulus_bits = (uint32_t)bits;
    slot->reciprocal = (uint32_t)((UINT64_C(1) << 55) / (top + 1));
    return true;
}

bool key_image_recode(const struct gpu_numbers *key, uint32_t size, struct wide_schedule schedules[2])
{
    struct numbers {
        uint32_t prime[GPU_MAX_PRIME_WORDS], exponent[GPU_MAX_PRIME_WORDS];
    } *numbers = secret_alloc(sizeof *numbers);
    struct schedule_search *search = secret_alloc(schedule_search_bytes());
    bool ok = numbers && search, fit = true;
    for (int which = 0; ok && which < 2; which++) {
        ok = key_image_words(which ? key->q : key->p, numbers->prime, GPU_MAX_PRIME_WORDS) &&
             fill_exponent(which ? key->dq : key->dp, numbers->exponent);
        fit &= schedule_recode(size, longer_prime_bits(key), numbers->exponent, numbers->prime, search,
                               &schedules[which]);
    }
    secret_free(search);
    secret_free(numbers);
    secret_wipe_stack(SECRET_STACK_DEEP);
    return ok && fit;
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
