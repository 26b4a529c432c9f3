// Large integers, with one thread for each operation. A number is N limbs of 32 bits, the lowest first; B is
// 2^32 and R is B^N.
//
// An operand is a view: anything whose [i] gives limb i. That is a pointer, a Strided or Registers. No
// function keeps a number of its own, so the caller decides where every secret lies, and wipes it.
//
// Unless a function says otherwise, every limb and mask may be secret, and lengths and addresses are public.
// A mask is all ones or zero.
#ifndef GPU_KERNELS_BIGINT_BIGINT_CUH
#define GPU_KERNELS_BIGINT_BIGINT_CUH

#include "gpu/kernels/bigint/divide.cuh"
#include "gpu/kernels/bigint/montgomery.cuh"

#endif
