/*
 * The residue constants, and the bounds at the top of each tile's header. Random operands
 * never come near those, so each sum is worked out here with every byte at its largest, on the real tables.
 */
#include "gpu/rsa/residue.h"
#include "gpu/rsa/tables.h"
#include "gpu/rsa/wide_layout.h"
#include "tests/support/harness.h"

#include <sys/param.h>

#define WORD 0x100000000ULL

static struct size_class size_class;

static const struct gpu_tables *tables_of(uint32_t size)
{
    struct gpu_tables *tables = test_alloc(sizeof *tables);
    test_context("size class %u", size);
    size_class_init(&size_class, size);
    CHECK(tables_build(&size_class, tables));
    return tables;
}

static uint64_t largest_modulus(const uint32_t *moduli, uint32_t count)
{
    uint32_t largest = 0;
    while (count--)
        largest = MAX(largest, moduli[count]);
    return largest;
}

static uint32_t bits_of_product(const uint32_t *moduli, uint32_t count)
{
    BIGNUM *product = basis_product(moduli, count);
    CHECK(product);
    const int bits = BN_num_bits(product);
    BN_free(product);
    return (uint32_t)bits;
}

/* The largest that residue_reduce can give for an argument of at most t, which must not overflow it. */
static uint64_t reduced(uint64_t t, uint64_t modulus)
{
    CHECK(t <= UINT64_MAX - WORD * modulus);
    return t / WORD + modulus;
}

static uint64_t largest_byte(uint64_t largest_word, uint32_t byte)
{
    CHECK(largest_word < WORD);
    return MIN(largest_word >> 8 * byte, 255);
}

static uint64_t sum_of_bytes(uint64_t largest_word)
{
    return 3ULL * 255 + largest_byte(largest_word, 3);
}

/* What a word of a matrix adds to a byte sum, at most. */
static uint64_t dot(uint32_t matrix_word, uint64_t largest_input)
{
    uint64_t sum = 0;
    for (uint32_t byte = 0; byte < 4; byte++)
        sum += (matrix_word >> 8 * byte & 255) * largest_byte(largest_input, byte);
    return sum;
}

struct halves {
    uint64_t low, high;
};

/* An output of a matrix for mma, as ByteSums joins it. */
static struct halves largest_sums(const struct gpu_fragment *matrix, uint32_t inputs, uint32_t output,
                                  uint64_t largest_input)
{
    uint64_t sums[4] = { 0 };
    for (uint32_t input = 0; input < inputs; input++)
        for (uint32_t byte = 0; byte < 4; byte++) {
            const uint32_t index = gpu_fragment_index((inputs + 7) / 8, output / 8, input / 8, byte / 2,
                                                      output % 8 * 4 + input % 4);
            sums[byte] += dot(matrix[index].word[input / 4 % 2 * 2 + byte % 2], largest_input);
            CHECK(sums[byte] <= INT32_MAX);
        }
    CHECK(sums[0] > 0);
    return (struct halves){ sums[0] + (sums[1] << 8), sums[2] + (sums[3] << 8) };
}

static void check_basis(const struct basis *basis)
{
    const uint32_t k = basis->channels, *moduli = basis->moduli;
    for (uint32_t i = 0; i < 2 * k; i++) {
        const uint32_t m = moduli[i];
        for (uint32_t divisor = 2; divisor * divisor <= m; divisor++)
            CHECK_MSG(m % divisor, "%u is no prime", m);
        for (uint32_t j = 0; j < i; j++)
            CHECK(moduli[j] != m);
        CHECK_EQ(m * modulus_of(m).negated_inverse, UINT32_MAX);

        BIGNUM *other = basis_product(i < k ? moduli + k : moduli, k), *own = basis_product(moduli, k);
        CHECK(other && own);
        CHECK_EQ(modular_product((uint32_t)BN_mod_word(other, m), basis->other_inverses[i], m), 1);
        if (i < k) {
            CHECK_EQ(BN_div_word(own, m), 0);
            CHECK_EQ(modular_product((uint32_t)BN_mod_word(own, m), basis->cofactor_inverses[i], m), 1);
        }
        BN_free(own);
        BN_free(other);
    }
}

TEST(the_moduli_are_distinct_primes_with_the_right_inverses)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        tables_of(size);
        check_basis(&size_class.narrow);
        check_basis(&size_class.wide);
    }
}

