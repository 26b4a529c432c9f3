/* The portable kernel, which is OpenCL's one family. See docs/internals/opencl.md. */
#ifndef GPU_RSA_PORTABLE_H
#define GPU_RSA_PORTABLE_H

#include "gpu/family.h"

/* Its slots end before the parts of CUDA's families. */
#define PORTABLE_SLOT_BYTES (offsetof(struct gpu_slot, portable) + 2 * sizeof(struct portable_side))

/* It takes single requests under any mix of keys, so it stands in for the narrow tile. It needs no module. */
extern const struct gpu_family portable_family;

#endif
