// What leaves the device: a request's result, or zeros, and then its receipt.
#ifndef GPU_KERNELS_RNS_ANSWER_CUH
#define GPU_KERNELS_RNS_ANSWER_CUH

#include "gpu/kernels/types.cuh"

// For one whole warp. The result and the input are little-endian words, and `passed` is a mask.
template <u32 WORDS>
DEVICE void write_answer(const gpu_launch &launch, u32 request, const u32 *result, const u32 *input,
                         u32 passed, u32 serial)
{
    const u32 lane = threadIdx.x % 32;
    u64 receipt = 0;
    for (u32 i = lane; i < WORDS; i += 32) {
        const u32 word = swap_bytes(result[WORDS - 1 - i]) & passed;
        receipt += gpu_receipt_term(GPU_TERM_RESULT + i, word) +
                   gpu_receipt_term(GPU_TERM_INPUT + i, swap_bytes(input[WORDS - 1 - i]));
        launch.blocks[request * WORDS + i] = word;
    }
    for (int distance = 16; distance; distance /= 2)
        receipt += __shfl_xor_sync(WHOLE_WARP, receipt, distance);
    receipt += gpu_receipt_term(GPU_TERM_SERIAL, serial);
    __syncwarp();
    __threadfence_system(); // after the barrier, so that it covers every lane's words
    if (lane == 0)
        static_cast<volatile u64 *>(launch.receipts)[request] =
            passed ? receipt | 1 : u64(GPU_RECEIPT_FAILED);
}

#endif
