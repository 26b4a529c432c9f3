/* The large-integer kernels on the emulator, for C. */
#ifndef TESTS_GPU_BIGINT_EMULATOR_H
#define TESTS_GPU_BIGINT_EMULATOR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void *emulated_bigint_kernel(const char *name);
void emulated_bigint_launch(const void *kernel, uint32_t blocks, uint32_t threads, uint32_t shared_bytes,
                            const void *arguments);

#ifdef __cplusplus
}
#endif

#endif
