/*
 * Batches of large-integer operations on an NVIDIA GPU, for C and C++. Build with pkg-config's flags for
 * gpuhsm-bigint. For arithmetic inside your own kernels, see <gpuhsm/bigint.cuh>.
 *
 * A number is a fixed count of 32-bit limbs, the lowest first, and may be secret. Numbers stay on the GPU, in
 * arrays, from one operation to the next. One thread at a time may use a context and its arrays, and a forked
 * child may not. After a call has returned false or NULL, gpuhsm_bigint_error says why.
 */
#ifndef GPUHSM_BIGINT_H
#define GPUHSM_BIGINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUHSM_BIGINT_MAX_LIMBS 256       /* of a number */
#define GPUHSM_BIGINT_MAX_WORDS (1 << 28) /* of an array: limbs times count */

/*
 * Each operation's outputs, then its inputs, with their limbs in brackets. N is 16, 32, 64 or 128, and R is
 * 2^(32 N). Every n must be odd.
 */
enum gpuhsm_bigint_operation {
    GPUHSM_BIGINT_ADD,                 /* sum mod R [N], carry [1]; a [N], b [N] */
    GPUHSM_BIGINT_SUBTRACT,            /* difference mod R [N], borrow [1]; a [N], b [N] */
    GPUHSM_BIGINT_COMPARE,             /* -1, 0 or 1 [1]; a [N], b [N] */
    GPUHSM_BIGINT_MULTIPLY,            /* product [2 N]; a [N], b [N] */
    GPUHSM_BIGINT_SQUARE,              /* square [2 N]; a [N] */
    GPUHSM_BIGINT_DIVIDE,              /* quotient [2 N], remainder [N]; a [2 N], divisor [N], not zero */
    GPUHSM_BIGINT_MONTGOMERY_RADIX,    /* R^2 mod n [N]; n [N] */
    GPUHSM_BIGINT_MONTGOMERY_MULTIPLY, /* a b / R mod n [N]; a [N], below n, b [N], n [N] */
    GPUHSM_BIGINT_MONTGOMERY_SQUARE,   /* a^2 / R mod n [N]; a [N], below n, n [N] */
    GPUHSM_BIGINT_POWER                /* a^e mod n [N]; a [N], e [any], n [N] */
};

struct gpuhsm_bigint; /* a context: one GPU, and the arrays on it */
struct gpuhsm_bigint_array;

struct gpuhsm_bigint_report {
    char device[256]; /* the GPU's name; empty if none was found */
    char error[256];  /* why it cannot be used; empty if it can */
};

/*
 * Opens a GPU, counted from 0 among those of compute capability 8.0 or later. Returns NULL on failure. Fills
 * the report in either case, unless that is NULL.
 */
struct gpuhsm_bigint *gpuhsm_bigint_open(uint32_t device_index, struct gpuhsm_bigint_report *report);

/* Wipes and frees every array. NULL is ignored. */
void gpuhsm_bigint_close(struct gpuhsm_bigint *context);

/*
 * Why the last failed call failed. The text lasts until the context is closed. Bad arguments leave the
 * context usable. After a failure of the GPU, a lack of its memory too, it can only be closed.
 */
const char *gpuhsm_bigint_error(const struct gpuhsm_bigint *context);

/* Allocates count numbers on the GPU, all zero. The array lasts until the context is closed, so reuse it. */
struct gpuhsm_bigint_array *gpuhsm_bigint_array_new(struct gpuhsm_bigint *context, size_t limbs,
                                                    size_t count);

/* Copy a whole array, of size bytes. On the host, the numbers follow one another. */
bool gpuhsm_bigint_write(struct gpuhsm_bigint_array *array, const uint32_t *numbers, size_t size);
bool gpuhsm_bigint_read(const struct gpuhsm_bigint_array *array, uint32_t *numbers, size_t size);

/*
 * Runs the operation once for each number of the first array, and waits. The arrays are those listed above,
 * and an output may not be given twice or as an input. An input that holds a single number serves the whole
 * batch. If any input breaks the operation's condition, the call fails and all outputs are zero.
 */
bool gpuhsm_bigint_run(struct gpuhsm_bigint *context, enum gpuhsm_bigint_operation operation,
                       struct gpuhsm_bigint_array *const arrays[], size_t array_count);

#ifdef __cplusplus
}
#endif

#endif
