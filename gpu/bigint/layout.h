/* What the host and the kernels of the large-integer batches agree on. Compiles as C and as CUDA C++. */
#ifndef GPU_BIGINT_LAYOUT_H
#define GPU_BIGINT_LAYOUT_H

#include "gpu/rsa/layout.h"

#include <gpuhsm/bigint.h>

#define BIGINT_OPERATIONS (GPUHSM_BIGINT_POWER + 1)

enum {
    BIGINT_SIZES = 4, /* N is 16, 32, 64 or 128 */
    BIGINT_MAX_ARRAYS = 4,
    BIGINT_ALIGNMENT = 128, /* arrays are padded to a multiple of this many numbers, and so to whole blocks */
    BIGINT_WINDOW = 3,
    BIGINT_WORKING_NUMBERS = 4, /* of N limbs, that a thread keeps at most */
};

/* What was wrong with some operation's inputs. */
enum { BIGINT_ZERO_DIVISOR = 1, BIGINT_EVEN_MODULUS = 2, BIGINT_NOT_REDUCED = 4 };

GPU_INLINE uint32_t bigint_limbs(uint32_t size)
{
    return 16U << size;
}

/* Larger numbers are worked on in shared memory. */
GPU_INLINE int bigint_fits_registers(uint32_t limbs)
{
    return limbs <= 32;
}

GPU_INLINE uint32_t bigint_threads(uint32_t limbs)
{
    return bigint_fits_registers(limbs) ? 128 : 32;
}

GPU_INLINE uint32_t bigint_shared_bytes(enum gpuhsm_bigint_operation operation, uint32_t limbs)
{
    return operation < GPUHSM_BIGINT_MULTIPLY || bigint_fits_registers(limbs)
               ? 0
               : 4 * BIGINT_WORKING_NUMBERS * limbs * bigint_threads(limbs);
}

/* Limb i of operation k's number is words[i stride + k step]. A step of 0 gives all the same number. */
struct bigint_operand {
    GPU_POINTER(uint32_t) words;
    uint32_t limbs, stride, step;
};

struct bigint_launch {
    struct bigint_operand arrays[BIGINT_MAX_ARRAYS];
    struct bigint_operand tables; /* for powers */
    GPU_POINTER(uint32_t) faults;
    uint32_t count;
};

/* Copies numbers between any two layouts, with a thread for each limb. A source with no words is zeros. */
struct bigint_move {
    struct bigint_operand to, from;
    uint32_t count;
};

#endif