/* ---- The narrow tile */

/* Returns the largest digit in base M. */
static uint64_t check_narrow_residues(const struct gpu_tables *tables, uint64_t m, uint64_t n)
{
    const uint32_t k = size_class.narrow.channels;
    const uint64_t in_m = m + (1 << 15), in_n = n * 23 / 10;
    /* The check of a result multiplies a sum of four residues by the number 1. */
    const uint64_t product_m = reduced(MAX(in_m * in_m, 4 * in_m), m);
    const uint64_t product_n = reduced(MAX(in_n * in_n, (2 * in_n + 2 * n) * n), n);
    const uint64_t digit = reduced(product_m * m, m);
    CHECK(2 * in_n + 2 * n < WORD);
    CHECK(largest_byte(in_n, 3) <= 74);

    for (uint32_t i = 0; i < k; i++) {
        const struct narrow_channel *channel = &tables->narrow[i];
        const struct halves first = largest_sums(tables->extensions[0], k, i, digit);
        CHECK(first.low < WORD && first.high < 1 << 29);
        CHECK(reduced(product_n * channel->product_scale + (first.low + first.high) * n, n) <= in_n);

        const struct halves second = largest_sums(tables->extensions[1], k, i, in_n);
        CHECK(second.low < WORD && second.high < 1 << 29);
        CHECK(reduced(3ULL * k * channel->minus_n + (second.high << 16) + second.low, m) <= in_m);
    }
    return digit;
}

static void check_narrow_alpha(uint32_t size, uint64_t largest_digit)
{
    const uint32_t k = size_class.narrow.channels, shift = narrow_alpha_shift(size);
    const double power = 1U << narrow_modulus_bits(size);
    CHECK(k / 8 * (largest_digit >> shift) < WORD);
    double shortfall = (k * (1U << shift) + 8 * (1U << (shift + 16))) / power;
    for (uint32_t i = k; i < 2 * k; i++) {
        CHECK(size_class.narrow.moduli[i] < power);
        shortfall += (double)largest_digit * (1.0 / size_class.narrow.moduli[i] - 1 / power);
    }
    CHECK_MSG(shortfall < 0.25, "alpha may fall short by %f", shortfall);
}

TEST(nothing_overflows_in_the_narrow_tile)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const struct gpu_tables *tables = tables_of(size);
        const uint32_t k = size_class.narrow.channels, *moduli = size_class.narrow.moduli;
        const uint64_t m = largest_modulus(moduli, k), n = largest_modulus(moduli + k, k);
        const uint64_t digit = check_narrow_residues(tables, m, n);
        check_narrow_alpha(size, n * 23 / 10);

        /* With x and y below 2^7 p, x y / M is below p, and the result is under an eighth of N. */
        CHECK(digit * 10 < 12ULL * moduli[k - 1]);
        CHECK(1 + 1.2 * k < 1 << 7);
        CHECK(bits_of_product(moduli, k) > gpu_prime_bits(size) + 2 * 7);
        CHECK(bits_of_product(moduli + k, k) > gpu_prime_bits(size) + 7 + 3);
    }
}

TEST(conversions_give_residues_that_the_tiles_take)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const struct gpu_tables *tables = tables_of(size);
        const uint32_t k = size_class.narrow.channels, wide_k = size_class.wide.channels;
        for (uint32_t out = 0; out < 2 * (k + wide_k); out++) {
            const struct gpu_conversion *conversion =
                out < 2 * k ? &tables->from_words : &tables->wide_from_words;
            const struct halves words = largest_sums(conversion->fragments, gpu_block_words(size),
                                                     out < 2 * k ? out : out - 2 * k, WORD - 1);
            CHECK(reduced(words.low + (words.high << 16), 0) <= 1 << 15);
        }
        /* Each weight behind alpha is off by half a unit at most. */
        CHECK(MAX(k, wide_k) * sum_of_bytes(WORD - 1) < 1 << (GPU_ALPHA_FRACTION_BITS - 7));
    }
}

/* ---- The latency tile */

