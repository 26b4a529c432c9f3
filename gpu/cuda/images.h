/* The compiled kernels. */
#ifndef GPU_CUDA_IMAGES_H
#define GPU_CUDA_IMAGES_H

#include "gpu/gpu.h"

/* Declares an array that holds a file of the build tree. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GPU_EMBED(symbol, path)                                                                              \
    __asm__(".pushsection .rodata\n.balign 16\n" #symbol ":\n.incbin \"" path "\"\n.popsection");            \
    extern const char symbol[] __attribute__((visibility("hidden")))
/* NOLINTEND(bugprone-macro-parentheses) */

/* A fatbin, or NULL if the build has none for this kernel. */
const void *gpu_image(enum gpu_kernel kernel);

#endif
