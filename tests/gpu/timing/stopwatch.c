#include "tests/gpu/timing/stopwatch.h"

#include "common/clock.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda/images.h"
#include "gpu/device.h"
#include "tests/gpu/timing/stopwatch_layout.h"
#include "tests/support/harness.h"

struct stopwatch {
    struct stopwatch_launch launch;
    _Atomic uint64_t *cycles; /* of each launch since the start */
    size_t launches;
};

static struct {
    const struct driver_calls *real;
    struct driver_calls calls;
    struct driver_kernel hold, go, stop;
} hook;

static _Thread_local struct stopwatch *running;

static bool timed_launch(struct driver *driver, void *stream, const struct driver_kernel *kernel,
                         uint32_t blocks, bool urgent, void *arguments)
{
    if (!running)
        return hook.real->launch(driver, stream, kernel, blocks, urgent, arguments);
    CHECK(running->launches < GPU_MAX_STAGES);
    running->launch.lap++;
    struct stopwatch_launch launch = running->launch;
    launch.cycles += running->launches++ * sizeof *running->cycles;
    return hook.real->launch(driver, stream, &hook.hold, 1, urgent, &launch) &&
           hook.real->launch(driver, stream, &hook.go, STOPWATCH_PROCESSORS, urgent, &launch) &&
           hook.real->launch(driver, stream, kernel, blocks, urgent, arguments) &&
           hook.real->launch(driver, stream, &hook.stop, 1, urgent, &launch);
}

#ifdef HAVE_CUDA
GPU_EMBED(stopwatch_fatbin, "tests/gpu/timing/stopwatch.fatbin");
#else
static const void *const stopwatch_fatbin = NULL;
#endif

void stopwatch_attach(struct gpu *gpu)
{
    struct driver *driver = gpu->driver;
    void *module = cuda_load_module(driver, stopwatch_fatbin);
    hook.hold = hook.go = hook.stop = (struct driver_kernel){ .threads = 1 };
    CHECK_MSG(module && cuda_load_kernel(driver, module, "stopwatch_hold", &hook.hold) &&
                  cuda_load_kernel(driver, module, "stopwatch_go", &hook.go) &&
                  cuda_load_kernel(driver, module, "stopwatch_stop", &hook.stop),
              "%s", gpu_failure(gpu));
    hook.real = driver->calls;
    hook.calls = *driver->calls;
    hook.calls.launch = timed_launch;
    driver->calls = &hook.calls;
}

struct stopwatch *stopwatch_new(struct gpu *gpu)
{
    static const struct stopwatch_start never[STOPWATCH_PROCESSORS];
    struct driver *driver = gpu->driver;
    struct stopwatch *watch = test_alloc(sizeof *watch);
    watch->launch.starts = driver_alloc(driver, sizeof never);
    watch->cycles =
        driver_alloc_pinned(driver, GPU_MAX_STAGES * sizeof *watch->cycles, &watch->launch.cycles);
    CHECK_MSG(watch->launch.starts && watch->cycles &&
                  driver_upload(driver, gpu->upload_stream, watch->launch.starts, 0, never, sizeof never),
              "%s", gpu_failure(gpu));
    return watch;
}

void stopwatch_start(struct stopwatch *watch)
{
    running = watch;
}

uint64_t stopwatch_read(struct stopwatch *watch)
{
    const uint64_t begun = clock_now();
    uint64_t total = 0;
    bool missed = false;
    running = NULL;
    while (watch->launches) {
        _Atomic uint64_t *cycles = &watch->cycles[--watch->launches];
        while (!*cycles)
            CHECK_MSG(clock_now() - begun < 10 * SECONDS, "the stopwatch never stopped");
        missed |= *cycles == STOPWATCH_MISSED;
        total += atomic_exchange(cycles, 0);
    }
    return missed ? 0 : total;
}
