#include "gpu/rsa/tables.h"

#include "gpu/rsa/wide_layout.h"

#include <endian.h>

/*
 * CRT digits as the inputs of a map. Byte b of input i stands for factors[i][b] times the product of the
 * other moduli, and the number is the sum of all that, less alpha times the product of all the moduli.
 */
struct digits {
    uint32_t count;
    const uint32_t *moduli;
    uint32_t factors[2 * GPU_MAX_CHANNELS][4];
};

void size_class_init(struct size_class *size_class, uint32_t size)
{
    size_class->size = size;
    basis_init_narrow(&size_class->narrow, size);
    basis_init_wide(&size_class->wide, size);
}

static void digits_init(struct digits *digits, const uint32_t *moduli, uint32_t count)
{
    digits->count = count;
    digits->moduli = moduli;
    for (uint32_t i = 0; i < 4 * count; i++)
        digits->factors[i / 4][i % 4] = 1U << i % 4 * 8;
}

/* For inputs that are not digits yet, but a number's residues, each times its scale. */
static void digits_init_scaled(struct digits *digits, const uint32_t *moduli, const uint32_t *scales,
                               uint32_t count)
{
    uint32_t cofactors[2 * GPU_MAX_CHANNELS + 1];
    digits_init(digits, moduli, count);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t m = moduli[i];
        basis_cofactors(moduli, count, m, cofactors);
        uint32_t to_digit = modular_inverse(modular_product(cofactors[i], scales[i], m), m);
        for (uint32_t byte = 0; byte < 4; byte++)
            digits->factors[i][byte] = modular_shift(to_digit, 8 * byte, m);
    }
}

/* What each input byte adds to scale times the number, modulo m. Returns what each unit of alpha adds. */
static uint32_t digits_entries(const struct digits *digits, uint32_t scale, uint32_t m, uint32_t entries[][4])
{
    uint32_t cofactors[2 * GPU_MAX_CHANNELS + 1];
    basis_cofactors(digits->moduli, digits->count, m, cofactors);
    for (uint32_t i = 0; i < digits->count; i++) {
        uint32_t unit = modular_product(cofactors[i], scale, m);
        for (uint32_t byte = 0; byte < 4; byte++)
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it assumes that 4 * count wraps to 0 */
            entries[i][byte] = modular_product(unit, digits->factors[i][byte], m);
    }
    return modular_product(m - cofactors[digits->count], scale, m);
}

/* One byte of each of the entries for an input's four bytes. */
static uint32_t gather_byte(const uint32_t entries[4], uint32_t byte)
{
    uint32_t word = 0;
    for (uint32_t in = 0; in < 4; in++)
        word |= (entries[in] >> 8 * byte & 255) << 8 * in;
    return word;
}

/* Sets one output's row of a matrix for mma. */
static void put_row(struct gpu_fragment *fragments, uint32_t inputs, uint32_t output, uint32_t entries[][4])
{
    for (uint32_t input = 0; input < inputs; input++)
        for (uint32_t out = 0; out < 4; out++) {
            uint32_t lane = output % 8 * 4 + input % 4;
            uint32_t index = gpu_fragment_index((inputs + 7) / 8, output / 8, input / 8, out / 2, lane);
            fragments[index].word[input / 4 % 2 * 2 + out % 2] = gather_byte(entries[input], out);
        }
}

static void put_alpha_row(struct gpu_conversion *conversion, const struct digits *digits, uint32_t output)
{
    uint32_t weights[2 * GPU_MAX_CHANNELS][4];
    for (uint32_t i = 0; i < digits->count; i++)
        for (uint32_t byte = 0; byte < 4; byte++) {
            uint64_t numerator = (uint64_t)digits->factors[i][byte] << GPU_ALPHA_FRACTION_BITS;
            weights[i][byte] = (uint32_t)((numerator + digits->moduli[i] / 2) / digits->moduli[i]);
        }
    put_row(conversion->fragments, digits->count, output, weights);
}

/* The outputs are base M and then base N, or the two in turn. The factor B is for the kernel's reduction. */
static void build_from_words(struct gpu_conversion *conversion, const struct basis *to, uint32_t words,
                             bool in_turn)
{
    uint32_t entries[GPU_MAX_BLOCK_WORDS][4] = { 0 };
    for (uint32_t out = 0; out < 2 * to->channels; out++) {
        const uint32_t channel = in_turn ? out % 2 * to->channels + out / 2 : out;
        uint32_t m = to->moduli[channel], entry = modular_shift(to->scales[channel], 32, m);
        for (uint32_t i = 0; i < 4 * words; i++, entry = modular_shift(entry, 8, m))
            entries[i / 4][i % 4] = entry;
        put_row(conversion->fragments, words, out, entries);
    }
}

enum { PRODUCT_WORDS = 2 * GPU_MAX_CHANNELS };

static bool get_words(const BIGNUM *number, uint32_t words[PRODUCT_WORDS])
{
    if (BN_bn2lebinpad(number, (unsigned char *)words, 4 * PRODUCT_WORDS) < 0)
        return false;
    for (uint32_t i = 0; i < PRODUCT_WORDS; i++)
        words[i] = le32toh(words[i]);
    return true;
}

