#include "gpu/rsa/basis.h"

#include "gpu/rsa/wide_layout.h"

#include <stdbool.h>

uint32_t modular_product(uint32_t a, uint32_t b, uint32_t m)
{
    return (uint32_t)((uint64_t)a * b % m);
}

uint32_t modular_shift(uint32_t a, uint32_t bits, uint32_t m)
{
    return (uint32_t)(((uint64_t)a << bits) % m);
}

uint32_t modular_power(uint32_t a, uint32_t exponent, uint32_t m)
{
    uint32_t power = 1;
    for (; exponent; exponent /= 2, a = modular_product(a, a, m))
        if (exponent % 2)
            power = modular_product(power, a, m);
    return power;
}

uint32_t modular_inverse(uint32_t a, uint32_t m)
{
    return modular_power(a, m - 2, m);
}

struct gpu_modulus modulus_of(uint32_t m)
{
    uint32_t inverse = m; /* right to three bits; each of Newton's steps doubles that */
    for (int i = 0; i < 4; i++)
        inverse *= 2 - m * inverse;
    return (struct gpu_modulus){ m, 0U - inverse };
}

void basis_cofactors(const uint32_t *moduli, uint32_t count, uint32_t m, uint32_t *out)
{
    out[0] = 1;
    for (uint32_t i = 0; i < count; i++)
        out[i + 1] = modular_product(out[i], moduli[i], m);
    for (uint32_t i = count, later = 1; i--; later = modular_product(later, moduli[i], m))
        out[i] = modular_product(out[i], later, m);
}

BIGNUM *basis_product(const uint32_t *moduli, uint32_t count)
{
    BIGNUM *product = BN_new();
    bool ok = product && BN_one(product);
    for (uint32_t i = 0; ok && i < count; i++)
        ok = BN_mul_word(product, moduli[i]);
    if (ok)
        return product;
    BN_free(product);
    return NULL;
}

/* Fermat's test is enough for the few thousand candidates that we try; tests/gpu/bounds.c divides. */
static bool is_prime(uint32_t odd)
{
    return modular_power(2, odd - 1, odd) == 1 && modular_power(3, odd - 1, odd) == 1;
}

static uint32_t next_prime(uint32_t odd, int step)
{
    do
        odd += (uint32_t)step;
    while (!is_prime(odd));
    return odd;
}

static void find_inverses(struct basis *basis)
{
    const uint32_t k = basis->channels, *m = basis->moduli, *n = m + k;
    uint32_t cofactors[GPU_MAX_CHANNELS + 1];
    for (uint32_t i = 0; i < k; i++) {
        basis_cofactors(m, k, m[i], cofactors);
        basis->cofactor_inverses[i] = modular_inverse(cofactors[i], m[i]);
        basis_cofactors(n, k, m[i], cofactors);
        basis->other_inverses[i] = modular_inverse(cofactors[k], m[i]);
        basis_cofactors(m, k, n[i], cofactors);
        basis->other_inverses[k + i] = modular_inverse(cofactors[k], n[i]);
        basis->scales[i] = 1;
    }
}

/* The largest primes of their width. Residues in base N are scaled to be CRT digits. */
void basis_init_narrow(struct basis *basis, uint32_t size)
{
    const uint32_t k = basis->channels = narrow_channels(size), *n = basis->moduli + k;
    uint32_t prime = (1U << narrow_modulus_bits(size)) + 1, cofactors[GPU_MAX_CHANNELS + 1];
    for (uint32_t i = 0; i < 2 * k; i++)
        basis->moduli[i] = prime = next_prime(prime, -2);
    find_inverses(basis);
    for (uint32_t i = 0; i < k; i++) {
        basis_cofactors(n, k, n[i], cofactors);
        basis->scales[k + i] = modular_inverse(cofactors[i], n[i]);
    }
}

/*
 * Base M has the primes from 2^29 up. Base N has those from 2^29 - 2^13 up, for which B mod n is just under
 * 2^16. gpu/kernels/rns/wide_tile.cuh has the reasons, and those for the scales.
 */
void basis_init_wide(struct basis *basis, uint32_t size)
{
    const uint32_t k = basis->channels = wide_channels(size);
    uint32_t m = (1U << 29) - 1, n = m - (1U << 13);
    for (uint32_t i = 0; i < k; i++) {
        basis->moduli[i] = m = next_prime(m, 2);
        basis->moduli[k + i] = n = next_prime(n, 2);
    }
    find_inverses(basis);
    for (uint32_t i = 0; i < k; i++)
        basis->scales[i] = basis->other_inverses[i];
    for (uint32_t i = k; i < 2 * k; i++)
        basis->scales[i] = modular_shift(basis->other_inverses[i], 32, basis->moduli[i]);
}
