#include "tests/gpu/bigint/operands.h"

#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    enum role roles[BIGINT_MAX_ARRAYS];
} operations[BIGINT_OPERATIONS] = {
    [GPUHSM_BIGINT_ADD] = { "add", { ROLE_OUT_SINGLE, ROLE_OUT_LIMB, ROLE_A, ROLE_B } },
    [GPUHSM_BIGINT_SUBTRACT] = { "subtract", { ROLE_OUT_SINGLE, ROLE_OUT_LIMB, ROLE_A, ROLE_B } },
    [GPUHSM_BIGINT_COMPARE] = { "compare", { ROLE_OUT_LIMB, ROLE_A, ROLE_B } },
    [GPUHSM_BIGINT_MULTIPLY] = { "multiply", { ROLE_OUT_DOUBLE, ROLE_A, ROLE_B } },
    [GPUHSM_BIGINT_SQUARE] = { "square", { ROLE_OUT_DOUBLE, ROLE_A } },
    [GPUHSM_BIGINT_DIVIDE] = { "divide", { ROLE_OUT_DOUBLE, ROLE_OUT_SINGLE, ROLE_DIVIDEND, ROLE_DIVISOR } },
    [GPUHSM_BIGINT_MONTGOMERY_RADIX] = { "R^2 mod n", { ROLE_OUT_SINGLE, ROLE_MODULUS } },
    [GPUHSM_BIGINT_MONTGOMERY_MULTIPLY] = { "Montgomery multiply",
                                            { ROLE_OUT_SINGLE, ROLE_REDUCED, ROLE_B, ROLE_MODULUS } },
    [GPUHSM_BIGINT_MONTGOMERY_SQUARE] = { "Montgomery square",
                                          { ROLE_OUT_SINGLE, ROLE_REDUCED, ROLE_MODULUS } },
    [GPUHSM_BIGINT_POWER] = { "power", { ROLE_OUT_SINGLE, ROLE_A, ROLE_EXPONENT, ROLE_MODULUS } },
};

const char *operands_name(enum gpuhsm_bigint_operation operation)
{
    return operations[operation].name;
}

static void close_context(void *context)
{
    gpuhsm_bigint_close(context);
}

struct gpuhsm_bigint *operands_open_context(void)
{
    struct gpuhsm_bigint_report report;
    struct gpuhsm_bigint *context = gpuhsm_bigint_open(0, &report);
    if (!context && !*report.device)
        SKIP("%s", report.error);
    CHECK_MSG(context, "%s", report.error);
    test_note("%s", report.device);
    test_defer(close_context, context);
    return context;
}

static size_t limbs_of(const struct operand_shape *shape, enum role role)
{
    if (role == ROLE_DIVIDEND || role == ROLE_OUT_DOUBLE)
        return 2 * shape->limbs;
    return role == ROLE_OUT_LIMB ? 1 : role == ROLE_EXPONENT ? shape->exponent_limbs : shape->limbs;
}

static void to_limbs(uint32_t *out, size_t limbs, const mpz_t value)
{
    CHECK(mpz_sgn(value) >= 0 && mpz_sizeinbase(value, 2) <= 32 * limbs);
    memset(out, 0, limbs * sizeof *out);
    mpz_export(out, NULL, -1, sizeof *out, 0, 0, value);
}

/* ---- Drawing operands */

/* Runs of the limbs that make carries travel and quotients be misjudged, often with zeros above them. */
static void draw_edge_limbs(uint32_t *words, size_t limbs)
{
    static const uint32_t edges[] = { 0, 0, ~0U, ~0U, ~0U, 1, ~1U, 1U << 31, ~0U >> 1 };
    const size_t length = test_random_below(3) ? limbs : test_random_below(limbs + 1);
    const size_t run = (size_t)1 << 2 * test_random_below(6);
    for (size_t i = 0, pick = 0; i < limbs; i++) {
        if (i == 0 || i + 1 == length || test_random_below(run) == 0)
            pick = test_random_below(TEST_COUNT(edges) + 2);
        words[i] = i >= length ? 0 : pick < TEST_COUNT(edges) ? edges[pick] : words[i];
    }
}

static void draw(mpz_t value, size_t limbs, bool edges)
{
    uint32_t words[GPUHSM_BIGINT_MAX_LIMBS];
    test_random_bytes(words, limbs * sizeof *words);
    words[limbs - 1] |= 1U << 31;
    if (edges)
        draw_edge_limbs(words, limbs);
    mpz_import(value, limbs, -1, sizeof *words, 0, 0, words);
}

