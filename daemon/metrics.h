/* The metrics of struct gpuhsm_daemon_status. Any thread may count. */
#ifndef DAEMON_METRICS_H
#define DAEMON_METRICS_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { METRICS_SHARDS = 32 };

struct metrics {
    uint64_t started_at;
    _Atomic uint64_t clients, connections, refused_connections, dropped_connections, wrong_pins,
        lost_audit_records, batches, batch_requests;
    /* What every call counts is kept apart for each CPU. */
    struct metrics_shard {
        alignas(64) _Atomic uint64_t calls;
        _Atomic uint64_t latency_sum, latency[GPUHSM_LATENCY_BUCKETS];
    } shards[METRICS_SHARDS];
};

/* The structure starts zeroed. */
void metrics_init(struct metrics *metrics);

void metrics_count_call(struct metrics *metrics);
void metrics_count_latency(struct metrics *metrics, uint64_t nanoseconds);
void metrics_read(const struct metrics *metrics, struct gpuhsm_daemon_status *status);

#endif
