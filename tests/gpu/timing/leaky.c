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

size_t leaky_install(struct gpu *gpu, enum gpu_kernel kernels[GPU_PRIVATE_KERNELS])
{
    /* OpenCL's kernel has the narrow tile's place. */
    static const enum gpu_kernel leaky[] = { GPU_KERNEL_NARROW, GPU_KERNEL_LATENCY };
    static struct gpu_family families[TEST_COUNT(leaky)];
    void *module = gpu->engine == GPU_ENGINE_CUDA ? cuda_load_module(gpu->driver, leaky_fatbin) : NULL;
    size_t count = 0;
    for (; count < TEST_COUNT(leaky) && gpu_has_kernel(gpu, leaky[count]); count++) {
        const enum gpu_kernel kernel = kernels[count] = leaky[count];
        struct gpu_family *family = &families[count];
        *family = *gpu->families[kernel];
        family->name = test_format("leaky %s", family->name);
        gpu->families[kernel] = family;
        for (uint32_t size = 0; size < GPU_SIZES; size++) {
            gpu->programs[kernel][size] = (struct gpu_program){ 0 };
            installing = true;
            const bool loaded = family->load(gpu->driver, module, size, &gpu->programs[kernel][size]);
            installing = false;
            CHECK_MSG(loaded, "%s", gpu_failure(gpu));
        }
    }
    return count;
}
