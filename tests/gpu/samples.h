/* Keys of awkward shapes and blocks at their edges, from the test's seed, and OpenSSL's check of results. */
#ifndef TESTS_GPU_SAMPLES_H
#define TESTS_GPU_SAMPLES_H

#ifdef __cplusplus
extern "C" {
#endif

#include "crypto/rsa/key.h"
#include "gpu/gpu.h"

enum sample_primes { SAMPLE_RANDOM, SAMPLE_LARGEST, SAMPLE_SMALLEST };
enum { SAMPLE_SHAPES = 6, SAMPLE_EDGES = 12 };

/* Zero, until the test ends and frees it. */
BIGNUM *sample_number(void);

/* Whether an odd candidate passes Fermat's test, and makes a key with e. */
bool sample_is_prime(const BIGNUM *candidate, const BIGNUM *e, BN_CTX *context);

/* Lives until the case ends. The exponent is in hex. */
struct rsa_key *sample_key(int p_bits, int q_bits, const char *exponent, enum sample_primes primes);

/* The same for a public key, which is quick: its modulus is any odd number. Its edges are 0, 1 and -1. */
struct rsa_key *sample_public_key(size_t bytes, const char *exponent);

/* Shape 0 is an ordinary key of the size class, and the others are at its limits. */
struct rsa_key *sample_key_of_shape(uint32_t size, size_t shape);

/* The name of a family of kernels that the GPU has. */
const char *sample_kernel_name(const struct gpu *gpu, enum gpu_kernel kernel);

/* The same block for the same number. The first SAMPLE_EDGES are edge cases, and the rest look random. */
void sample_block(const struct rsa_key *key, uint64_t number, uint8_t *block);

/* Whether result is below n and result^e = block, which only block^d is. */
bool sample_is_right(const struct rsa_key *key, const uint8_t *block, const uint8_t *result);

#ifdef __cplusplus
}
#endif

#endif