/* An output's sums at 1, 2^16 and 2^32. Both halves of an input meet the entries of its two low bytes. */
static void largest_latency_sums(const struct gpu_fragment *matrix, uint32_t output, uint64_t largest_input,
                                 uint64_t sums[3])
{
    const uint32_t k = size_class.narrow.channels;
    const struct halves of_low = largest_sums(matrix, k, output, 0xffff);
    const struct halves of_high = largest_sums(matrix, k, output, largest_input >> 16);
    sums[0] = of_low.low;
    sums[1] = of_low.high + of_high.low;
    sums[2] = of_high.high;
    CHECK(sums[0] < WORD && sums[1] < WORD && sums[2] < WORD);
}

static void check_latency_alpha(uint32_t size, uint64_t largest_digit)
{
    const uint32_t k = size_class.narrow.channels, groups = latency_alpha_groups(size);
    const double power = 1U << narrow_modulus_bits(size);
    CHECK((k / 8 + groups - 1) / groups * (largest_digit >> 16) < 1 << 16);
    double shortfall = (k * 0x1p16 + 8 * groups * 0x1p24) / power;
    for (uint32_t i = k; i < 2 * k; i++)
        shortfall += (double)largest_digit * (1.0 / size_class.narrow.moduli[i] - 1 / power);
    CHECK_MSG(shortfall < 0.8, "alpha may fall short by %f", shortfall);
}

TEST(nothing_overflows_in_the_latency_tile)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const struct gpu_tables *tables = tables_of(size);
        const uint32_t k = size_class.narrow.channels, *moduli = size_class.narrow.moduli;
        const uint64_t m = largest_modulus(moduli, k), n = largest_modulus(moduli + k, k);
        const uint64_t in_m = m * 14 / 10, in_n = n * (size < 2 ? 20 : 23) / 10;
        /* Constants multiply sums: of three residues, or of one and three that are all but fully reduced. */
        const uint64_t sum_m = MAX(3 * in_m, in_m + 3 * m + (1 << 15)), sum_n = 3 * in_n;
        const uint64_t digit = reduced((WORD + MAX(in_m * in_m, sum_m * m) / WORD) * m, m);
        const uint64_t product_n = reduced(MAX(in_n * in_n, sum_n * n), n);
        CHECK(sum_n < WORD);

        for (uint32_t i = 0; i < k; i++) {
            const struct narrow_channel *channel = &tables->narrow[i];
            uint64_t sums[3];
            CHECK(WORD - ((uint64_t)channel->n.value << (32 - narrow_modulus_bits(size))) < 1 << 16);
            largest_latency_sums(tables->extensions[0], i, digit, sums);
            CHECK(reduced(product_n * channel->product_scale + (sums[0] + sums[1] + sums[2]) * n, n) <= in_n);
            largest_latency_sums(tables->extensions[1], i, in_n, sums);
            CHECK(reduced(3ULL * k * channel->minus_n + sums[0] + (sums[1] << 16) + sums[2] * WORD, m) <=
                  in_m);
        }
        check_latency_alpha(size, in_n);

        /* With x and y below 2^8 p, x y / M is below p, and the result is too small to show in alpha. */
        CHECK(digit * 100 < 207ULL * moduli[k - 1]);
        CHECK(2 + 2.07 * k < 1 << 8);
        CHECK(bits_of_product(moduli, k) > gpu_prime_bits(size) + 2 * 8);
        CHECK(bits_of_product(moduli + k, k) > gpu_prime_bits(size) + 8 + 8);
    }
}

/* ---- The wide tile */

/* How many times the largest prime can be doubled within one base's product. It stops counting at 63. */
static uint32_t spare_bits(uint32_t size, const uint32_t *moduli)
{
    const uint32_t spare = bits_of_product(moduli, size_class.wide.channels) - 1 - gpu_prime_bits(size);
    return MIN(spare, 63);
}

struct residues {
    uint64_t m, n;
};

/* The largest residues of a product of two numbers with at most these. The first matrix may be any. */
static struct residues wide_product(uint32_t size, const struct gpu_tables *tables, struct residues x,
                                    struct residues y)
{
    const uint32_t k = size_class.wide.channels, *moduli = size_class.wide.moduli;
    const uint32_t *matrix = (const uint32_t *)tables->wide_second;
    const uint64_t bytes = k * sum_of_bytes(reduced(x.m * y.m, largest_modulus(moduli, k)));
    struct residues largest = { 0 };

