/* Tells when a flight is complete, from the receipts that its kernels write to pinned memory last of all. */
#ifndef GPU_COMPLETION_H
#define GPU_COMPLETION_H

#include "gpu/driver.h"

struct completion {
    struct driver *driver;
    void *stream; /* for the flight's launches */
    _Atomic uint64_t *receipts;
    uint32_t expected, seen;
    bool lost;
    uint64_t launched_at, queried_at;
};

/* The receipts are all zeros. Fails if the driver does. */
bool completion_init(struct completion *completion, struct driver *driver, void *receipts);

/* After the launches, whether or not they succeeded. */
void completion_expect(struct completion *completion, uint32_t receipts, bool launched);

/* As gpu_flight_poll. */
enum gpu_flight_state completion_poll(struct completion *completion);

static inline uint64_t completion_receipt(const struct completion *completion, size_t index)
{
    return atomic_load_explicit(&completion->receipts[index], memory_order_acquire);
}

/* Makes ready for the next flight. */
void completion_clear(struct completion *completion);

#endif
