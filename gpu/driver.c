#include "gpu/driver.h"

#include "common/watchdog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORK_TIMEOUT (10 * SECONDS)

/* Allocating and closing may wait for other users of the device, the host among them. */
#define CALL_TIMEOUT (60 * SECONDS)

/* The arguments and results of a call that is made in another thread. */
struct call {
    struct driver *driver;
    size_t size;
    void *pointer;
    uint64_t address;
};

static _Atomic pid_t owner;
static _Atomic uint32_t hangs;

void driver_note_hang(void)
{
    hangs++;
}

uint32_t gpu_count_hangs(void)
{
    return hangs;
}

bool driver_check_process(struct driver *driver, const char *what)
{
    const pid_t claimant = owner;
    return !claimant || claimant == getpid() ||
           driver_give_up(driver, what, "this process was forked after its parent had started it");
}

void driver_claim_process(void)
{
    owner = getpid();
}

struct driver *driver_open(const struct driver_calls *calls, const struct gpu_choice *choice,
                           struct gpu_report *report)
{
    struct driver *driver = calloc(1, calls->size);
    if (driver) {
        driver->calls = calls;
        driver->may_create_threads = choice->may_create_threads;
        driver->timeout = WORK_TIMEOUT;
        if (calls->open(driver, choice, report->device))
            return driver;
    }
    snprintf(report->problem, sizeof report->problem, "%s",
             driver ? driver_failure(driver) : "out of memory");
    report->may_pass = !driver || driver->call_failed;
    driver_close(driver);
    return NULL;
}

static bool declare_hung(struct driver *driver, const char *why)
{
    if (!atomic_exchange(&driver->hung, true))
        driver_note_hang();
    return driver_give_up(driver, "the GPU hangs", why);
}

bool driver_wait_for(struct driver *driver, void (*body)(void *record), void *record, size_t size,
                     uint64_t timeout)
{
    return watchdog_run(body, record, size, driver->may_create_threads ? timeout : 0) ||
           declare_hung(driver, "a call to its driver did not return");
}

void driver_abandon(void *memory)
{
    static _Atomic(struct abandoned *) all;
    struct abandoned {
        void *memory;
        struct abandoned *next;
    } *entry = malloc(sizeof *entry);
    if (entry)
        *entry = (struct abandoned){ memory, atomic_exchange(&all, entry) };
}

static void call_close(void *record)
{
    const struct call *call = record;
    call->driver->calls->close(call->driver);
}

/* Closing waits for the kernels, so a device with a hung one is left to the end of the process. */
void driver_close(struct driver *driver)
{
    struct call call = { .driver = driver };
    if (driver && (driver->hung || !driver_wait_for(driver, call_close, &call, sizeof call, CALL_TIMEOUT)))
        driver_abandon(driver);
    else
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

static void call_alloc(void *record)
{
    struct call *call = record;
    call->address = call->driver->calls->alloc(call->driver, call->size);
}

static void call_alloc_pinned(void *record)
{
    struct call *call = record;
    call->pointer = call->driver->calls->alloc_pinned(call->driver, call->size, &call->address);
}

static void call_stream_new(void *record)
{
    struct call *call = record;
    call->pointer = call->driver->calls->stream_new(call->driver);
}

/* The results are zeros on any failure. */
static struct call call_with_timeout(struct driver *driver, void (*body)(void *record), size_t size)
{
    struct call call = { .driver = driver, .size = size };
    if (!driver_failure(driver))
        driver_wait_for(driver, body, &call, sizeof call, CALL_TIMEOUT);
    return call;
}

uint64_t driver_alloc(struct driver *driver, size_t size)
{
    return call_with_timeout(driver, call_alloc, size).address;
}

void *driver_stream_new(struct driver *driver)
{
    return call_with_timeout(driver, call_stream_new, 0).pointer;
}

void *driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    const struct call call = call_with_timeout(driver, call_alloc_pinned, size);
    void *memory = call.pointer;
    if (!memory)
        return NULL;
    *address = call.address;
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    return memset(memory, 0, size);
}

bool driver_stream_idle(struct driver *driver, void *stream, uint64_t begun)
{
    /* Read before asking, so that a thread that was stopped for a while does not blame the device. */
    const bool overdue = clock_now() - begun > (driver_failure(driver) ? WORK_TIMEOUT : driver->timeout);
    if (driver->hung)
        return false;
    return driver->calls->stream_idle(driver, stream) ||
           (overdue && declare_hung(driver, "its work took more than ten seconds"));
}

/* Returns false once the driver hangs, or once it has failed unless we persist. */
static bool await_stream(struct driver *driver, void *stream, bool persist)
{
    for (const uint64_t begun = clock_now(); !driver_stream_idle(driver, stream, begun);) {
        if (driver->hung || (!persist && driver_failure(driver)))
            return false;
        if (clock_now() - begun > 100 * MICROSECONDS)
            clock_sleep(50 * MICROSECONDS);
    }
    return true;
}

bool driver_upload(struct driver *driver, void *stream, uint64_t memory, size_t offset, const void *from,
                   size_t size)
{
    return !driver_failure(driver) &&
           driver->calls->start_upload(driver, stream, memory, offset, from, size) &&
           await_stream(driver, stream, false);
}

bool driver_wipe(struct driver *driver, void *stream, uint64_t memory, size_t offset, const void *zeros,
                 size_t size)
{
    for (int tries = 0; tries < 2 && !driver->hung; tries++)
        if (driver->calls->start_upload(driver, stream, memory, offset, zeros, size))
            return await_stream(driver, stream, true);
    return false;
}
