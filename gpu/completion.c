#include "gpu/completion.h"

#include "common/clock.h"

/* A receipt comes through memory. Only a flight that is late costs calls to the driver. */
#define QUERY_INTERVAL (20 * MILLISECONDS)

/* Where the driver copies receipts back, it has to be asked. Asking without pause would slow its launches. */
#define COPY_QUERY_INTERVAL (20 * MICROSECONDS)

bool landing_init(struct landing *landing, struct driver *driver, void *receipts)
{
    *landing = (struct landing){ driver, driver_stream_new(driver), .receipts = receipts };
    return landing->stream;
}

void landing_expect(struct landing *landing, uint32_t receipts, bool launched)
{
    landing->expected = receipts;
    landing->lost = !launched;
    landing->launched_at = landing->queried_at = clock_now();
}

enum gpu_flight_state landing_poll(struct landing *landing)
{
    const bool in_place = !landing->driver->calls->copies_flights;
    while (in_place && landing->seen < landing->expected &&
           landing_receipt(landing, landing->seen) != GPU_RECEIPT_PENDING)
        landing->seen++;
    if (landing->seen == landing->expected)
        return GPU_FLIGHT_LANDED;
    if (landing->lost || driver_failure(landing->driver))
        return GPU_FLIGHT_LOST;
    const uint64_t now = clock_now();
    if (now - landing->queried_at < (in_place ? QUERY_INTERVAL : COPY_QUERY_INTERVAL))
        return GPU_FLIGHT_UNDER_WAY;
    landing->queried_at = now;
    if (!driver_stream_idle(landing->driver, landing->stream, landing->launched_at))
        return GPU_FLIGHT_UNDER_WAY;
    /* A request whose receipt never came has no result, like one that failed its check. */
    landing->seen = landing->expected;
    return GPU_FLIGHT_LANDED;
}

void landing_clear(struct landing *landing)
{
    for (size_t i = 0; i < landing->expected; i++)
        atomic_store_explicit(&landing->receipts[i], GPU_RECEIPT_PENDING, memory_order_relaxed);
    landing->expected = landing->seen = 0;
}
