// The word types of the kernels, and the instructions: the real ones, or a host emulator's if it came first.
#ifndef GPU_KERNELS_TYPES_CUH
#define GPU_KERNELS_TYPES_CUH

#include "gpu/rsa/residue.h"

#include <gpuhsm/bigint.cuh>

namespace bigint = gpuhsm::bigint;
using bigint::exponent_digit;
using bigint::ladder;
using bigint::u32;
using bigint::u64;

#ifdef __CUDACC__
#include "gpu/kernels/instructions.cuh"
#endif

#define DEVICE GPUHSM_DEVICE
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define UNROLLED GPUHSM_UNROLLED
#define ROLLED GPUHSM_ROLLED

constexpr u32 WHOLE_WARP = 0xffffffff;

DEVICE u32 swap_bytes(u32 word)
{
    return __byte_perm(word, 0, 0x0123);
}

DEVICE u32 slot_number(const gpu_launch &launch, u32 request)
{
    return launch.slot_numbers[request] % GPU_SLOTS;
}

// Shared memory outlives a kernel, so each ends with this.
DEVICE void wipe_shared_memory(u32 bytes, u32 threads)
{
    __syncthreads();
    auto *memory = static_cast<gpu_fragment *>(shared_memory());
    for (u32 i = threadIdx.x; i < bytes / sizeof *memory; i += threads)
        memory[i] = {};
    keep_stores();
}

#endif
