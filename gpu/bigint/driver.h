/* What the large-integer batches need of a device, which is a GPU or the tests' emulator. */
#ifndef GPU_BIGINT_DRIVER_H
#define GPU_BIGINT_DRIVER_H

#include "gpu/bigint/layout.h"
#include "gpu/driver.h"

/* Returns NULL if the report says why. *module is for bigint_load_kernel. */
struct driver *bigint_open_driver(uint32_t device_index, void **module, struct gpu_report *report);

/* The caller sets the kernel's threads and shared bytes. */
bool bigint_load_kernel(struct driver *driver, void *module, const char *name, struct driver_kernel *kernel);

#endif
