/* The compiled kernels. */
#ifndef GPU_IMAGES_H
#define GPU_IMAGES_H

#include "gpu/gpu.h"

/* A fatbin, or NULL if the build has none for this kernel. */
const void *gpu_image(enum gpu_kernel kernel);

#endif
