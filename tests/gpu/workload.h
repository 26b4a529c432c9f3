/* Runs sample blocks through a real queue in each of its three ways, and has OpenSSL judge every result. */
#ifndef TESTS_GPU_WORKLOAD_H
#define TESTS_GPU_WORKLOAD_H

#include "crypto/rsa/key.h"
#include "queue/queue.h"
#include "tests/gpu/samples.h"

struct workload {
    struct queue *queue;
    size_t key_count;
    const struct rsa_key **rsa;
    struct queue_key **keys, **public_keys;
    bool public_operations;
    CK_RV tolerated; /* an error that does not fail the test, or CKR_OK */
    _Atomic size_t errors;
    _Atomic uint64_t next_sample;
};

/* Closed when the case ends, unless workload_close has done it. */
struct workload *workload_open(enum config_engine engine, enum config_kernel kernel, bool may_create_threads);
struct workload *workload_open_with(const struct config *config, bool may_create_threads);
void workload_close(void *argument);

void workload_add_key(struct workload *workload, const struct rsa_key *rsa);
void workload_free_keys(struct workload *workload);

struct queue_status workload_status(struct workload *workload);

/* Requests take the keys in turn. The first ones under each key are its edge blocks. */
void workload_run_blocking(struct workload *workload, size_t threads, size_t each);
void workload_run_polled(struct workload *workload, size_t in_flight, size_t rounds);
void workload_run_batch(struct workload *workload, size_t count);

#endif
