/* A private key in the form that the kernels read. */
#ifndef GPU_KEY_IMAGE_H
#define GPU_KEY_IMAGE_H

#include "gpu/gpu.h"
#include "gpu/tables.h"

/*
 * Fills a slot that is all zeros, apart from its serial. Secret: all but n, e and the lengths of the primes.
 * Fails only for lack of memory.
 */
bool key_image_build(const struct size_class *size_class, const struct gpu_numbers *key,
                     struct gpu_slot *slot);

#endif
