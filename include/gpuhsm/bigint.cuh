// Large integers inside a CUDA kernel, with one thread for each operation. It is all in headers, in the
// namespace gpuhsm::bigint. A number is N limbs of 32 bits, the lowest first; B is 2^32 and R is B^N.
//
// An operand is a view: anything whose [i] gives limb i. That is a pointer, a Strided or Registers. No
// function keeps a number of its own, so the caller decides where every secret lies, and wipes it.
//
// Unless a function says otherwise, every limb and mask may be secret, and lengths and addresses are public.
// A mask is all ones or zero.
#ifndef GPUHSM_BIGINT_CUH
#define GPUHSM_BIGINT_CUH

#include <gpuhsm/bigint/divide.cuh>
#include <gpuhsm/bigint/montgomery.cuh>

#endif
