// Kernels that go before and after another on its stream, to count its cycles without changing its code.
#include "gpu/kernels/types.cuh"
#include "tests/gpu/timing/stopwatch_layout.h"

DEVICE stopwatch_start &own_start(const stopwatch_launch &launch)
{
    u32 processor;
    asm("mov.u32 %0,%%smid;" : "=r"(processor));
    return launch.starts[processor % STOPWATCH_PROCESSORS];
}

// Holds the stream until the host has queued the rest, so that the host's pace is not counted.
KERNEL(1, 1) stopwatch_hold(const stopwatch_launch)
{
    for (const long long begun = clock64(); clock64() - begun < 60000;)
        __nanosleep(1000);
}

// It has enough blocks to reach every multiprocessor.
KERNEL(1, 1) stopwatch_go(const stopwatch_launch launch)
{
    const u64 now = clock64();
    if (own_start(launch).lap != launch.lap)
        own_start(launch) = { now, launch.lap };
}

KERNEL(1, 1) stopwatch_stop(const stopwatch_launch launch)
{
    const u64 now = clock64();
    const stopwatch_start start = own_start(launch);
    *launch.cycles = start.lap == launch.lap ? now - start.cycles : u64(STOPWATCH_MISSED);
}
