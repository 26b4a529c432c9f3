#include "gpu/driver.h"

#include "common/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE (10 * SECONDS)

struct driver *driver_open(const struct driver_calls *calls, const struct gpu_choice *choice,
                           struct gpu_report *report)
{
    struct driver *driver = calloc(1, calls->size);
    if (driver) {
        driver->calls = calls;
        if (calls->open(driver, choice, report->device))
            return driver;
    }
    snprintf(report->problem, sizeof report->problem, "%s",
             driver ? driver_failure(driver) : "out of memory");
    driver_close(driver);
    return NULL;
}

void driver_close(struct driver *driver)
{
    /* Closing waits for the kernels, so a device with a hung one is left to the end of the process. */
    if (driver && !driver->hung)
        driver->calls->close(driver);
    free(driver);
}

bool driver_give_up(struct driver *driver, const char *what, const char *why)
{
    enum driver_health healthy = DRIVER_HEALTHY;
    if (atomic_compare_exchange_strong(&driver->health, &healthy, DRIVER_FAILING)) {
        snprintf(driver->failure, sizeof driver->failure, "%s: %s", what, why);
        driver->health = DRIVER_FAILED;
    }
    return false;
}

const char *driver_failure(const struct driver *driver)
{
    const enum driver_health health = driver->health;
    return health == DRIVER_HEALTHY ? NULL : health == DRIVER_FAILED ? driver->failure : "the driver failed";
}

void *driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    void *memory = driver->calls->alloc_pinned(driver, size, address);
    if (!memory)
        return NULL;
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    return memset(memory, 0, size);
}

bool driver_stream_idle(struct driver *driver, void *stream, uint64_t begun)
{
    /* Read before asking, so that a thread that was stopped for a while does not blame the device. */
    const bool overdue = clock_now() - begun > PATIENCE;
    if (driver->calls->stream_idle(driver, stream))
        return true;
    if (overdue && !driver_failure(driver)) {
        driver->hung = true;
        driver_give_up(driver, "the GPU hangs", "its work took more than ten seconds");
    }
    return false;
}

bool driver_upload(struct driver *driver, void *stream, uint64_t memory, size_t offset, const void *from,
                   size_t size)
{
    if (!driver->calls->start_upload(driver, stream, memory, offset, from, size))
        return false;
    for (const uint64_t begun = clock_now(); !driver_stream_idle(driver, stream, begun);) {
        if (driver_failure(driver))
            return false;
        if (clock_now() - begun > 100 * MICROSECONDS)
            clock_sleep(50 * MICROSECONDS);
    }
    return true;
}
