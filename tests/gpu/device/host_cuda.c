#include "tests/gpu/device/host_cuda.h"

#include "tests/support/harness.h"

#include <dlfcn.h>
#include <string.h>

struct host_cuda host_cuda;

static void look_up(void *library, const char *name, void *field)
{
    void *symbol = dlsym(library, name);
    CHECK_MSG(symbol, "the driver has no %s", name);
    memcpy(field, &symbol, sizeof symbol);
}

static void stop(void *unused)
{
    void *context;
    (void)unused;
    host_cuda.cuCtxPopCurrent_v2(&context);
    host_cuda.cuDevicePrimaryCtxRelease_v2(0);
}

void host_cuda_start(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        SKIP("the NVIDIA driver is missing");
#define LOOK_UP(name, parameters) look_up(library, #name, &host_cuda.name);
    HOST_ABI_FUNCTIONS(LOOK_UP)
    if (host_cuda.cuInit(0) != 0)
        SKIP("the NVIDIA driver has no GPU");
    CHECK_EQ(host_cuda.cuDevicePrimaryCtxRetain(&host_cuda.context, 0), 0);
    CHECK_EQ(host_cuda.cuCtxPushCurrent_v2(host_cuda.context), 0);
    test_defer(stop, NULL);
}
