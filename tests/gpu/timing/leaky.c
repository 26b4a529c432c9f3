#include "tests/gpu/timing/leaky.h"

#include "gpu/cuda/driver.h"
#include "gpu/cuda/images.h"
#include "gpu/device.h"
#include "gpu/opencl/driver.h"
#include "tests/support/harness.h"

#include <string.h>

#ifdef HAVE_CUDA
GPU_EMBED(leaky_fatbin, "tests/gpu/timing/leaky.fatbin");
#else
static const void *const leaky_fatbin = NULL;
#endif

__asm__(".pushsection .rodata\nleaky_source:\n.incbin \"tests/gpu/timing/leaky.cl\"\n.byte 0\n.popsection");
extern const char leaky_source[] __attribute__((visibility("hidden")));

static bool installing;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(opencl_build_kernel) __real_opencl_build_kernel, __wrap_opencl_build_kernel;

void *__wrap_opencl_build_kernel(struct driver *driver, const char *source, const char *options,
                                 const char *name)
{
    const char *ladder = strstr(source, "#ifndef GPUHSM_BIGINT_LADDER_CUH");
    CHECK(ladder);
    if (installing)
        source = test_format("%.*s%s%s", (int)(ladder - source), source, leaky_source, ladder);
    return __real_opencl_build_kernel(driver, source, options, name);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum gpu_kernel leaky_install(struct gpu *gpu)
{
    static struct gpu_family family;
    const enum gpu_kernel kernel = GPU_KERNEL_NARROW; /* or OpenCL's, which has its place */
    void *module = gpu->engine == GPU_ENGINE_CUDA ? cuda_load_module(gpu->driver, leaky_fatbin) : NULL;
    family = *gpu->families[kernel];
    family.name = "leaky";
    gpu->families[kernel] = &family;
    gpu->programs[kernel][0] = (struct gpu_program){ 0 };
    installing = true;
    const bool loaded = family.load(gpu->driver, module, 0, &gpu->programs[kernel][0]);
    installing = false;
    CHECK_MSG(loaded, "%s", gpu_failure(gpu));
    return kernel;
}
