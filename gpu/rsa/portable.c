#include "gpu/rsa/portable.h"

#include "gpu/opencl/driver.h"
#include "gpu/opencl/host_signals.h"
#include "gpu/rsa/key_image.h"

#include <inttypes.h>
#include <stdio.h>

enum { WINDOW = 4 };

/* The assembler finds these through the compiler's include path. */
__asm__(".pushsection .rodata\nportable_source:\n"
        ".incbin \"gpu/kernels/opencl/number.cl\"\n"
        ".incbin \"include/gpuhsm/bigint/ladder.cuh\"\n"
        ".incbin \"gpu/kernels/opencl/portable.cl\"\n"
        ".byte 0\n.popsection");
extern const char portable_source[] __attribute__((visibility("hidden")));

#define IN_SLOT(field) (offsetof(struct gpu_slot, field) / 4)
#define IN_SIDE(field) (offsetof(struct portable_side, field) / 4)

static const struct {
    const char *name;
    size_t value;
} definitions[] = {
    { "WINDOW", WINDOW },
    { "GPU_SLOTS", GPU_SLOTS },
    { "GPU_BLIND_WORDS", GPU_BLIND_WORDS },
    { "GPU_RECEIPT_FAILED", GPU_RECEIPT_FAILED },
    { "GPU_RECEIPT_FACTOR", GPU_RECEIPT_FACTOR },
    { "GPU_TERM_INPUT", GPU_TERM_INPUT },
    { "GPU_TERM_RESULT", GPU_TERM_RESULT },
    { "GPU_TERM_SERIAL", GPU_TERM_SERIAL },
    { "SLOT_WORDS", PORTABLE_SLOT_BYTES / 4 },
    { "AT_PUBLIC_EXPONENT", IN_SLOT(public_exponent) },
    { "AT_SERIAL", IN_SLOT(serial) },
    { "AT_PRIME_BITS", IN_SLOT(prime_bits) },
    { "AT_MODULUS", IN_SLOT(modulus) },
    { "AT_EXPONENTS", IN_SLOT(exponents) },
    { "EXPONENT_WORDS", IN_SLOT(exponents[1]) - IN_SLOT(exponents[0]) },
    { "AT_SIDES", IN_SLOT(portable) },
    { "SIDE_WORDS", sizeof(struct portable_side) / 4 },
    { "AT_PRIME", IN_SIDE(half.prime) },
    { "AT_ONE", IN_SIDE(half.one) },
    { "AT_CUBE", IN_SIDE(half.cube) },
    { "AT_COEFFICIENT", IN_SIDE(coefficient) },
    { "AT_NEGATED_INVERSE", IN_SIDE(negated_inverse) },
};

static bool load(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    enum { COUNT = sizeof definitions / sizeof *definitions, LONGEST = 40 };
    const uint32_t items = gpu_block_words(size);
    /* A compiler for CPUs makes a loop of each stretch between barriers, and would take minutes over more. */
    const uint32_t unrolled_steps = opencl_is_gpu(driver) ? 8 : 1;
    char options[(COUNT + 2) * LONGEST], *end = options;
    (void)module;
    end += snprintf(end, sizeof options, "-cl-std=CL1.2 -w -DLIMBS=%" PRIu32 "U -DUNROLLED_STEPS=%" PRIu32,
                    items / 2, unrolled_steps);
    for (size_t i = 0; i < COUNT; i++)
        end += snprintf(end, LONGEST, " -D%s=%zuU", definitions[i].name, definitions[i].value);

    void *function = opencl_build_kernel(driver, portable_source, options, "gpuhsm_portable");
    *program = (struct gpu_program){ 1, WINDOW, { { { function, items, 0 }, .numbers = 2 } }, false };
    return function;
}

/* Secret: the word, which is odd. Each of Newton's steps doubles the three bits that are right at first. */
static uint32_t negated_inverse(uint32_t word)
{
    uint32_t inverse = word;
    for (int i = 0; i < 4; i++)
        inverse *= 2 - word * inverse;
    return -inverse;
}

static bool fill_key(const struct size_class *size_class, const struct gpu_numbers *key,
                     struct gpu_slot *slot, BN_CTX *context)
{
    const uint32_t bits = gpu_prime_bits(size_class->size);
    bool ok = true;
    for (int which = 0; ok && which < 2; which++) {
        struct portable_side *side = &slot->portable[which];
        const BIGNUM *prime = which ? key->q : key->p;
        const BIGNUM *coefficient = key_image_coefficient(key, which, context);
        ok = coefficient && key_image_words(coefficient, side->coefficient, GPU_MAX_PRIME_WORDS) &&
             key_image_fill_montgomery(prime, bits, &side->half, context);
        side->negated_inverse = negated_inverse(side->half.prime[0]);
    }
    return ok;
}

/* A driver may put off compiling a kernel until its first launch. */
static const char *self_test(struct gpu *gpu, enum gpu_kernel kernel)
{
    struct host_signals signals;
    host_signals_save(&signals);
    const char *problem = gpu_self_test(gpu, kernel);
    host_signals_restore(&signals);
    return problem;
}

const struct gpu_family portable_family = {
    .name = "portable",
    .algorithm = &gpu_rsa_private,
    .speeds = { { 421000, 2400, 1 }, { 121000, 5200, 1 }, { 58000, 9000, 1 } },
    .load = load,
    .fill_key = fill_key,
    .self_test = self_test,
};
