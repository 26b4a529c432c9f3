/* The engines behind a queue: the CPU, and a GPU that starts on demand and is retired if it misbehaves. */
#ifndef QUEUE_ENGINES_H
#define QUEUE_ENGINES_H

#include "gpu/public.h"
#include "queue/queue.h"

#include <pthread.h>

#define CACHE_ALIGNED _Alignas(64)

enum gpu_state { GPU_DORMANT, GPU_STARTING, GPU_RUNNING, GPU_UNUSABLE };

struct engines {
    enum config_engine engine;
    enum config_kernel kernel;
    bool may_create_threads;
    uint32_t cores;
    _Atomic enum gpu_state state; /* changed under the lock */
    struct gpu *gpu;              /* set before the state is first GPU_RUNNING */

    pthread_mutex_t lock; /* guards these four; no other lock is taken under it */
    pthread_cond_t changed;
    struct gpu_report report;
    pthread_t starter;
    bool has_starter;

    CACHE_ALIGNED _Atomic uint32_t cpu_busy; /* threads inside the CPU engine */
    _Atomic uint64_t cpu_operations;
    _Atomic uint64_t backlog; /* work that found every core busy, in RSA-2048 operations */
    CACHE_ALIGNED _Atomic uint64_t gpu_operations, wide_operations, gpu_batches, gpu_faults;
    CACHE_ALIGNED _Atomic uint64_t cpu_public_operations, gpu_public_operations;
};

struct queue_key {
    struct queue *queue;
    const struct rsa_key *rsa;
    struct gpu_key *gpu; /* NULL if no kernel takes the key */
    uint32_t size;       /* its class, or GPU_SIZES */
    uint32_t block_bytes;
    uint32_t public_size;                        /* its class for public operations, or GPU_SIZES */
    _Atomic(struct gpu_public_key *) gpu_public; /* NULL until the GPU has had one */
};

void engines_init(struct engines *engines, const struct config *config, bool may_create_threads);
void engines_destroy(struct engines *engines);

/* False if the settings name a GPU engine. */
bool engines_may_use_cpu(const struct engines *engines);

/* Starts the GPU if it is dormant, and waits until it is running or unusable. */
void engines_start_gpu(struct engines *engines);

/* CKR_OK, unless the settings name a GPU engine and that cannot run. Starts it if need be. */
MUST_CHECK CK_RV engines_require(struct engines *engines);

/* Tells of work that found the cores all busy, or not. Enough of the former starts a dormant GPU. */
void engines_note_demand(struct engines *engines, uint32_t size, size_t operations, bool cores_busy);

/* While the GPU starts, keeps a core free for that: waits for another core, or for the GPU. */
void engines_wait_for_turn(struct engines *engines);

MUST_CHECK CK_RV engines_run_on_cpu(struct engines *engines, const struct queue_key *key, const uint8_t *in,
                                    uint8_t *out);

MUST_CHECK CK_RV engines_run_public_on_cpu(struct engines *engines, const struct queue_key *key,
                                           const uint8_t *in, uint8_t *out);

/* gpu_key_hold, on a GPU that has started. */
bool engines_hold_key(struct engines *engines, struct gpu_key *key);

/* The kernel for this many private operations of one size class, under any mix of keys. */
enum gpu_kernel engines_kernel_for(const struct engines *engines, uint32_t size, size_t requests);

/* Counts a flight that is over, of whose requests some had good results and some did not. */
void engines_note_flight(struct engines *engines, enum gpu_kernel kernel, size_t good, size_t bad);
void engines_note_public_flight(struct engines *engines, size_t good, size_t bad);

/* After the GPU has failed a request: CKR_OK if the CPU may do it instead. */
MUST_CHECK CK_RV engines_allow_retry(struct engines *engines);

void engines_get_status(struct engines *engines, struct queue_status *status);

#endif
