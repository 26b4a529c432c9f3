/* The family of public operations, as the other files of gpu/ see it. */
#ifndef GPU_RSA_PUBLIC_FAMILY_H
#define GPU_RSA_PUBLIC_FAMILY_H

#include "gpu/family.h"

bool public_load(struct driver *driver, void *module, uint32_t size, struct gpu_program *program);

/* Draws the factors of receipts, and then runs public_self_test. Both return NULL, or what went wrong. */
const char *public_start(struct gpu *gpu, enum gpu_kernel kernel);
const char *public_self_test(struct gpu *gpu);

/* Writes the key as the kernel reads it. Fails for lack of memory. */
bool public_key_image(uint32_t size, const BIGNUM *n, const BIGNUM *e, uint32_t *image);

#endif
