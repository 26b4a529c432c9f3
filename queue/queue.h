/*
 * The one way to an operation that a GPU can do. The queue takes requests from any thread, mixes their keys
 * into batches and picks the engine. A key's algorithm says what its requests and results are.
 *
 * A forked child must neither use nor close its parent's queue or keys; it opens a queue of its own.
 */
#ifndef QUEUE_QUEUE_H
#define QUEUE_QUEUE_H

#include "common/config.h"
#include "common/cryptoki.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct queue;
struct queue_key;

enum queue_algorithm {
    /* The material is a struct rsa_key. Each block is big-endian, as long as the modulus and below it. */
    QUEUE_RSA_PRIVATE, /* in^d mod n */
    QUEUE_RSA_PUBLIC,  /* in^e mod n */
    QUEUE_ALGORITHMS,
};

/* Cheap: no GPU is started until work calls for one. */
MUST_CHECK CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **queue);

/* Stops the GPU and wipes its memory. All keys must have been freed. NULL is ignored. */
void queue_close(struct queue *queue);

/* Cheap. The material is borrowed and must outlive the result. */
MUST_CHECK CK_RV queue_key_new(struct queue *queue, enum queue_algorithm algorithm, const void *material,
                               struct queue_key **key);

/* Wipes whatever the engines hold of the key. No work on it may be in progress. NULL is ignored. */
void queue_key_free(struct queue_key *key);

/* Blocks until done, so hold no shared lock. The request and the result may be the same memory. */
MUST_CHECK CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out);

/* ---- queue_run without blocking */

struct queue_job;

/*
 * Called once, when the job is over and the queue has let go of it and of its key. That may be in any thread,
 * and inside any call to the queue, the job's own queue_submit too. It must be brief, must not wait for a
 * lock that is held around such a call, and must not call the queue.
 */
typedef void queue_callback(struct queue_job *job, CK_RV rv);

/* The caller's memory, which must stay in place from queue_submit until the job is over. All is private. */
struct queue_job {
    struct queue_key *key;
    const uint8_t *in;
    uint8_t *out;
    queue_callback *done;  /* NULL in queue_run */
    struct device *device; /* to which it was offered */
    void *held;            /* the key there; NULL unless the device has the job */
    struct queue_job *next, *first_to_wake;
    struct dispatched_flight *to_unload;
    TAILQ_ENTRY(queue_job) in_pool;
    _Atomic uint32_t state;
    atomic_bool pooled;
    uint8_t count_to_wake;
    bool blocking, succeeded, refused;
};

/*
 * Begins a job, which then moves by itself unless the host forbids threads. The key, the request and the room
 * for the result must last until it is over.
 */
void queue_submit(struct queue_job *job, struct queue_key *key, const uint8_t *in, uint8_t *out,
                  queue_callback *done);

/*
 * Without threads, this is what moves a job, and with no GPU the first call does it. With them, it only helps
 * to copy results out. The job may be over, as long as its memory and its key are still there.
 */
void queue_poll(struct queue_job *job);

/* Ends a job with CKR_FUNCTION_CANCELED if it is waiting for a core, and is otherwise as queue_poll. */
void queue_cancel(struct queue_job *job);

/* ---- Many requests in one call */

struct queue_batch {
    size_t count; /* below 2^32 */
    struct queue_key *const
        *keys; /* of any algorithms, one for each request; a request with NULL is passed over */

    /*
     * Called from several threads at once, for different requests, in any order. fill writes a request,
     * and may be asked to again. finish is called once for each request: with CKR_OK and the result,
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
