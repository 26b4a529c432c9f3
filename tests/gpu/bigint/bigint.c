/*
 * The large-integer batches against GMP. It is built twice: for a GPU, without which it skips, and with
 * EMULATED, for the kernels' source on the emulator.
 */
#include "tests/gpu/bigint/operands.h"
#include "tests/support/harness.h"
#include "tests/support/threads.h"

#include <string.h>

#ifdef EMULATED
static const bool emulated = true;
#else
static const bool emulated = false;
#endif

static void compare(const struct operands *operands, enum gpuhsm_bigint_operation first,
                    enum gpuhsm_bigint_operation last)
{
    for (enum gpuhsm_bigint_operation operation = first; operation <= last; operation++) {
        CHECK_MSG(operands_run(operands, operation), "%s", gpuhsm_bigint_error(operands->context));
        operands_check(operands, operation);
    }
}

TEST(every_operation_agrees_with_gmp_at_the_edges)
{
    struct gpuhsm_bigint *context = operands_open_context();
    for (uint32_t size = 0; size < BIGINT_SIZES; size++) {
        const size_t count = (emulated ? 1001 : 20001) >> size;
        const struct operand_shape shape = { bigint_limbs(size), 1, count, count, .edges = true };
        compare(operands_new(context, shape), GPUHSM_BIGINT_ADD, GPUHSM_BIGINT_POWER);
    }
}

TEST(powers_take_long_exponents)
{
    struct gpuhsm_bigint *context = operands_open_context();
    for (uint32_t size = 0; size < (emulated ? 1 : BIGINT_SIZES); size++) {
        const size_t limbs = bigint_limbs(size), count = 100 >> size;
        const struct operand_shape shape = { limbs, size < 2 ? 2 * limbs : limbs / 2 + 1, count + 27,
                                             count + 27, .edges = true };
        compare(operands_new(context, shape), GPUHSM_BIGINT_POWER, GPUHSM_BIGINT_POWER);
    }
}

TEST(one_modulus_serves_a_whole_batch)
{
    struct gpuhsm_bigint *context = operands_open_context();
    for (size_t count = 1; count <= 129; count += 128) {
        const struct operand_shape shape = { 32, 2, count, count, .one_modulus = true };
        compare(operands_new(context, shape), GPUHSM_BIGINT_MONTGOMERY_MULTIPLY, GPUHSM_BIGINT_POWER);
    }
}

/* More than one trip over the bus holds and, on a GPU, more powers than one launch has tables for. */
TEST(large_batches_are_done_in_parts)
{
    const struct operand_shape shape = { 16, 1, emulated ? 66000 : 300000, 97, .edges = true };
    compare(operands_new(operands_open_context(), shape), GPUHSM_BIGINT_ADD,
            emulated ? GPUHSM_BIGINT_ADD : GPUHSM_BIGINT_POWER);
}

static void check_refused(struct gpuhsm_bigint *context, bool succeeded, const char *why)
{
    CHECK(!succeeded);
    CHECK_CONTAINS(gpuhsm_bigint_error(context), why);
}

#define ARRAYS(...) ((struct gpuhsm_bigint_array *[]){ __VA_ARGS__ })
#define RUN(operation, ...)                                                                                  \
    gpuhsm_bigint_run(context, operation, ARRAYS(__VA_ARGS__), sizeof ARRAYS(__VA_ARGS__) / sizeof(void *))

TEST(arrays_that_do_not_fit_are_refused)
{
    struct gpuhsm_bigint *context = operands_open_context();
    check_refused(context, gpuhsm_bigint_array_new(context, 0, 1), "1 to 256 limbs");
    check_refused(context, gpuhsm_bigint_array_new(context, GPUHSM_BIGINT_MAX_LIMBS + 1, 1),
                  "1 to 256 limbs");
    check_refused(context, gpuhsm_bigint_array_new(context, 16, 0), "from one number");
    check_refused(context, gpuhsm_bigint_array_new(context, 16, SIZE_MAX / 8), "gibibyte");

    struct gpuhsm_bigint_array *a = gpuhsm_bigint_array_new(context, 16, 5),
                               *wide = gpuhsm_bigint_array_new(context, 32, 5);
    struct gpuhsm_bigint_array *fewer = gpuhsm_bigint_array_new(context, 16, 4),
                               *odd = gpuhsm_bigint_array_new(context, 17, 5);
    struct gpuhsm_bigint_array *one_carry = gpuhsm_bigint_array_new(context, 1, 1),
                               *b = gpuhsm_bigint_array_new(context, 16, 5);
    struct gpuhsm_bigint_array *foreign = gpuhsm_bigint_array_new(operands_open_context(), 16, 5);
    CHECK(a && b && wide && fewer && odd && one_carry && foreign);
    check_refused(context, RUN(BIGINT_OPERATIONS, wide, a), "no such operation");
    check_refused(context, RUN(GPUHSM_BIGINT_MULTIPLY, wide, a), "number of arrays");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, wide, a, a), "number of arrays");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, NULL, a), "missing");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, wide, foreign), "another context");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, wide, odd), "16, 32, 64 or 128");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, b, a), "wrong length");
    check_refused(context, RUN(GPUHSM_BIGINT_SQUARE, wide, fewer), "differ in count");
    check_refused(context, RUN(GPUHSM_BIGINT_ADD, b, one_carry, a, a), "differ in count");
    check_refused(context, RUN(GPUHSM_BIGINT_MONTGOMERY_RADIX, a, a), "as an input");
    CHECK(RUN(GPUHSM_BIGINT_MULTIPLY, wide, a, a));

    uint32_t words[16 * 5] = { 0 };
    check_refused(context, gpuhsm_bigint_write(a, words, TEST_COUNT(words)), "size in bytes");
    check_refused(context, gpuhsm_bigint_read(wide, words, sizeof words), "size in bytes");
    check_refused(context, gpuhsm_bigint_read(a, NULL, sizeof words), "missing");
    CHECK(!gpuhsm_bigint_write(NULL, words, sizeof words));
}

