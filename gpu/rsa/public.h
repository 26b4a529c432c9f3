/* The family of public operations, as the other files of gpu/ see it. */
#ifndef GPU_RSA_PUBLIC_H
#define GPU_RSA_PUBLIC_H

#include "gpu/family.h"

bool public_load(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);

/* Draws the factors of receipts, and then runs the self-test. Returns NULL, or what went wrong. */
const char *public_start(struct gpu *gpu, enum gpu_kernel kernel);

/* The size class that takes the key, or GPU_SIZES if the kernel does not. */
uint32_t gpu_public_size_of(const BIGNUM *n, const BIGNUM *e);

/* For gpu_rsa_public, from the numbers. Costs one division. NULL for lack of memory. */
void *public_key_new(const struct gpu *gpu, const BIGNUM *n, const BIGNUM *e);

/* Writes the key as the kernel reads it. Fails for lack of memory. */
bool public_key_image(uint32_t size, const BIGNUM *n, const BIGNUM *e, uint32_t *image);

#endif