/* The first operations take every mix of 0, 1 and the largest value. Later ones have related operands. */
static void move_to_edges(mpz_t *v, const struct operand_shape *shape, size_t index)
{
    static const size_t places[ROLE_OUT_LIMB] = {
        [ROLE_A] = 1,       [ROLE_B] = 3,        [ROLE_MODULUS] = 9, [ROLE_REDUCED] = 1,
        [ROLE_DIVISOR] = 3, [ROLE_DIVIDEND] = 1, [ROLE_EXPONENT] = 3
    };
    for (enum role role = ROLE_A; index < 27 && role < ROLE_OUT_LIMB; role++) {
        const size_t choice = index / places[role] % 3;
        mpz_set_ui(v[role], choice == 1);
        if (choice == 2) {
            mpz_setbit(v[role], 32 * limbs_of(shape, role));
            mpz_sub_ui(v[role], v[role], 1);
        }
    }
    if (index >= 27 && index % 4 == 0) {
        mpz_set(v[ROLE_B], v[ROLE_A]);
        mpz_mul(v[ROLE_DIVIDEND], v[ROLE_DIVISOR], v[ROLE_A]);
    }
    if (index >= 27 && index % 8 == 0) {
        mpz_combit(v[ROLE_B], test_random_below(32 * shape->limbs));
        mpz_sub_ui(v[ROLE_DIVIDEND], v[ROLE_DIVIDEND], mpz_sgn(v[ROLE_DIVIDEND]) != 0);
    }
}

static void draw_operation(const struct operands *operands, size_t index)
{
    const struct operand_shape *shape = &operands->shape;
    mpz_t *v = operands->values[index];
    for (enum role role = ROLE_A; role < ROLE_OUT_LIMB; role++)
        draw(v[role], limbs_of(shape, role), shape->edges && test_random_below(5));
    if (shape->edges)
        move_to_edges(v, shape, index);
    if (shape->one_modulus)
        mpz_set(v[ROLE_MODULUS], operands->values[0][ROLE_MODULUS]);
    mpz_setbit(v[ROLE_MODULUS], 0);
    if (!mpz_sgn(v[ROLE_DIVISOR]))
        mpz_set_ui(v[ROLE_DIVISOR], 2);
    if (mpz_cmp(v[ROLE_REDUCED], v[ROLE_MODULUS]) >= 0)
        mpz_sub_ui(v[ROLE_REDUCED], v[ROLE_MODULUS], 1);
}

static void upload(struct operands *operands, enum role role)
{
    const struct operand_shape *shape = &operands->shape;
    const size_t limbs = limbs_of(shape, role),
                 count = role == ROLE_MODULUS && shape->one_modulus ? 1 : shape->count;
    CHECK_MSG((operands->arrays[role] = gpuhsm_bigint_array_new(operands->context, limbs, count)), "%s",
              gpuhsm_bigint_error(operands->context));
    if (role >= ROLE_OUT_LIMB)
        return;
    uint32_t *words = malloc(count * limbs * sizeof *words);
    CHECK(words);
    for (size_t i = 0; i < count; i++)
        if (i < shape->distinct)
            to_limbs(words + i * limbs, limbs, operands->values[i][role]);
        else
            memcpy(words + i * limbs, words + (i - shape->distinct) * limbs, limbs * sizeof *words);
    const bool written = gpuhsm_bigint_write(operands->arrays[role], words, count * limbs * sizeof *words);
    free(words);
    CHECK_MSG(written, "%s", gpuhsm_bigint_error(operands->context));
}

static void clear_values(void *argument)
{
    const struct operands *operands = argument;
    for (size_t i = 0; i < operands->shape.distinct * ROLES; i++)
        mpz_clear(operands->values[i / ROLES][i % ROLES]);
}

struct operands *operands_new(struct gpuhsm_bigint *context, struct operand_shape shape)
{
    struct operands *operands = test_alloc(sizeof *operands);
    *operands =
        (struct operands){ shape, context, .values = test_alloc(shape.distinct * sizeof *operands->values) };
    for (size_t i = 0; i < shape.distinct * ROLES; i++)
        mpz_init(operands->values[i / ROLES][i % ROLES]);
    test_defer(clear_values, operands);
    for (size_t i = 0; i < shape.distinct; i++)
        draw_operation(operands, i);
    for (enum role role = ROLE_A; role < ROLES; role++)
        upload(operands, role);
    return operands;
}

/* ---- Running and judging */

bool operands_run(const struct operands *operands, enum gpuhsm_bigint_operation operation)
{
    struct gpuhsm_bigint_array *arrays[BIGINT_MAX_ARRAYS];
    const enum role *roles = operations[operation].roles;
    size_t count = 0;
    for (; count < BIGINT_MAX_ARRAYS && roles[count] != ROLE_NONE; count++)
        arrays[count] = operands->arrays[roles[count]];
    return gpuhsm_bigint_run(operands->context, operation, arrays, count);
}

