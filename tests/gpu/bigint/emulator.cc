#include "tests/gpu/emulated/emulator.h"

#include "gpu/kernels/bigint/bigint.cu"
#include "tests/gpu/bigint/emulator.h"
#include "tests/support/harness.h"

namespace
{

struct NamedKernel {
    const char *name;
    void (*kernel)(bigint_launch);
};

#define NAMED(name, operation, limbs) { "gpuhsm_bigint_" #name "_" #limbs, gpuhsm_bigint_##name##_##limbs },
NamedKernel kernels[] = { { "gpuhsm_bigint_move", nullptr }, BIGINT_EACH_KERNEL(NAMED) };

const NamedKernel *current_kernel;
const bigint_launch *current_launch;

} // namespace

void *emulated_bigint_kernel(const char *name)
{
    for (NamedKernel &named : kernels)
        if (std::strcmp(named.name, name) == 0)
            return &named;
    FAIL("there is no kernel %s", name);
}

void emulated_bigint_launch(const void *kernel, uint32_t blocks, uint32_t threads, uint32_t shared_bytes,
                            const void *arguments)
{
    current_kernel = static_cast<const NamedKernel *>(kernel);
    current_launch = static_cast<const bigint_launch *>(arguments);
    if (current_kernel->kernel) {
        emulate([](gpu_launch) { current_kernel->kernel(*current_launch); }, blocks, threads, shared_bytes,
                {});
        return;
    }
    // A move has many threads, and none waits for another, so they need no fibers.
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            gpuhsm_bigint_move(*static_cast<const bigint_move *>(arguments));
}
