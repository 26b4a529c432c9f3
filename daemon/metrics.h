/* The metrics of struct gpuhsm_daemon_status. Any thread may count. */
#ifndef DAEMON_METRICS_H
#define DAEMON_METRICS_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

struct batch_requests;
struct object_kind;
struct server;

enum { METRICS_SHARDS = 32, METRICS_ALGORITHMS = 32, METRICS_USES = 16 };

struct metrics {
    uint64_t started_at;
    _Atomic uint64_t clients, connections, refused_connections, dropped_connections, wrong_pins, batches,
        batch_requests, failed_batch_requests, reload_failed;

    /* These two gain an entry when it first occurs. The last of each also takes those that find no room. */
    _Atomic CK_RV error_codes[GPUHSM_ERROR_CODES];
    pthread_mutex_t algorithms_lock;
    char algorithms[METRICS_ALGORITHMS][GPUHSM_NAME_SIZE];

    /* What every call counts is kept apart for each CPU. */
    struct metrics_shard {
        alignas(64) _Atomic uint64_t calls;
        _Atomic uint64_t latency_sum, latency[GPUHSM_LATENCY_BUCKETS];
        _Atomic uint64_t errors[GPUHSM_ERROR_CODES];
        _Atomic uint64_t operations[METRICS_ALGORITHMS][METRICS_USES]; /* by enum function */
    } shards[METRICS_SHARDS];
};

/* The structure starts zeroed. */
void metrics_init(struct metrics *metrics);

void metrics_count_call(struct metrics *metrics, CK_RV rv);
void metrics_count_latency(struct metrics *metrics, uint64_t nanoseconds);

/* After it has run. */
void metrics_count_batch(struct metrics *metrics, const struct batch_requests *requests);

/* "RSA" for a private RSA key. Returns name. */
const char *metrics_name_algorithm(const struct object_kind *kind, char name[GPUHSM_NAME_SIZE]);

/* The first takes a lock, and gives the second its algorithm. */
size_t metrics_find_algorithm(struct metrics *metrics, const struct object_kind *kind);
void metrics_count_operations(struct metrics *metrics, size_t algorithm, size_t use, size_t count);

/* It reads the store. */
void metrics_read(struct server *server, struct gpuhsm_daemon_status *status);

#endif