/* From digits in the joint base MN to the low `count` words of the number. */
static bool build_to_words(struct gpu_conversion *conversion, const struct digits *digits, uint32_t count)
{
    BIGNUM *product = basis_product(digits->moduli, digits->count), *term = BN_new();
    uint32_t(*entries)[2 * GPU_MAX_CHANNELS][4] = OPENSSL_malloc(count * sizeof *entries);
    uint32_t words[PRODUCT_WORDS];

    bool ok = product && term && entries;
    for (uint32_t i = 0; ok && i < 4 * digits->count; i++) {
        ok = BN_copy(term, product) && BN_div_word(term, digits->moduli[i / 4]) == 0 &&
             BN_mul_word(term, digits->factors[i / 4][i % 4]) && get_words(term, words);
        for (uint32_t out = 0; ok && out < count; out++)
            entries[out][i / 4][i % 4] = words[out];
    }
    ok = ok && get_words(product, words);
    for (uint32_t out = 0; ok && out < count; out++) {
        put_row(conversion->fragments, digits->count, out, entries[out]);
        conversion->corrections[out] = ~words[out] + (out == 0); /* of -MN, which is odd */
    }
    put_alpha_row(conversion, digits, count);
    OPENSSL_free(entries);
    BN_free(term);
    BN_free(product);
    return ok;
}

static void build_narrow(struct gpu_tables *tables, const struct basis *basis)
{
    const uint32_t k = basis->channels;
    struct digits quotient, result;
    uint32_t entries[GPU_MAX_CHANNELS][4];
    digits_init(&quotient, basis->moduli, k);
    digits_init_scaled(&result, basis->moduli + k, basis->scales + k, k);
    for (uint32_t i = 0; i < k; i++) {
        const uint32_t m = basis->moduli[i], n = basis->moduli[k + i], unit = basis->scales[k + i];
        struct narrow_channel *channel = &tables->narrow[i];
        uint32_t scale = modular_product(modular_inverse(unit, n), basis->other_inverses[k + i], n);
        *channel = (struct narrow_channel){ .m = modulus_of(m), .n = modulus_of(n), .unit = unit };
        channel->product_scale = modular_shift(modular_shift(scale, 32, n), 32, n);

        digits_entries(&quotient, 1, n, entries);
        put_row(tables->extensions[0], k, i, entries);
        channel->minus_n = digits_entries(&result, modular_shift(1, 32, m), m, entries);
        put_row(tables->extensions[1], k, i, entries);
    }
}

static void build_wide(struct gpu_tables *tables, const struct basis *basis, uint32_t size)
{
    const uint32_t k = basis->channels;
    struct digits result;
    uint32_t entries[GPU_MAX_CHANNELS][4] = { 0 }, cofactors[GPU_MAX_CHANNELS + 1], weights[4];
    uint32_t *second = (uint32_t *)tables->wide_second;
    digits_init_scaled(&result, basis->moduli + k, basis->scales + k, k);
    for (uint32_t j = 0; j < k; j++) {
        const uint32_t m = basis->moduli[j], n = basis->moduli[k + j], radix = modular_shift(1, 32, n);
        const struct gpu_pair unit = { basis->scales[j], basis->scales[k + j] };
        tables->wide[j] =
            (struct wide_channel){ modulus_of(m), modulus_of(n), unit, radix, UINT32_MAX / radix };

        const uint32_t scale = modular_shift(modular_shift(unit.n, 32, n), 32, n);
        basis_cofactors(basis->moduli, k, n, cofactors);
        for (uint32_t i = 0; i < k; i++)
            tables->wide_cofactors[i][j] = modular_product(cofactors[i], scale, n);

        /* The entries are negated, so that the kernel can add alpha to their sum. */
        digits_entries(&result, m - unit.m, m, entries);
        for (uint32_t i = 0; i < 4 * k; i++)
            second[wide_matrix_index(size, 1, i / 4, j, i % 4)] = gather_byte(entries[i / 4], i % 4);

        /* Four more outputs, of two bytes each, give alpha to each of the threads that share a number. */
        for (uint32_t byte = 0; byte < 4; byte++)
            weights[byte] = (uint32_t)(((uint64_t)result.factors[j][byte] << 16) / n) + 1;
        for (uint32_t i = 0; i < 8; i++)
            second[wide_matrix_index(size, 1, j, k + i / 2, i % 2)] = gather_byte(weights, i % 2);
    }
}

/* The inputs are Montgomery products of two scaled residues. */
static bool build_wide_to_words(struct gpu_conversion *conversion, const struct basis *basis, uint32_t count)
{
    struct digits digits;
    uint32_t moduli[2 * GPU_MAX_CHANNELS], scales[2 * GPU_MAX_CHANNELS];
    for (uint32_t i = 0; i < 2 * basis->channels; i++) {
        const uint32_t channel = i / 4 % 2 * basis->channels + i / 8 * 4 + i % 4;
        const uint32_t m = moduli[i] = basis->moduli[channel];
        scales[i] = modular_product(modular_power(basis->scales[channel], 2, m),
                                    modular_inverse(modular_shift(1, 32, m), m), m);
    }
    digits_init_scaled(&digits, moduli, scales, 2 * basis->channels);
    return build_to_words(conversion, &digits, count);
}

bool tables_build(const struct size_class *size_class, struct gpu_tables *tables)
{
    const uint32_t words = gpu_block_words(size_class->size);
    const struct basis *narrow = &size_class->narrow, *wide = &size_class->wide;
    struct digits digits;
    build_narrow(tables, narrow);
    build_wide(tables, wide, size_class->size);
    build_from_words(&tables->from_words, narrow, words, false);
    build_from_words(&tables->wide_from_words, wide, words, true);
    digits_init(&digits, narrow->moduli, 2 * narrow->channels);
    return build_to_words(&tables->to_words, &digits, words + 1) &&
           build_wide_to_words(&tables->wide_to_words, wide, words + 1);
}
