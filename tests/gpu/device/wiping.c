/* On a real GPU, nothing of a key or of the work under it stays in our buffers once the key is freed. */
#include "gpu/driver.h"
#include "tests/gpu/device/host_cuda.h"
#include "tests/gpu/device/real.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_BUFFERS = 256, FRAGMENT = 16 };

static struct buffer {
    cuda_address address;
    size_t size;
    bool pinned;
} buffers[MOST_BUFFERS];
static _Atomic size_t buffer_count;

/* The linker sends the engine's calls here. */
uint64_t __real_driver_alloc(struct driver *driver, size_t size);
uint64_t __wrap_driver_alloc(struct driver *driver, size_t size);
void *__real_driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address);
void *__wrap_driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address);

uint64_t __wrap_driver_alloc(struct driver *driver, size_t size)
{
    const uint64_t address = __real_driver_alloc(driver, size);
    buffers[buffer_count++ % MOST_BUFFERS] = (struct buffer){ address, size, false };
    return address;
}

void *__wrap_driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address)
{
    void *memory = __real_driver_alloc_pinned(driver, size, address);
    buffers[buffer_count++ % MOST_BUFFERS] = (struct buffer){ (uintptr_t)memory, size, true };
    return memory;
}

struct survey {
    size_t fragments;    /* buffers that hold a piece of p or dp, or of a request */
    size_t device_bytes; /* that are not zero, outside the public tables */
};

static struct survey survey(uint8_t secrets[3][RSA_MAX_BYTES])
{
    struct survey found = { 0 };
    CHECK(buffer_count <= MOST_BUFFERS);
    for (const struct buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        uint8_t *bytes = buffer->pinned ? (void *)(uintptr_t)buffer->address : malloc(buffer->size);
        CHECK(bytes &&
              (buffer->pinned || host_cuda.cuMemcpyDtoH_v2(bytes, buffer->address, buffer->size) == 0));
        for (size_t i = 0; i < 3; i++)
            found.fragments += memmem(bytes, buffer->size, secrets[i] + FRAGMENT, FRAGMENT) != NULL;
        if (buffer->pinned)
            continue;
        for (size_t i = 0; i < buffer->size && buffer->size != sizeof(struct gpu_tables); i++)
            found.device_bytes += bytes[i] != 0;
        free(bytes);
    }
    return found;
}

TEST(gpu_buffers_hold_nothing_once_keys_are_freed)
{
    host_cuda_start();
    for (enum config_kernel kernel = CONFIG_KERNEL_LATENCY; kernel <= CONFIG_KERNEL_SDPF; kernel++) {
        uint8_t secrets[3][RSA_MAX_BYTES];
        test_context("kernel %d", kernel);
        buffer_count = 0;
        struct workload *workload = real_open(CONFIG_ENGINE_CUDA, kernel);
        for (uint32_t size = 0; size < GPU_SIZES; size++)
            workload_add_key(workload, sample_key_of_shape(size, 0));
        CHECK(BN_bn2lebinpad(rsa_key_part(workload->rsa[0], RSA_P), secrets[0], RSA_MAX_BYTES) > 0);
        CHECK(BN_bn2lebinpad(rsa_key_part(workload->rsa[0], RSA_DP), secrets[1], RSA_MAX_BYTES) > 0);
        sample_block(workload->rsa[0], 99, secrets[2]);
        workload_run_batch(workload, 1000);
        workload_run_blocking(workload, 4, 3);

        const struct survey in_use = survey(secrets);
        CHECK(in_use.fragments > 0 && in_use.device_bytes > 0);
        workload_free_keys(workload);
        const struct survey after = survey(secrets);
        CHECK_EQ(after.fragments, 0);
        CHECK_EQ(after.device_bytes, 0);
        workload_close(workload);
    }
}
