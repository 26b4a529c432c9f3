/* Stretches a PIN into a key with Argon2id, version 0x13 (RFC 9106), in one lane and the caller's thread. */
#ifndef CRYPTO_PIN_H
#define CRYPTO_PIN_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PIN_SALT_SIZE = 16, PIN_KEY_SIZE = 32, PIN_MAX_MEMORY_KIB = 32 << 10, PIN_MAX_PASSES = 32 };

struct pin_parameters {
    uint32_t memory_kib;
    uint32_t passes;
    uint8_t salt[PIN_SALT_SIZE];
};

/* The default cost and a fresh salt. */
MUST_CHECK CK_RV pin_parameters_new(struct pin_parameters *parameters);

/* Parameters from a file must pass this, or the file would choose our memory and time. */
bool pin_parameters_valid(const struct pin_parameters *parameters);

MUST_CHECK CK_RV pin_stretch(const struct pin_parameters *parameters, const void *pin, size_t size,
                             uint8_t key[PIN_KEY_SIZE]);

#endif
