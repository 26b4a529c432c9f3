// sDPF-RSA's private operation, as a list of steps on one running value. Each kind of step is compiled once;
// as inlined calls they would be six times the code, and would spill registers.
#ifndef GPU_KERNELS_SDPF_STEPS_CUH
#define GPU_KERNELS_SDPF_STEPS_CUH

#include "gpu/kernels/types.cuh"

// All is modulo the lane's own prime p. H is the length of the size class's primes.
struct SdpfStep {
    enum Action : uint8_t {
        LOAD,
        TIMES, // and divided by R. One factor is below 2 p in size and the other at most R / 8, so this is
               // below p.
        PLUS,
        MINUS,
        LEAST_RESIDUE, // of a value below p in size
        SAVE,
        KEEP,
        RAISE_TO_E, // these three are in Montgomery form, and leave at most R / 16
        RAISE_TO_E_LESS_1,
        RAISE_TO_D_LESS_1,
        READ_BLOCK,
        RECOMBINE, // the result is KEPT from q's lanes, plus q times the value from p's
    } action;
    enum Operand : uint8_t {
        UNIT,   // 1
        SHIFT,  // 2^H
        SAVED,  // lasts until the next exponentiation
        KEPT,   // lasts
        OTHER,  // the value in the lanes of the other prime
        RANDOM, // stands for r in Montgomery form, so r itself is as long as the prime
        BLOCK_LOW,
        BLOCK_HIGH, // the block over 2^H, which is below p
        RESULT_LOW,
        RESULT_HIGH,
        CUBE,        // R^3
        COEFFICIENT, // R / q, for p's lanes
    } operand = UNIT;
};

// clang-format off
#define SDPF_DO(action) { SdpfStep::action }
#define SDPF_WITH(action, operand) { SdpfStep::action, SdpfStep::operand }
// A number below p q, over R. It needs no constant of the key but p, and is below 1.1 p in size.
#define SDPF_REDUCE(number) \
    SDPF_WITH(LOAD, number##_LOW), SDPF_WITH(TIMES, UNIT), SDPF_DO(SAVE), \
    SDPF_WITH(LOAD, number##_HIGH), SDPF_WITH(TIMES, SHIFT), SDPF_WITH(PLUS, SAVED)

static __constant__ const SdpfStep sdpf_steps[] = {
    // With c the block and r a fresh random number, y = c r^(e-1) and x = y r give c^d = x^(d-1) y.
    SDPF_WITH(LOAD, RANDOM), SDPF_DO(RAISE_TO_E_LESS_1), SDPF_DO(KEEP),
    SDPF_DO(READ_BLOCK), SDPF_REDUCE(BLOCK), SDPF_WITH(TIMES, CUBE), SDPF_WITH(TIMES, KEPT), SDPF_DO(KEEP),
    SDPF_WITH(TIMES, RANDOM), SDPF_DO(RAISE_TO_D_LESS_1), SDPF_WITH(TIMES, KEPT),
    SDPF_WITH(TIMES, UNIT), SDPF_DO(LEAST_RESIDUE), SDPF_DO(KEEP),

    // Garner's formula: s = b + q ((a - b) / q mod p), from the residues a modulo p and b modulo q.
    SDPF_WITH(MINUS, OTHER), SDPF_WITH(TIMES, COEFFICIENT), SDPF_DO(LEAST_RESIDUE), SDPF_DO(RECOMBINE),

    // The check: (c - s^e) / R^2, from the words that will leave and the block read afresh. Only the side of s
    // uses the key's constants, so damage to those cannot cancel. No multiple of p but 0 is below p in size.
    SDPF_REDUCE(RESULT), SDPF_WITH(TIMES, CUBE), SDPF_DO(RAISE_TO_E),
    SDPF_WITH(TIMES, UNIT), SDPF_WITH(TIMES, UNIT), SDPF_DO(KEEP),
    SDPF_DO(READ_BLOCK), SDPF_REDUCE(BLOCK), SDPF_WITH(MINUS, KEPT), SDPF_WITH(TIMES, UNIT),
};
// clang-format on

#endif
