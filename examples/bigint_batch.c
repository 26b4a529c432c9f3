/*
 * Raises 2, 3, ... 1001 to the power 65537 modulo 2^1024 - 105, in one batch on the GPU. Prints each base,
 * and its power in hexadecimal.
 *
 *     cc bigint_batch.c $(pkg-config --cflags --libs gpuhsm-bigint) -o bigint_batch
 */
#include <gpuhsm/bigint.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LIMBS = 32, COUNT = 1000 };

static uint32_t bases[COUNT][LIMBS], powers[COUNT][LIMBS];

static bool compute(struct gpuhsm_bigint *gpu)
{
    uint32_t exponent = 65537, modulus[LIMBS];
    memset(modulus, 0xff, sizeof modulus);
    modulus[0] -= 104;

    /* An array of one number serves the whole batch. */
    struct gpuhsm_bigint_array *out = gpuhsm_bigint_array_new(gpu, LIMBS, COUNT);
    struct gpuhsm_bigint_array *a = gpuhsm_bigint_array_new(gpu, LIMBS, COUNT);
    struct gpuhsm_bigint_array *e = gpuhsm_bigint_array_new(gpu, 1, 1);
    struct gpuhsm_bigint_array *n = gpuhsm_bigint_array_new(gpu, LIMBS, 1);
    struct gpuhsm_bigint_array *arrays[] = { out, a, e, n };
    return out && a && e && n && gpuhsm_bigint_write(a, bases[0], sizeof bases) &&
           gpuhsm_bigint_write(e, &exponent, sizeof exponent) &&
           gpuhsm_bigint_write(n, modulus, sizeof modulus) &&
           gpuhsm_bigint_run(gpu, GPUHSM_BIGINT_POWER, arrays, 4) &&
           gpuhsm_bigint_read(out, powers[0], sizeof powers);
}

int main(void)
{
    for (uint32_t i = 0; i < COUNT; i++)
        bases[i][0] = i + 2;

    struct gpuhsm_bigint_report report;
    struct gpuhsm_bigint *gpu = gpuhsm_bigint_open(0, &report);
    if (!gpu) {
        fprintf(stderr, "cannot open a GPU: %s\n", report.error);
        return 1;
    }
    const bool ok = compute(gpu);
    if (!ok)
        fprintf(stderr, "%s: %s\n", report.device, gpuhsm_bigint_error(gpu));
    gpuhsm_bigint_close(gpu);

    for (int i = 0; ok && i < COUNT; i++) {
        printf("%" PRIu32 " ", bases[i][0]);
        for (int limb = LIMBS - 1; limb >= 0; limb--)
            printf("%08" PRIx32, powers[i][limb]);
        putchar('\n');
    }
    return ok ? 0 : 1;
}
