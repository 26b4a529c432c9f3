/*
 * The large-integer batches against GMP. It is built twice: for a GPU, without which it skips, and with
 * EMULATED, for the kernels' source on the emulator.
 */
#include "tests/gpu/bigint/operands.h"
#include "tests/support/harness.h"

#include <string.h>

#ifdef EMULATED
static const bool emulated = true;
#else
static const bool emulated = false;
#endif

static void compare(const struct operands *operands, enum bigint_operation first, enum bigint_operation last)
{
    for (enum bigint_operation operation = first; operation <= last; operation++) {
        CHECK_MSG(operands_run(operands, operation), "%s", bigint_problem(operands->library));
        operands_check(operands, operation);
    }
}

TEST(every_operation_agrees_with_gmp_at_the_edges)
{
    struct bigint *library = operands_open_library();
    for (uint32_t size = 0; size < BIGINT_SIZES; size++) {
        const size_t count = (emulated ? 1001 : 20001) >> size;
        const struct operand_shape shape = { bigint_limbs(size), 1, count, count, .edges = true };
        compare(operands_new(library, shape), BIGINT_ADD, BIGINT_POWER);
    }
}

TEST(powers_take_long_exponents)
{
    struct bigint *library = operands_open_library();
    for (uint32_t size = 0; size < (emulated ? 1 : BIGINT_SIZES); size++) {
        const size_t limbs = bigint_limbs(size), count = 100 >> size;
        const struct operand_shape shape = { limbs, size < 2 ? 2 * limbs : limbs / 2 + 1, count + 27,
                                             count + 27, .edges = true };
        compare(operands_new(library, shape), BIGINT_POWER, BIGINT_POWER);
    }
}

TEST(one_modulus_serves_a_whole_batch)
{
    struct bigint *library = operands_open_library();
    for (size_t count = 1; count <= 129; count += 128) {
        const struct operand_shape shape = { 32, 2, count, count, .one_modulus = true };
        compare(operands_new(library, shape), BIGINT_MONTGOMERY_MULTIPLY, BIGINT_POWER);
    }
}

/* More than one trip over the bus holds and, on a GPU, more powers than one launch has tables for. */
TEST(large_batches_are_done_in_parts)
{
    const struct operand_shape shape = { 16, 1, emulated ? 66000 : 300000, 97, .edges = true };
    compare(operands_new(operands_open_library(), shape), BIGINT_ADD, emulated ? BIGINT_ADD : BIGINT_POWER);
}

static void check_refused(struct bigint *library, bool succeeded, const char *why)
{
    CHECK(!succeeded);
    CHECK_CONTAINS(bigint_problem(library), why);
}

#define RUN(operation, ...) bigint_run(operation, (struct bigint_array *[BIGINT_MOST_ARRAYS]){ __VA_ARGS__ })

TEST(arrays_that_do_not_fit_are_refused)
{
    struct bigint *library = operands_open_library();
    check_refused(library, bigint_array_new(library, 0, 1), "1 to 256 limbs");
    check_refused(library, bigint_array_new(library, BIGINT_MOST_LIMBS + 1, 1), "1 to 256 limbs");
    check_refused(library, bigint_array_new(library, 16, 0), "from one number");
    check_refused(library, bigint_array_new(library, 16, SIZE_MAX / 8), "gibibyte");

    struct bigint_array *a = bigint_array_new(library, 16, 5), *wide = bigint_array_new(library, 32, 5);
    struct bigint_array *fewer = bigint_array_new(library, 16, 4), *odd = bigint_array_new(library, 17, 5);
    struct bigint_array *one_carry = bigint_array_new(library, 1, 1), *b = bigint_array_new(library, 16, 5);
    struct bigint_array *foreign = bigint_array_new(operands_open_library(), 16, 5);
    CHECK(a && b && wide && fewer && odd && one_carry && foreign);
    check_refused(library, RUN(BIGINT_OPERATIONS, wide, a), "no such operation");
    check_refused(library, RUN(BIGINT_MULTIPLY, wide, a), "missing");
    check_refused(library, RUN(BIGINT_SQUARE, wide, foreign), "another library");
    check_refused(library, RUN(BIGINT_SQUARE, wide, odd), "16, 32, 64 or 128");
    check_refused(library, RUN(BIGINT_SQUARE, b, a), "wrong length");
    check_refused(library, RUN(BIGINT_SQUARE, wide, fewer), "differ in count");
    check_refused(library, RUN(BIGINT_ADD, b, one_carry, a, a), "differ in count");
    check_refused(library, RUN(BIGINT_MONTGOMERY_RADIX, a, a), "as an input");
    CHECK(RUN(BIGINT_MULTIPLY, wide, a, a));
}

TEST(one_bad_number_fails_its_batch_and_no_other)
{
    enum { LIMBS = 16, COUNT = 130 };
    static const struct {
        enum bigint_operation operation;
        enum role role;
        uint32_t limb;
        const char *why;
    } cases[] = {
        { BIGINT_DIVIDE, ROLE_DIVISOR, 0, "divisor is zero" },
        { BIGINT_MONTGOMERY_RADIX, ROLE_MODULUS, 0, "modulus is even" },
        { BIGINT_MONTGOMERY_MULTIPLY, ROLE_MODULUS, ~1U, "modulus is even" },
        { BIGINT_MONTGOMERY_SQUARE, ROLE_MODULUS, ~1U, "modulus is even" },
        { BIGINT_POWER, ROLE_MODULUS, 2, "modulus is even" },
        { BIGINT_MONTGOMERY_MULTIPLY, ROLE_REDUCED, ~0U, "not below" },
        { BIGINT_MONTGOMERY_SQUARE, ROLE_REDUCED, ~0U, "not below" },
    };
    static const uint32_t zeros[COUNT * LIMBS];
    struct bigint *library = operands_open_library();
    const struct operands *operands =
        operands_new(library, (struct operand_shape){ LIMBS, 1, COUNT, COUNT, .edges = false });
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        struct bigint_array *array = operands->arrays[cases[i].role];
        uint32_t good[COUNT * LIMBS], words[COUNT * LIMBS];
        CHECK(bigint_read(array, good));
        memcpy(words, good, sizeof words);
        for (size_t limb = 1; limb <= LIMBS; limb++)
            words[TEST_COUNT(words) - limb] = cases[i].limb;
        CHECK(bigint_write(array, words));
        check_refused(library, operands_run(operands, cases[i].operation), cases[i].why);
        CHECK(bigint_read(operands->arrays[ROLE_OUT_SINGLE], words));
        CHECK_MEM(words, zeros, sizeof zeros);

        CHECK(bigint_write(array, good));
        compare(operands, cases[i].operation, cases[i].operation);
    }
}
