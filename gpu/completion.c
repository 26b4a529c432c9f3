#include "gpu/completion.h"

#include "common/clock.h"

/* A receipt comes through memory. Only a flight that is late costs calls to the driver. */
#define QUERY_INTERVAL (20 * MILLISECONDS)

/* Where the driver copies receipts back, it has to be asked. Asking without pause would slow its launches. */
#define COPY_QUERY_INTERVAL (20 * MICROSECONDS)

bool completion_init(struct completion *completion, struct driver *driver, void *receipts)
{
    *completion = (struct completion){ driver, driver_stream_new(driver), .receipts = receipts };
    return completion->stream;
}

void completion_expect(struct completion *completion, uint32_t receipts, bool launched)
{
    completion->expected = receipts;
    completion->lost = !launched;
    completion->launched_at = completion->queried_at = clock_now();
}

enum gpu_flight_state completion_poll(struct completion *completion)
{
    const bool in_place = !completion->driver->calls->copies_flights;
    while (in_place && completion->seen < completion->expected &&
           completion_receipt(completion, completion->seen) != GPU_RECEIPT_PENDING)
        completion->seen++;
    if (completion->seen == completion->expected)
        return GPU_FLIGHT_COMPLETE;
    if (completion->lost || driver_failure(completion->driver))
        return GPU_FLIGHT_LOST;
    const uint64_t now = clock_now();
    if (now - completion->queried_at < (in_place ? QUERY_INTERVAL : COPY_QUERY_INTERVAL))
        return GPU_FLIGHT_UNDER_WAY;
    completion->queried_at = now;
    if (!driver_stream_idle(completion->driver, completion->stream, completion->launched_at))
        return GPU_FLIGHT_UNDER_WAY;
    /* A request whose receipt never came has no result, like one that failed its check. */
    completion->seen = completion->expected;
    return GPU_FLIGHT_COMPLETE;
}

void completion_clear(struct completion *completion)
{
    for (size_t i = 0; i < completion->expected; i++)
        atomic_store_explicit(&completion->receipts[i], GPU_RECEIPT_PENDING, memory_order_relaxed);
    completion->expected = completion->seen = 0;
}
