/*
 * The one way to an RSA operation. The queue takes raw RSA blocks from any thread, mixes their keys
 * into batches and picks the engine. Every block is big-endian, as long as its key's modulus and below it.
 *
 * A forked child must neither use nor close its parent's queue or keys; it opens a queue of its own.
 */
#ifndef QUEUE_QUEUE_H
#define QUEUE_QUEUE_H

#include "common/config.h"
#include "common/cryptoki.h"
#include "crypto/rsa/key.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct queue;
struct queue_key;

/* Cheap: no GPU is started until work calls for one. */
MUST_CHECK CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **queue);

/* Stops the GPU and wipes its memory. All keys must have been freed. NULL is ignored. */
void queue_close(struct queue *queue);

/* Cheap. The key is borrowed and must outlive the result. */
MUST_CHECK CK_RV queue_key_new(struct queue *queue, const struct rsa_key *rsa, struct queue_key **key);

/* Wipes whatever the engines hold of the key. No work on it may be in progress. NULL is ignored. */
void queue_key_free(struct queue_key *key);

/* out = in^d mod n. Blocks until done, so hold no shared lock. The blocks may be the same memory. */
MUST_CHECK CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out);

/* out = in^e mod n, likewise. */
MUST_CHECK CK_RV queue_run_public(struct queue_key *key, const uint8_t *in, uint8_t *out);

/* ---- queue_run without blocking. One thread at a time may use a job, but not always the same one. */

/* The caller's memory, which must stay in place from queue_submit until the job is over. All is private. */
struct queue_job {
    struct queue_key *key;
    const uint8_t *in;
    uint8_t *out;
    struct device *device; /* to which it was offered */
    struct gpu_key *held;  /* NULL unless that took it */
    struct queue_job *next, *first_to_wake;
    struct dispatched_flight *to_unload;
    _Atomic uint32_t state;
    uint8_t count_to_wake;
    bool blocking, succeeded, refused;
};

/* Begins out = in^d mod n. The key and both blocks must last until the job is over. */
void queue_submit(struct queue_job *job, struct queue_key *key, const uint8_t *in, uint8_t *out);

/*
 * CKR_PENDING, or the job's result, and then it is over. Polling is what moves work along: with no GPU
 * running, the first poll does the job.
 */
MUST_CHECK CK_RV queue_poll(struct queue_job *job);

/* Ends a job whose result is not wanted. Waits for the GPU if that has it, and may still write to out. */
void queue_cancel(struct queue_job *job);

/* ---- Many requests in one call */

struct queue_batch {
    size_t count;                  /* below 2^32 */
    struct queue_key *const *keys; /* one for each request; a request with NULL is passed over */
    bool public_operation;         /* in^e instead of in^d */

    /*
     * Called from several threads at once, for different requests, in any order. fill writes a request's
     * block, and may be asked to again. finish is called once for each request: with CKR_OK and the result,
     * which is wiped afterwards, or with fill's or the engine's error and NULL.
     */
    CK_RV (*fill)(void *context, size_t index, uint8_t *block);
    void (*finish)(void *context, size_t index, CK_RV rv, const uint8_t *block);
    void *context;
};

/* Returns when every request has been finished. */
void queue_run_batch(struct queue *queue, const struct queue_batch *batch);

/* ---- Status */

enum { QUEUE_TEXT_SIZE = 256, QUEUE_FLIGHT_BUCKETS = 8 };

/* The most requests in a flight that is counted in this bucket: 1, 4, 16 and so on. */
static inline size_t queue_flight_bucket_limit(size_t bucket)
{
    return (size_t)1 << 2 * bucket;
}

struct queue_status {
    char device[QUEUE_TEXT_SIZE];  /* the first GPU found; empty if there is none */
    char problem[QUEUE_TEXT_SIZE]; /* why no GPU can be used; empty if one can, or none was tried yet */
    const char *engine;            /* what runs under load: "cpu", "cuda", "opencl", or NULL if nothing can */
    uint64_t cpu_operations;
    uint64_t gpu_operations;
    uint64_t wide_operations, latency_operations; /* those of the GPU's that ran on these tiles */
    uint64_t gpu_batches;
    uint64_t gpu_faults;
    uint64_t cpu_public_operations; /* the counts of operations above are of private ones */
    uint64_t gpu_public_operations;
    uint64_t flights_by_size[QUEUE_FLIGHT_BUCKETS]; /* these add up to gpu_batches */
    uint32_t gpus_running, gpus_failed;
};

/* With start_gpu, first tries to start the GPU as load would, unless the settings rule one out. */
void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status);

#endif