void operands_run_gmp(const struct operands *operands, enum gpuhsm_bigint_operation operation, size_t index)
{
    mpz_t *v = operands->values[index];
    mpz_ptr limb = v[ROLE_OUT_LIMB], single = v[ROLE_OUT_SINGLE], wide = v[ROLE_OUT_DOUBLE];
    switch (operation) {
    case GPUHSM_BIGINT_ADD:
        mpz_add(single, v[ROLE_A], v[ROLE_B]);
        break;
    case GPUHSM_BIGINT_SUBTRACT:
        mpz_sub(single, v[ROLE_A], v[ROLE_B]);
        break;
    case GPUHSM_BIGINT_COMPARE:
        mpz_set_si(limb, mpz_cmp(v[ROLE_A], v[ROLE_B]));
        break;
    case GPUHSM_BIGINT_MULTIPLY:
    case GPUHSM_BIGINT_SQUARE:
        mpz_mul(wide, v[ROLE_A], v[operation == GPUHSM_BIGINT_SQUARE ? ROLE_A : ROLE_B]);
        break;
    case GPUHSM_BIGINT_DIVIDE:
        mpz_tdiv_qr(wide, single, v[ROLE_DIVIDEND], v[ROLE_DIVISOR]);
        break;
    case GPUHSM_BIGINT_MONTGOMERY_RADIX:
        mpz_set_ui(wide, 0);
        mpz_setbit(wide, 64 * operands->shape.limbs);
        mpz_mod(single, wide, v[ROLE_MODULUS]);
        break;
    case GPUHSM_BIGINT_POWER:
        (mpz_sgn(v[ROLE_EXPONENT]) ? mpz_powm_sec : mpz_powm)(single, v[ROLE_A], v[ROLE_EXPONENT],
                                                              v[ROLE_MODULUS]);
        break;
    default:
        mpz_mul(wide, v[ROLE_REDUCED],
                v[operation == GPUHSM_BIGINT_MONTGOMERY_SQUARE ? ROLE_REDUCED : ROLE_B]);
        mpz_mod(single, wide, v[ROLE_MODULUS]);
    }
}

/* Turns GMP's results into the limbs that the device should give. */
static void expect(const struct operands *operands, enum gpuhsm_bigint_operation operation, size_t index)
{
    mpz_t *v = operands->values[index];
    mpz_ptr limb = v[ROLE_OUT_LIMB], single = v[ROLE_OUT_SINGLE], radix = v[ROLE_NONE];
    const size_t bits = 32 * operands->shape.limbs;
    operands_run_gmp(operands, operation, index);
    if (operation == GPUHSM_BIGINT_ADD || operation == GPUHSM_BIGINT_SUBTRACT) {
        mpz_set_ui(limb, (unsigned long)mpz_tstbit(single, bits));
        mpz_fdiv_r_2exp(single, single, bits);
    } else if (operation == GPUHSM_BIGINT_COMPARE) {
        mpz_set_ui(limb, (uint32_t)mpz_sgn(limb));
    } else if (operation == GPUHSM_BIGINT_MONTGOMERY_MULTIPLY ||
               operation == GPUHSM_BIGINT_MONTGOMERY_SQUARE) {
        mpz_ui_pow_ui(radix, 2, bits);
        CHECK(mpz_invert(radix, radix, v[ROLE_MODULUS]));
        mpz_mul(single, single, radix);
        mpz_mod(single, single, v[ROLE_MODULUS]);
    }
}

static void check_output(const struct operands *operands, enum role role)
{
    const struct operand_shape *shape = &operands->shape;
    const size_t limbs = limbs_of(shape, role), bytes = limbs * sizeof(uint32_t);
    uint32_t *got = malloc(shape->count * bytes), want[GPUHSM_BIGINT_MAX_LIMBS];
    CHECK(got && gpuhsm_bigint_read(operands->arrays[role], got, shape->count * bytes));
    for (size_t i = 0; i < shape->count; i++) {
        if (i < shape->distinct)
            to_limbs(want, limbs, operands->values[i][role]);
        CHECK_MSG(memcmp(got + i * limbs, i < shape->distinct ? want : got + (i - shape->distinct) * limbs,
                         bytes) == 0,
                  "result %zu differs from GMP's", i);
    }
    free(got);
}

void operands_check(const struct operands *operands, enum gpuhsm_bigint_operation operation)
{
    test_context("%s, %zu limbs", operands_name(operation), operands->shape.limbs);
    for (size_t i = 0; i < operands->shape.distinct; i++)
        expect(operands, operation, i);
    for (const enum role *role = operations[operation].roles; *role >= ROLE_OUT_LIMB; role++)
        check_output(operands, *role);
}
