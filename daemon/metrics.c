#include "daemon/metrics.h"

#include "common/clock.h"
#include "daemon/audit/log.h"
#include "daemon/server.h"
#include "token/operation/batch.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

_Static_assert((int)FUNCTION_RULES <= METRICS_USES, "each use of a key has a counter");

void metrics_init(struct metrics *metrics)
{
    metrics->started_at = clock_now();
    pthread_mutex_init(&metrics->algorithms_lock, NULL);
}

static struct metrics_shard *own_shard(struct metrics *metrics)
{
    return &metrics->shards[(unsigned)sched_getcpu() % METRICS_SHARDS];
}

static void count_error(struct metrics *metrics, CK_RV rv)
{
    size_t at = 0;
    for (;; at++) {
        CK_RV code = metrics->error_codes[at];
        if (code == CKR_OK && atomic_compare_exchange_strong(&metrics->error_codes[at], &code, rv))
            break;
        if (code == rv || at + 1 == GPUHSM_ERROR_CODES)
            break;
    }
    own_shard(metrics)->errors[at]++;
}

/* The failed requests of a batch are counted by their own codes. */
void metrics_count_call(struct metrics *metrics, CK_RV rv)
{
    own_shard(metrics)->calls++;
    if (rv != CKR_OK && rv != CKR_PENDING && rv != GPUHSM_REQUEST_FAILED)
        count_error(metrics, rv);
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

void metrics_count_batch(struct metrics *metrics, const struct batch_requests *requests)
{
    uint64_t failed = 0;
    for (size_t i = 0; i < requests->count; i++) {
        CK_RV rv = batch_request_at(requests, i)->status;
        if (rv != CKR_OK) {
            count_error(metrics, rv);
            failed++;
        }
    }
    metrics->batches++;
    metrics->batch_requests += requests->count;
    metrics->failed_batch_requests += failed;
}

const char *metrics_name_algorithm(const struct object_kind *kind, char name[GPUHSM_NAME_SIZE])
{
    const char *start = strchr(kind->name, ' '), *end = strrchr(kind->name, ' ');
    if (start != end)
        snprintf(name, GPUHSM_NAME_SIZE, "%.*s", (int)(end - start - 1), start + 1);
    else
        snprintf(name, GPUHSM_NAME_SIZE, "%s", kind->name);
    return name;
}

size_t metrics_find_algorithm(struct metrics *metrics, const struct object_kind *kind)
{
    char name[GPUHSM_NAME_SIZE] = "";
    size_t at = 0;
    metrics_name_algorithm(kind, name);
    pthread_mutex_lock(&metrics->algorithms_lock);
    while (at + 1 < METRICS_ALGORITHMS && metrics->algorithms[at][0] &&
           strcmp(metrics->algorithms[at], name) != 0)
        at++;
    if (!metrics->algorithms[at][0])
        memcpy(metrics->algorithms[at], name, sizeof name);
    pthread_mutex_unlock(&metrics->algorithms_lock);
    return at;
}

void metrics_count_operations(struct metrics *metrics, size_t algorithm, size_t use, size_t count)
{
    own_shard(metrics)->operations[algorithm][use] += count;
}

static void read_operations(struct metrics *metrics, struct gpuhsm_daemon_status *status)
{
    size_t row = 0;
    pthread_mutex_lock(&metrics->algorithms_lock);
    for (size_t algorithm = 0; algorithm < METRICS_ALGORITHMS && metrics->algorithms[algorithm][0];
         algorithm++) {
        for (size_t use = 0; use < FUNCTION_RULES && row < GPUHSM_OPERATION_KINDS; use++) {
            for (size_t i = 0; i < METRICS_SHARDS; i++)
                status->operations[row] += metrics->shards[i].operations[algorithm][use];
            if (status->operations[row] == 0)
                continue;
            memcpy(status->operation_algorithms[row], metrics->algorithms[algorithm], GPUHSM_NAME_SIZE);
            snprintf(status->operation_functions[row++], GPUHSM_NAME_SIZE, "%s", function_rules[use].name);
        }
    }
    pthread_mutex_unlock(&metrics->algorithms_lock);
}

/* From the store, since any process may have locked or unlocked a PIN. */
static void read_locks(struct store *store, struct gpuhsm_daemon_status *status)
{
    struct store_token token;
    uint32_t count = 0;
    if (store_token_count(store, &count) != CKR_OK)
        return;
    for (uint32_t slot = 0; slot < count; slot++) {
        if (store_token_read(store, slot, &token) != CKR_OK)
            continue;
        status->locked_user_pins += token.failures[STORE_USER] >= STORE_PIN_TRIES;
        status->locked_so_pins += token.failures[STORE_SO] >= STORE_PIN_TRIES;
    }
}

void metrics_read(struct server *server, struct gpuhsm_daemon_status *status)
{
    struct metrics *metrics = &server->metrics;
    *status =
        (struct gpuhsm_daemon_status){ .size = sizeof *status,
                                       .microseconds = (clock_now() - metrics->started_at) / MICROSECONDS,
                                       .clients = metrics->clients,
                                       .connections = metrics->connections,
                                       .refused_connections = metrics->refused_connections,
                                       .dropped_connections = metrics->dropped_connections,
                                       .wrong_pins = metrics->wrong_pins,
                                       .lost_audit_records = audit_log_count_lost(server->audit_log),
                                       .batches = metrics->batches,
                                       .batch_requests = metrics->batch_requests,
                                       .failed_batch_requests = metrics->failed_batch_requests,
                                       .locked_out_peers = access_count_locked_out(&server->access),
                                       .reload_failed = metrics->reload_failed };
    for (size_t i = 0; i < METRICS_SHARDS; i++) {
        status->calls += metrics->shards[i].calls;
        status->latency_sum += metrics->shards[i].latency_sum;
        for (size_t bucket = 0; bucket < GPUHSM_LATENCY_BUCKETS; bucket++)
            status->latency[bucket] += metrics->shards[i].latency[bucket];
        for (size_t at = 0; at < GPUHSM_ERROR_CODES; at++)
            status->errors[at] += metrics->shards[i].errors[at];
    }
    for (size_t at = 0; at < GPUHSM_ERROR_CODES; at++)
        status->error_codes[at] = metrics->error_codes[at];
    read_operations(metrics, status);
    read_locks(server->backend->store, status);
}
