#include "gpu/rsa/sdpf.h"

#include "gpu/driver.h"
#include "gpu/rsa/key_image.h"

#include <stdio.h>

enum { WARP = 32, LARGEST_WINDOW = 5, FEWEST_WARPS = 7 };

/* A wider window saves multiplications, but its table must leave a multiprocessor warps enough to be busy. */
static uint32_t choose_window(uint32_t size, uint32_t threads, uint32_t shared_bytes)
{
    uint32_t window = LARGEST_WINDOW;
    while (window > SDPF_MIN_WINDOW && FEWEST_WARPS * sdpf_shared_bytes(size, threads, window) > shared_bytes)
        window--;
    return window;
}

static bool load(struct driver *driver, void *module, uint32_t size, uint32_t threads,
                 struct gpu_program *program)
{
    char name[16];
    snprintf(name, sizeof name, "sdpf%u", threads);
    program->window = choose_window(size, threads, driver->shared_bytes);
    const struct driver_kernel kernel = { NULL, WARP, sdpf_shared_bytes(size, threads, program->window) };
    return family_add_stage(driver, module, name, size, program,
                            (struct gpu_stage){ kernel, WARP / threads, false });
}

bool sdpf_load_4(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    return load(driver, module, size, 4, program);
}

bool sdpf_load_8(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    return load(driver, module, size, 8, program);
}

bool sdpf_load_16(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    return load(driver, module, size, 16, program);
}

bool sdpf_fill_key(const struct size_class *size_class, const struct gpu_numbers *key, struct gpu_slot *slot,
                   BN_CTX *context)
{
    const uint32_t limbs = sdpf_prime_limbs(size_class->size);
    const uint32_t radix_bits = limbs * sdpf_limb_bits(limbs);
    return key_image_fill_montgomery(key->p, radix_bits, &slot->sdpf.halves[0], context) &&
           key_image_fill_montgomery(key->q, radix_bits, &slot->sdpf.halves[1], context) &&
           key_image_shifted_words(key->qinv, radix_bits, key->p, slot->sdpf.coefficient, context);
}
