/* The large-integer batches' device: a CUDA context of their own, with their own fatbin. */
#include "gpu/bigint/driver.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda/images.h"

#include <stdio.h>

#ifdef HAVE_CUDA
GPU_EMBED(bigint_fatbin, "gpu/bigint.fatbin");
static const void *const image = bigint_fatbin;
#else
static const void *const image = NULL;
#endif

struct driver *bigint_open_driver(uint32_t device_index, void **module, struct gpu_report *report)
{
    if (!image) {
        snprintf(report->problem, sizeof report->problem, "this copy of gpuhsm was built without CUDA");
        return NULL;
    }
    struct driver *driver = driver_open(
        &cuda_calls, &(struct gpu_choice){ GPU_ENGINE_CUDA, device_index, .may_create_threads = true },
        report);
    *module = driver ? cuda_load_module(driver, image) : NULL;
    return driver;
}

bool bigint_load_kernel(struct driver *driver, void *module, const char *name, struct driver_kernel *kernel)
{
    return cuda_load_kernel(driver, module, name, kernel);
}
