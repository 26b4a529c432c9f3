/* Loads OpenCL and picks a device. */
#ifndef GPU_OPENCL_FIND_H
#define GPU_OPENCL_FIND_H

#include "gpu/driver.h"
#include "gpu/opencl/abi.h"

struct opencl_device {
    struct opencl_api api;
    void *platform, *id;
    uint32_t compute_units;
    bool is_gpu;
};

/* On failure the driver has given up, and says why. */
bool opencl_find(struct driver *driver, const struct gpu_choice *choice, struct opencl_device *device,
                 char name[GPU_TEXT_SIZE]);

#endif
