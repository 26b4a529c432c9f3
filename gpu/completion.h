/* The watch on a flight's receipts, which its kernels write to pinned memory last of all. */
#ifndef GPU_COMPLETION_H
#define GPU_COMPLETION_H

#include "gpu/driver.h"

struct landing {
    struct driver *driver;
    void *stream; /* for the flight's launches */
    _Atomic uint64_t *receipts;
    uint32_t expected, seen;
    bool lost;
    uint64_t launched_at, queried_at;
};

/* The receipts are all zeros. Fails if the driver does. */
bool landing_init(struct landing *landing, struct driver *driver, void *receipts);

/* After the launches, whether or not they succeeded. */
void landing_expect(struct landing *landing, uint32_t receipts, bool launched);

/* As gpu_flight_poll. */
enum gpu_flight_state landing_poll(struct landing *landing);

static inline uint64_t landing_receipt(const struct landing *landing, size_t index)
{
    return atomic_load_explicit(&landing->receipts[index], memory_order_acquire);
}

/* Makes ready for the next flight. */
void landing_clear(struct landing *landing);

#endif
