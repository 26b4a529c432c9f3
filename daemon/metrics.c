#include "daemon/metrics.h"

#include "common/clock.h"

#include <sched.h>

void metrics_init(struct metrics *metrics)
{
    metrics->started_at = clock_now();
}

static struct metrics_shard *own_shard(struct metrics *metrics)
{
    return &metrics->shards[(unsigned)sched_getcpu() % METRICS_SHARDS];
}

void metrics_count_call(struct metrics *metrics)
{
    own_shard(metrics)->calls++;
}

void metrics_count_latency(struct metrics *metrics, uint64_t nanoseconds)
{
    struct metrics_shard *shard = own_shard(metrics);
    size_t bucket = 0;
    while (bucket + 1 < GPUHSM_LATENCY_BUCKETS && nanoseconds > MICROSECONDS << bucket)
        bucket++;
    shard->latency[bucket]++;
    shard->latency_sum += (nanoseconds + MICROSECONDS / 2) / MICROSECONDS;
}

void metrics_read(const struct metrics *metrics, struct gpuhsm_daemon_status *status)
{
    *status =
        (struct gpuhsm_daemon_status){ .size = sizeof *status,
                                       .microseconds = (clock_now() - metrics->started_at) / MICROSECONDS,
                                       .clients = metrics->clients,
                                       .connections = metrics->connections,
                                       .refused_connections = metrics->refused_connections,
                                       .dropped_connections = metrics->dropped_connections,
                                       .wrong_pins = metrics->wrong_pins,
                                       .lost_audit_records = metrics->lost_audit_records,
                                       .batches = metrics->batches,
                                       .batch_requests = metrics->batch_requests };
    for (size_t i = 0; i < METRICS_SHARDS; i++) {
        status->calls += metrics->shards[i].calls;
        status->latency_sum += metrics->shards[i].latency_sum;
        for (size_t bucket = 0; bucket < GPUHSM_LATENCY_BUCKETS; bucket++)
            status->latency[bucket] += metrics->shards[i].latency[bucket];
    }
}
