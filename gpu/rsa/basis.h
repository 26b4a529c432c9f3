/* The moduli of a residue system, and arithmetic on public values in them. None of it is constant-time. */
#ifndef GPU_RSA_BASIS_H
#define GPU_RSA_BASIS_H

#include "gpu/rsa/layout.h"

#include <openssl/bn.h>

struct basis {
    uint32_t channels;
    uint32_t moduli[2 * GPU_MAX_CHANNELS];         /* base M, then base N */
    uint32_t scales[2 * GPU_MAX_CHANNELS];         /* a channel holds a number times its scale */
    uint32_t cofactor_inverses[GPU_MAX_CHANNELS];  /* 1 / (M/m) mod m */
    uint32_t other_inverses[2 * GPU_MAX_CHANNELS]; /* 1/N mod m, then 1/M mod n */
};

void basis_init_narrow(struct basis *basis, uint32_t size);
void basis_init_wide(struct basis *basis, uint32_t size);

/* The product of the moduli, or NULL. */
BIGNUM *basis_product(const uint32_t *moduli, uint32_t count);

/* Modulo m: out[i] is the product of all the moduli but the i-th, and out[count] that of all. */
void basis_cofactors(const uint32_t *moduli, uint32_t count, uint32_t m, uint32_t *out);

struct gpu_modulus modulus_of(uint32_t m);
uint32_t modular_product(uint32_t a, uint32_t b, uint32_t m);
uint32_t modular_power(uint32_t a, uint32_t exponent, uint32_t m);
uint32_t modular_inverse(uint32_t a, uint32_t m);

/* a 2^bits mod m, for up to 32 bits. */
uint32_t modular_shift(uint32_t a, uint32_t bits, uint32_t m);

#endif
