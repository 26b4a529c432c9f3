/*
 * Batches of large-integer operations on an NVIDIA GPU. Numbers stay on the device from one operation to the
 * next. All of them may be secret. One thread at a time may use a library. See docs/reference/bigint.md.
 */
#ifndef GPU_BIGINT_BIGINT_H
#define GPU_BIGINT_BIGINT_H

#include "gpu/bigint/layout.h"
#include "gpu/gpu.h"

enum {
    BIGINT_MOST_LIMBS = 256,
    BIGINT_MOST_WORDS = 1 << 28, /* limbs times count */
};

struct bigint;
struct bigint_array;

/* Returns NULL if the report says why. */
struct bigint *bigint_open(uint32_t device_index, struct gpu_report *report);

/* Wipes and frees every array. NULL is ignored. */
void bigint_close(struct bigint *library);

/* Why the last call that failed did. A call that is refused leaves the library usable. */
const char *bigint_problem(const struct bigint *library);

/* Room on the device for count numbers, all zero. It lasts until the library is closed. NULL on failure. */
struct bigint_array *bigint_array_new(struct bigint *library, size_t limbs, size_t count);

/* On the host the numbers follow one another, each with its lowest limb first. */
bool bigint_write(struct bigint_array *array, const uint32_t *numbers);
bool bigint_read(const struct bigint_array *array, uint32_t *numbers);

/*
 * Runs the operation once for each number of the first array, and waits. The arrays are those that
 * enum bigint_operation lists, and an output may not be given twice or as an input. An input that holds a
 * single number is used by all. If an input breaks the operation's condition, the call fails and the outputs
 * are zero.
 */
bool bigint_run(enum bigint_operation operation, struct bigint_array *const arrays[BIGINT_MOST_ARRAYS]);

#endif
