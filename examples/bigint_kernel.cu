// Raises 2, 3, ... 1001 to the power 65537 modulo 2^1024 - 105, in a kernel with a thread for each base.
// Prints each base, and its power in hexadecimal.
//
//     nvcc -arch=sm_80 bigint_kernel.cu $(pkg-config --cflags gpuhsm-bigint) -o bigint_kernel
#include <gpuhsm/bigint.cuh>

#include <cinttypes>
#include <cstdio>

namespace bigint = gpuhsm::bigint;

constexpr uint32_t LIMBS = 32, COUNT = 1000, THREADS = 128;

// Interleaved: limb i of number k is powers[i][k].
__device__ uint32_t powers[LIMBS][COUNT];

__global__ void compute()
{
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= COUNT)
        return;
    const bigint::Small base{ index + 2 };
    bigint::Registers<LIMBS> n, value, result;
    bigint::Registers<2 * LIMBS> scratch;
    bigint::subtract<LIMBS>(n, bigint::Small{ 0 }, bigint::Small{ 105 });
    const uint32_t inverse = bigint::negated_inverse(n[0]);

    // The Montgomery form of the base is its Montgomery product with R^2. radix_power destroys its modulus.
    bigint::copy<LIMBS>(value, n);
    bigint::radix_power<LIMBS>(result, 2 * LIMBS, value);
    bigint::montgomery_multiply<LIMBS>(value, result, base, n, inverse);

    // 65537 is 2^16 + 1. The last product, with the plain base, also leaves Montgomery form.
#pragma unroll 1
    for (int i = 0; i < 16; i++)
        bigint::montgomery_square<LIMBS>(value, scratch, n, inverse);
    bigint::montgomery_multiply<LIMBS>(result, value, base, n, inverse);
    bigint::copy<LIMBS>(bigint::Strided<uint32_t>{ &powers[0][index], COUNT }, result);
}

int main()
{
    static uint32_t results[LIMBS][COUNT];
    compute<<<(COUNT + THREADS - 1) / THREADS, THREADS>>>();
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess)
        error = cudaMemcpyFromSymbol(results, powers, sizeof results);
    if (error != cudaSuccess) {
        std::fprintf(stderr, "cannot run the kernel: %s\n", cudaGetErrorString(error));
        return 1;
    }
    for (uint32_t i = 0; i < COUNT; i++) {
        std::printf("%" PRIu32 " ", i + 2);
        for (int limb = LIMBS - 1; limb >= 0; limb--)
            std::printf("%08" PRIx32, results[limb][i]);
        std::putchar('\n');
    }
}
