/*
 * Times each large-integer operation on the GPU, with its operands already there, and in GMP on one core. It
 * is a benchmark, so `make check` builds it but does not run it. It fails only on a wrong result.
 */
#include "common/clock.h"
#include "tests/gpu/bigint/operands.h"
#include "tests/support/harness.h"

enum { DISTINCT = 16 };

static double gpu_rate(const struct operands *operands, enum gpuhsm_bigint_operation operation)
{
    /* The first run loads the kernel. */
    CHECK_MSG(operands_run(operands, operation), "%s", gpuhsm_bigint_error(operands->context));
    const uint64_t start = clock_now();
    uint64_t done = 0;
    for (; clock_now() - start < 50 * MILLISECONDS; done += operands->shape.count)
        CHECK(operands_run(operands, operation));
    return (double)(done * SECONDS) / (double)(clock_now() - start);
}

static double gmp_rate(const struct operands *operands, enum gpuhsm_bigint_operation operation)
{
    const size_t between_looks = operation == GPUHSM_BIGINT_POWER ? 1 : 1024;
    const uint64_t start = clock_now();
    uint64_t done = 0;
    while (clock_now() - start < 20 * MILLISECONDS)
        for (size_t i = 0; i < between_looks; i++)
            operands_run_gmp(operands, operation, done++ % DISTINCT);
    return (double)(done * SECONDS) / (double)(clock_now() - start);
}

static void measure(const struct operands *operands, enum gpuhsm_bigint_operation operation)
{
    const double gpu = gpu_rate(operands, operation), gmp = gmp_rate(operands, operation);
    operands_check(operands, operation);
    test_note("%-20s %4zu bits %14.0f %12.0f %8.0f", operands_name(operation), 32 * operands->shape.limbs,
              gpu, gmp, gpu / gmp);
}

static void measure_size(size_t limbs, size_t count, size_t powers)
{
    struct gpuhsm_bigint *context = operands_open_context();
    const struct operands *operands =
        operands_new(context, (struct operand_shape){ limbs, 1, count, DISTINCT, .edges = false });
    test_note("%-30s %14s %12s %8s", "a second", "GPU", "GMP, 1 core", "ratio");
    for (enum gpuhsm_bigint_operation operation = 0; operation < GPUHSM_BIGINT_POWER; operation++)
        measure(operands, operation);
    /* The exponents are as long as the moduli. */
    measure(operands_new(context, (struct operand_shape){ limbs, limbs, powers, DISTINCT, .edges = false }),
            GPUHSM_BIGINT_POWER);
}

TEST(speed_at_512_bits)
{
    measure_size(16, 1 << 20, 1 << 17);
}

TEST(speed_at_1024_bits)
{
    measure_size(32, 1 << 20, 1 << 16);
}

TEST(speed_at_2048_bits)
{
    measure_size(64, 1 << 18, 1 << 14);
}

TEST(speed_at_4096_bits)
{
    measure_size(128, 1 << 17, 1 << 13);
}
