/* A large-integer device whose memory is the host's, and whose kernels run on the emulator. */
#include "gpu/bigint/driver.h"
#include "tests/gpu/bigint/emulator.h"
#include "tests/support/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_ALLOCATIONS = 100, MAX_ALLOCATION_BYTES = 1 << 29 };

struct emulated {
    struct driver driver;
    size_t count;
    struct allocation {
        uint8_t *bytes;
        size_t size;
    } allocations[MAX_ALLOCATIONS];
};

static bool open_device(struct driver *driver, const struct gpu_choice *choice, char device[GPU_TEXT_SIZE])
{
    (void)driver, (void)choice;
    snprintf(device, GPU_TEXT_SIZE, "the emulator");
    return true;
}

static void close_device(struct driver *driver)
{
    const struct emulated *device = (struct emulated *)driver;
    for (const struct allocation *a = device->allocations; a < device->allocations + device->count; a++) {
        CHECK_MSG(!a->bytes[0] && memcmp(a->bytes, a->bytes + 1, a->size - 1) == 0,
                  "memory was left unwiped");
        munmap(a->bytes, a->size);
    }
}

/* Like a GPU's, new memory is not zero. */
static void *allocate_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    struct emulated *device = (struct emulated *)driver;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED && device->count < MAX_ALLOCATIONS);
    device->allocations[device->count++] = (struct allocation){ memory, size };
    *address = (uintptr_t)memory;
    return memset(memory, 0xa5, size);
}

static uint64_t allocate(struct driver *driver, size_t size)
{
    uint64_t address = 0;
    if (size > MAX_ALLOCATION_BYTES)
        driver_give_up(driver, "the emulator", "out of memory");
    else
        allocate_pinned(driver, size, &address);
    return address;
}

static void *stream_new(struct driver *driver)
{
    return driver;
}

static bool start_upload(struct driver *driver, void *stream, uint64_t memory, size_t offset,
                         const void *from, size_t size)
{
    (void)driver, (void)stream;
    memcpy((uint8_t *)(uintptr_t)memory + offset, from, size); /* NOLINT(performance-no-int-to-ptr) */
    return true;
}

static bool launch(struct driver *driver, void *stream, const struct driver_kernel *kernel, uint32_t blocks,
                   bool urgent, void *arguments)
{
    (void)stream, (void)urgent;
    if (driver_failure(driver))
        return false;
    emulated_bigint_launch(kernel->function, blocks, kernel->threads, kernel->shared_bytes, arguments);
    return true;
}

static bool stream_idle(struct driver *driver, void *stream)
{
    (void)driver, (void)stream;
    pthread_testcancel(); /* as a real driver may */
    return true;
}

struct driver *bigint_open_driver(uint32_t device_index, void **module, struct gpu_report *report)
{
    static const struct driver_calls calls = { .size = sizeof(struct emulated),
                                               .open = open_device,
                                               .close = close_device,
                                               .alloc = allocate,
                                               .alloc_pinned = allocate_pinned,
                                               .stream_new = stream_new,
                                               .start_upload = start_upload,
                                               .launch = launch,
                                               .stream_idle = stream_idle };
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("the sanitizers cannot follow the emulator's fibers");
#endif
    return *module = driver_open(&calls, &(struct gpu_choice){ .index = device_index }, report);
}

bool bigint_load_kernel(struct driver *driver, void *module, const char *name, struct driver_kernel *kernel)
{
    (void)driver, (void)module;
    kernel->function = emulated_bigint_kernel(name);
    return true;
}
