/* The engines behind a queue: the CPU, and GPUs that start on demand, are retired if they misbehave,
 * and are tried again later. */
#ifndef QUEUE_ENGINES_H
#define QUEUE_ENGINES_H

#include "queue/costs.h"
#include "queue/device.h"

#include <pthread.h>

/* Of all the GPUs together: they run while any one does. */
enum gpu_state { GPU_DORMANT, GPU_STARTING, GPU_RUNNING, GPU_UNUSABLE };

struct engines {
    enum config_engine engine;
    enum config_kernel kernel;
    bool may_create_threads;
    uint32_t cores;
    _Atomic enum gpu_state state; /* changed under the lock */
    uint32_t most_devices;
    _Atomic uint32_t device_count; /* those that have ever had a GPU, which come first */
    _Atomic uint64_t retry_at;     /* 0 unless a retry is to come; changed under the lock */

    pthread_mutex_t lock; /* guards this group; no other lock is taken under it */
    pthread_cond_t changed;
    struct gpu_report report;
    pthread_t starter;
    bool has_starter, starting;
    enum gpu_engine running_engine; /* or the one that is named, or tried first */
    uint32_t gpus_running, hangs_before;
    uint32_t gpus_failed; /* a bit for each index */
    uint64_t retry_delay, started_at;

    CACHE_ALIGNED _Atomic uint32_t cpu_busy; /* threads inside the CPU engine */
    _Atomic uint64_t cpu_operations[QUEUE_ALGORITHMS];
    CACHE_ALIGNED _Atomic uint64_t gpu_operations[QUEUE_ALGORITHMS];
    _Atomic uint64_t wide_operations, latency_operations, gpu_faults;
    _Atomic uint64_t flights_by_size[QUEUE_FLIGHT_BUCKETS];
    _Atomic uint32_t turn, batches; /* those under way */
    struct costs costs;
    struct device devices[CONFIG_MOST_GPUS];
};

void engines_init(struct engines *engines, const struct config *config, uint32_t most_devices,
                  bool may_create_threads);
void engines_destroy(struct engines *engines);

/* False if the settings name a GPU engine. */
bool engines_may_use_cpu(const struct engines *engines);

/* ---- Starting the GPUs (startup.c) */

/* Starts the GPU if it is dormant, and waits until it is running or unusable. */
void engines_start_gpu(struct engines *engines);

/* CKR_OK, unless the settings name a GPU engine and that cannot run. Starts it if need be.
 * Every request comes through here, so this is also where a retired GPU is tried again. */
MUST_CHECK CK_RV engines_require(struct engines *engines);

/* Whether the work is for the GPU. If that is dormant, enough such work starts it, and the answer is no. */
bool engines_choose_gpu(struct engines *engines, const struct load *load);

/* For a device that has just been retired. */
void engines_plan_retry_inlock(struct engines *engines);

/* ---- The CPU */

/* While the GPU starts, keeps a core free for that: waits for another core, or for the GPU. */
void engines_wait_for_turn(struct engines *engines);

MUST_CHECK CK_RV engines_run_on_cpu(struct engines *engines, const struct queue_key *key, const uint8_t *in,
                                    uint8_t *out);

/* ---- Once the state has been GPU_RUNNING. A device from these is retired only if all are, or just was. */

/* Of those that are not retired. */
bool engines_all_have(struct engines *engines, bool (*predicate)(const struct gpu *gpu));

/* The device with the fewest single jobs. */
struct device *engines_least_busy(struct engines *engines);

/* flight_pool_borrow, from whichever device can lend. Returns that device, or NULL. */
struct device *engines_borrow_flight(struct engines *engines, enum gpu_flight_kind kind, bool wait,
                                     struct gpu_flight **flight);

/* For a device that could not take some work, and is still held. Returns whether it is retired. */
bool engines_retire_if_faulty(struct engines *engines, struct device *device);

/* The kernel that the settings name, or else costs_choose_kernel. The GPU runs the lane. */
enum gpu_kernel engines_kernel_for(const struct engines *engines, const struct gpu *gpu, uint32_t lane,
                                   size_t requests, enum gpu_kernel beside);

/* Counts a flight that is over, of whose requests some had good results and some did not. */
void engines_note_flight(struct engines *engines, struct device *device, uint32_t lane,
                         enum gpu_kernel kernel, size_t good, size_t bad);

/* After the GPU has failed a request: CKR_OK if the CPU may do it instead. */
MUST_CHECK CK_RV engines_allow_retry(const struct engines *engines);

void engines_get_status(struct engines *engines, struct queue_status *status);

#endif
