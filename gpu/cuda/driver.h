/* The CUDA driver, opened at run time, with a context of our own that is current only inside its calls. */
#ifndef GPU_CUDA_DRIVER_H
#define GPU_CUDA_DRIVER_H

#include "gpu/driver.h"

extern const struct driver_calls cuda_calls;

void *cuda_load_module(struct driver *driver, const void *image);

/* The caller sets the kernel's threads and shared bytes. */
bool cuda_load_kernel(struct driver *driver, void *module, const char *name, struct driver_kernel *kernel);

/* Whether a loaded kernel keeps registers in device memory. True if the driver fails. */
bool cuda_kernel_spills(struct driver *driver, const struct driver_kernel *kernel);

#endif
