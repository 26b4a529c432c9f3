/*
 * The CUDA driver, opened at run time, with a context of our own that is current only inside these calls.
 * What they make lasts until cuda_close. The first call that fails is remembered, and all later ones fail.
 */
#ifndef GPU_CUDA_H
#define GPU_CUDA_H

#include "gpu/gpu.h"

struct cuda;

struct cuda_device {
    int capability;        /* 90 for sm_90 */
    uint32_t shared_bytes; /* the most that a block may have */
};

struct cuda_kernel {
    void *function;
    uint32_t threads, shared_bytes;
};

/* Returns NULL if the report says why. */
struct cuda *cuda_open(struct cuda_device *device, struct gpu_report *report);
void cuda_close(struct cuda *cuda);

/* NULL until a call fails. */
const char *cuda_failure(const struct cuda *cuda);

void *cuda_load_module(struct cuda *cuda, const void *image);

/* The caller sets the kernel's threads and shared bytes. */
bool cuda_load_kernel(struct cuda *cuda, void *module, const char *name, struct cuda_kernel *kernel);

/* Device memory, or 0. */
uint64_t cuda_alloc(struct cuda *cuda, size_t size);

/* Zeroed, pinned host memory that the device sees at *address. Neither a child nor a core dump gets it. */
void *cuda_alloc_pinned(struct cuda *cuda, size_t size, uint64_t *address);

void *cuda_stream_new(struct cuda *cuda);

/* Copies and waits. Secrets must come from pinned memory, or the driver keeps a copy. */
bool cuda_upload(struct cuda *cuda, void *stream, uint64_t to, const void *from, size_t size);

bool cuda_launch(struct cuda *cuda, void *stream, const struct cuda_kernel *kernel, uint32_t blocks,
                 bool urgent, struct gpu_launch *arguments);

/* Whether the stream's work, begun at that time, is over. Work that takes too long counts as a failed call.
 */
bool cuda_stream_idle(struct cuda *cuda, void *stream, uint64_t begun);

#endif