#ifdef EMULATED
/* The emulated device has little memory, and checks on closing that all of it is zero. */
TEST(arrays_are_wiped_even_after_memory_has_run_out)
{
    struct gpuhsm_bigint *context = operands_open_context();
    operands_new(context, (struct operand_shape){ 16, 1, 40000, 3, .edges = false });
    check_refused(context, gpuhsm_bigint_array_new(context, 1, GPUHSM_BIGINT_MAX_WORDS), "out of memory");
}
#endif

TEST(one_bad_number_fails_its_batch_and_no_other)
{
    enum { LIMBS = 16, COUNT = 130 };
    static const struct {
        enum gpuhsm_bigint_operation operation;
        enum role role;
        uint32_t limb;
        const char *why;
    } cases[] = {
        { GPUHSM_BIGINT_DIVIDE, ROLE_DIVISOR, 0, "divisor is zero" },
        { GPUHSM_BIGINT_MONTGOMERY_RADIX, ROLE_MODULUS, 0, "modulus is even" },
        { GPUHSM_BIGINT_MONTGOMERY_MULTIPLY, ROLE_MODULUS, ~1U, "modulus is even" },
        { GPUHSM_BIGINT_MONTGOMERY_SQUARE, ROLE_MODULUS, ~1U, "modulus is even" },
        { GPUHSM_BIGINT_POWER, ROLE_MODULUS, 2, "modulus is even" },
        { GPUHSM_BIGINT_MONTGOMERY_MULTIPLY, ROLE_REDUCED, ~0U, "not below" },
        { GPUHSM_BIGINT_MONTGOMERY_SQUARE, ROLE_REDUCED, ~0U, "not below" },
    };
    static const uint32_t zeros[COUNT * LIMBS];
    struct gpuhsm_bigint *context = operands_open_context();
    const struct operands *operands =
        operands_new(context, (struct operand_shape){ LIMBS, 1, COUNT, COUNT, .edges = false });
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        struct gpuhsm_bigint_array *array = operands->arrays[cases[i].role];
        uint32_t good[COUNT * LIMBS], words[COUNT * LIMBS];
        CHECK(gpuhsm_bigint_read(array, good, sizeof good));
        memcpy(words, good, sizeof words);
        for (size_t limb = 1; limb <= LIMBS; limb++)
            words[TEST_COUNT(words) - limb] = cases[i].limb;
        CHECK(gpuhsm_bigint_write(array, words, sizeof words));
        check_refused(context, operands_run(operands, cases[i].operation), cases[i].why);
        CHECK(gpuhsm_bigint_read(operands->arrays[ROLE_OUT_SINGLE], words, sizeof words));
        CHECK_MEM(words, zeros, sizeof zeros);

        CHECK(gpuhsm_bigint_write(array, good, sizeof good));
        compare(operands, cases[i].operation, cases[i].operation);
    }
}

static void square_seven(void)
{
    uint32_t number[16] = { 7 }, square[32];
    struct gpuhsm_bigint *context = gpuhsm_bigint_open(0, NULL);
    CHECK(context);
    struct gpuhsm_bigint_array *in = gpuhsm_bigint_array_new(context, TEST_COUNT(number), 1);
    struct gpuhsm_bigint_array *out = gpuhsm_bigint_array_new(context, TEST_COUNT(square), 1);
    CHECK(gpuhsm_bigint_write(in, number, sizeof number));
    CHECK(gpuhsm_bigint_run(context, GPUHSM_BIGINT_SQUARE, ARRAYS(out, in), 2));
    CHECK(gpuhsm_bigint_read(out, square, sizeof square));
    CHECK_EQ(square[0], 49);
    gpuhsm_bigint_close(context);
}

TEST(no_function_is_a_cancellation_point)
{
    operands_open_context(); /* to skip without a device */
    thread_run_cancelled(square_seven);
}
