/* An OpenCL 1.2 driver, opened at run time. It launches the portable kernel, with a struct gpu_launch. */
#ifndef GPU_OPENCL_DRIVER_H
#define GPU_OPENCL_DRIVER_H

#include "gpu/driver.h"

extern const struct driver_calls opencl_calls;

bool opencl_is_gpu(const struct driver *driver);

/* Returns the function of a struct driver_kernel, or NULL. */
void *opencl_build_kernel(struct driver *driver, const char *source, const char *options, const char *name);

#endif
