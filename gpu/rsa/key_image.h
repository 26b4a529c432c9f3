/* A private key in the form that the kernels read. */
#ifndef GPU_RSA_KEY_IMAGE_H
#define GPU_RSA_KEY_IMAGE_H

#include "gpu/family.h"

/*
 * Fills a slot that is all zeros, apart from its serial, for the families that are not NULL. Secret: all but
 * n, e and the lengths of the primes. Fails only for lack of memory.
 */
bool key_image_build(const struct gpu_family *const families[GPU_KERNELS],
                     const struct size_class *size_class, const struct gpu_numbers *key,
                     struct gpu_slot *slot);

/* The parts of the two tiles. The wide one's has the plain schedules. */
bool key_image_fill_narrow(const struct size_class *size_class, const struct gpu_numbers *key,
                           struct gpu_slot *slot, BN_CTX *context);
bool key_image_fill_wide(const struct size_class *size_class, const struct gpu_numbers *key,
                         struct gpu_slot *slot, BN_CTX *context);

/* The recoded schedules, which take milliseconds. Fails for lack of memory, or if an exponent does not fit.
 */
bool key_image_recode(const struct gpu_numbers *key, uint32_t size, struct wide_schedule schedules[2]);

/* For the families' parts: a number's words, lowest first. Fails if it has more. */
bool key_image_words(const BIGNUM *number, uint32_t *words, uint32_t count);

/* 1/q mod p for half 0, and 1/p mod q for half 1. It lives in the context. NULL for lack of memory. */
const BIGNUM *key_image_coefficient(const struct gpu_numbers *key, int which, BN_CTX *context);

/* The words of value 2^shift mod prime. */
bool key_image_shifted_words(const BIGNUM *value, uint32_t shift, const BIGNUM *prime, uint32_t *words,
                             BN_CTX *context);

bool key_image_fill_montgomery(const BIGNUM *prime, uint32_t radix_bits, struct montgomery_half *half,
                               BN_CTX *context);

#endif
