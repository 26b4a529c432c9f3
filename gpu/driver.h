/*
 * What flights and keys need of a GPU's driver, whether CUDA or OpenCL. What these calls make lasts until the
 * driver is closed. The first call that fails is remembered, and from then on only wiping and closing are
 * tried.
 */
#ifndef GPU_DRIVER_H
#define GPU_DRIVER_H

#include "common/clock.h"
#include "gpu/family.h"

#include <stdatomic.h>

/* The first member of each driver's own state. */
struct driver {
    const struct driver_calls *calls;
    int capability;        /* CUDA's: 90 for sm_90 */
    uint32_t processors;   /* multiprocessors, or OpenCL's compute units; at least one */
    uint32_t shared_bytes; /* the most that a block may have */
    uint64_t timeout;      /* how long work may take before the device counts as hung */

    _Atomic enum driver_health { DRIVER_HEALTHY, DRIVER_FAILING, DRIVER_FAILED } health;
    atomic_bool hung;            /* it is never called again, and nothing that it may still touch is freed */
    atomic_bool call_failed;     /* as opposed to finding no library, or no suitable device */
    atomic_bool rejects_kernels; /* it is sound, but cannot run this build */
    bool may_create_threads;
    char failure[GPU_TEXT_SIZE];
};

struct driver_calls {
    bool copies_flights; /* so their memory is not to be read until the stream is idle */

    /* The driver is all zeros, and has `size` bytes. It must be closed even if this fails. */
    size_t size;
    bool (*open)(struct driver *driver, const struct gpu_choice *choice, char device[GPU_TEXT_SIZE]);
    void (*close)(struct driver *driver);

    /* Device memory, or 0. The lack of it need not count as a failure. */
    uint64_t (*alloc)(struct driver *driver, size_t size);

    /* Pinned host memory, in whole pages, which launches know by *address. */
    void *(*alloc_pinned)(struct driver *driver, size_t size, uint64_t *address);

    /* Work on a stream runs in order. One thread at a time may use it. */
    void *(*stream_new)(struct driver *driver);
    /* This and stream_idle must try even after a failure, since keys are wiped with them. */
    bool (*start_upload)(struct driver *driver, void *stream, uint64_t memory, size_t offset,
                         const void *from, size_t size);
    bool (*launch)(struct driver *driver, void *stream, const struct driver_kernel *kernel, uint32_t blocks,
                   bool urgent, void *arguments);

    /* False if the stream has work left, and on failure. */
    bool (*stream_idle)(struct driver *driver, void *stream);
};

/* Returns NULL if the report says why. */
struct driver *driver_open(const struct driver_calls *calls, const struct gpu_choice *choice,
                           struct gpu_report *report);
void driver_close(struct driver *driver);

/*
 * watchdog_run, for calls that may wait for the device: all but launches, uploads and queries. If the body
 * does not return in time, the driver counts as hung.
 */
bool driver_wait_for(struct driver *driver, void (*body)(void *record), void *record, size_t size,
                     uint64_t timeout);

/* For starting a device and for loading kernels, which a driver may have to compile. */
#define DRIVER_LOADING_TIMEOUT (300 * SECONDS)

/* Counts a device that is left to the end of the process, for gpu_count_hangs. */
void driver_note_hang(void);

/* Keeps a pointer to memory that a hung driver may yet touch, to tell it from a leak. */
void driver_abandon(void *memory);

/* A driver may not be called in the child of a process that has called one. The check gives up there. */
bool driver_check_process(struct driver *driver, const char *what);
void driver_claim_process(void);

/* Records the first failure. Returns false. */
bool driver_give_up(struct driver *driver, const char *what, const char *why);

/* NULL until a call fails. */
const char *driver_failure(const struct driver *driver);

/* The driver's own calls of these names, with a limit on the wait. */
uint64_t driver_alloc(struct driver *driver, size_t size);
void *driver_stream_new(struct driver *driver);

/* Zeroed, pinned host memory. Neither a child nor a core dump gets it. */
void *driver_alloc_pinned(struct driver *driver, size_t size, uint64_t *address);

/* Whether the stream's work, begun at that time, is over. Work that takes too long counts as a failure. */
bool driver_stream_idle(struct driver *driver, void *stream, uint64_t begun);

/* Copies and waits. Secrets must come from pinned memory, or the driver keeps a copy. */
bool driver_upload(struct driver *driver, void *stream, uint64_t memory, size_t offset, const void *from,
                   size_t size);

/* The same from pinned zeros, but also after a failure, and with a second try. Fails if the driver hangs. */
bool driver_wipe(struct driver *driver, void *stream, uint64_t memory, size_t offset, const void *zeros,
                 size_t size);

#endif