    /* With x and y below 2^16 p, x y / M plus the quotient's multiple of p is below 2^16 p again. */
    CHECK((1ULL << 2 * 16 >> spare_bits(size, moduli)) + 1 + bytes < 1 << 16);
    for (const struct wide_channel *channel = tables->wide; channel < tables->wide + k; channel++) {
        const uint64_t n = channel->n.value, high_entry = (n - 1) / channel->radix;
        const uint64_t low = bytes * (channel->radix - 1), high = bytes * high_entry;
        CHECK(channel->radix < 1 << 16 && high_entry < 1 << 14 && low < WORD && high < WORD);
        CHECK(x.n < WORD && y.n < WORD && x.n * y.n <= UINT64_MAX - (low + high * WORD));
        const uint64_t residue = reduced(x.n * y.n + low + high * WORD, n);
        CHECK(residue < WORD);
        largest.n = MAX(largest.n, wide_trims_residues(size) ? MAX(residue - n, n) : residue);
    }

    /* Rounding the weights up adds alpha / 2^16 at most, and the value adds its share of N. */
    const uint64_t alpha = k * sum_of_bytes(largest.n);
    CHECK(alpha + (1ULL << 2 * 16 >> spare_bits(size, moduli + k)) + 1 < 1 << 16);
    for (uint32_t output = 0; output < k; output++) {
        uint64_t sums[4] = { 0 };
        for (uint32_t i = 0; i < 4 * k; i++)
            sums[i % 4] += dot(matrix[wide_matrix_index(size, 1, i / 4, output, i % 4)], largest.n);
        const uint64_t low = sums[0] + (sums[1] << 8), high = sums[2] + (sums[3] << 8);
        const uint64_t m = tables->wide[output].m.value, top = size ? high + (low >> 16) : high;
        const uint64_t ignored = (size ? 0xffff : low) + (0x1fff << 16) + alpha;
        CHECK(low < WORD && top < WORD && m > 1 << 29 && ignored <= wide_fold_margin(size) * m);
        largest.m = MAX(largest.m, wide_fold_margin(size) * m + (top >> 13) * (m - (1 << 29)));
    }
    CHECK(largest.m < WORD);
    return largest;
}

TEST(residues_stay_bounded_in_the_wide_tile)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const struct gpu_tables *tables = tables_of(size);
        const uint32_t k = size_class.wide.channels, *moduli = size_class.wide.moduli;
        const struct residues modulus = { largest_modulus(moduli, k), largest_modulus(moduli + k, k) };
        const struct residues converted = { modulus.m + (1 << 15), modulus.n + (1 << 15) };

        /* They start as a conversion leaves them, and grow to a fixed point or fail a check. */
        struct residues most = converted;
        for (uint64_t before = 0; before != most.m + most.n;) {
            const struct residues next = wide_product(size, tables, most, most);
            before = most.m + most.n;
            most = (struct residues){ MAX(most.m, next.m), MAX(most.n, next.n) };
        }
        test_note("class %u: residues stay within %#jx and %#jx", size, (uintmax_t)most.m, (uintmax_t)most.n);

        /* The check of a result multiplies the sum of a product, a block and the prime by the number 1. */
        const struct residues sum = { most.m + converted.m + modulus.m, most.n + converted.n + modulus.n };
        CHECK(sum.m < WORD && sum.n < WORD);
        wide_product(size, tables, sum, modulus);

        /* Recombining adds two products with primes, and the sum must be under an eighth of MN. */
        CHECK(reduced(2 * most.m * modulus.m, modulus.m) < WORD &&
              reduced(2 * most.n * modulus.n, modulus.n) < WORD);
        CHECK(spare_bits(size, moduli) + spare_bits(size, moduli + k) >= 17 + 3);
    }
}

/* A weight that took more than 16 bits would be stored as zero. */
TEST(the_weights_behind_the_wide_tiles_alpha_fit_two_bytes)
{
    for (uint32_t size = 0; size < GPU_SIZES; size++) {
        const uint32_t *matrix = (const uint32_t *)tables_of(size)->wide_second, k = size_class.wide.channels;
        for (uint32_t i = 0; i < 4 * k; i++) {
            const uint32_t low = matrix[wide_matrix_index(size, 1, i / 4, k, 0)];
            CHECK((low | matrix[wide_matrix_index(size, 1, i / 4, k, 1)]) >> i % 4 * 8 & 255);
        }
    }
}
