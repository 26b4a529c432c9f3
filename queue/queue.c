/* The queue's entry points, and the way of a single job to its engine. */
#include "queue/queue.h"

#include "common/memory.h"
#include "queue/batch/batch.h"
#include "queue/cpu_pool.h"
#include "queue/dispatcher.h"

#include <stdlib.h>
#include <string.h>

struct queue {
    struct engines engines;
    struct cpu_pool pool;
    CACHE_ALIGNED _Atomic uint32_t callers; /* in queue_run, with work that might be for a GPU */
    struct dispatcher dispatchers[];        /* one for each device that there may be */
};

static void run_in_pool(struct queue_job *job);
static void finish_after_gpu(struct queue_job *job);

CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **out)
{
    const uint32_t devices = config->gpus ? (uint32_t)config->gpus : 1;
    struct queue *queue = *out =
        memory_alloc_aligned(_Alignof(struct queue), sizeof *queue + devices * sizeof *queue->dispatchers);
    if (!queue)
        return CKR_HOST_MEMORY;
    engines_init(&queue->engines, config, devices, may_create_threads);
    cpu_pool_init(&queue->pool, may_create_threads ? queue->engines.cores : 0, run_in_pool);
    for (uint32_t i = 0; i < devices; i++)
        dispatcher_init(&queue->dispatchers[i], &queue->engines, &queue->engines.devices[i],
                        finish_after_gpu);
    atomic_init(&queue->callers, 0);
    return CKR_OK;
}

/* The pool goes first: one of its threads may still be starting a poller for a job that is over. */
void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    cpu_pool_destroy(&queue->pool);
    for (uint32_t i = 0; i < queue->engines.most_devices; i++)
        dispatcher_destroy(&queue->dispatchers[i]);
    engines_destroy(&queue->engines);
    memory_free_aligned(queue);
}

CK_RV queue_key_new(struct queue *queue, enum queue_algorithm algorithm, const void *material,
                    struct queue_key **key)
{
    if (!(*key = queue_key_make(algorithm, material, queue->engines.engine, queue->engines.most_devices)))
        return CKR_HOST_MEMORY;
    (*key)->queue = queue;
    return CKR_OK;
}

void queue_key_free(struct queue_key *key)
{
    if (!key)
        return;
    for (uint32_t i = 0; i < key->queue->engines.device_count; i++)
        device_forget_key(&key->queue->engines.devices[i], key);
    free(key);
}

/* ---- What all jobs share */

static CK_RV require_engine(const struct queue_key *key)
{
    return key->needs_engine ? engines_require(&key->queue->engines) : CKR_OK;
}

static struct load load_of(const struct queue_key *key, uint32_t callers)
{
    return (struct load){
        .lane = key->lane, .callers = callers, .requests = 1, .nominal_time = key->nominal_time
    };
}

/* Returns the dispatcher to give the job to. If its key finds no room on the device, it stays with the CPU.
 */
static struct dispatcher *hold_on_gpu(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    struct device *device = job->device = engines_least_busy(&queue->engines);
    if ((job->refused = !device_enter(device)))
        return NULL;
    if (device_runs_lane(device, job->key->lane) && (job->held = device_hold_key(device, job->key)))
        return &queue->dispatchers[device->number];
    job->refused = engines_retire_if_faulty(&queue->engines, device);
    device_leave(device);
    return NULL;
}

static void release_from_gpu(struct queue_job *job)
{
    device_release_key(job->device, job->key);
    if ((job->refused = !job->succeeded))
        engines_retire_if_faulty(&job->key->queue->engines, job->device);
    device_leave(job->device);
}

/* For a job that the GPU has failed, or never had. */
static CK_RV run_on_cpu(const struct queue_job *job)
{
    struct engines *engines = &job->key->queue->engines;
    CK_RV rv = job->refused ? engines_allow_retry(engines) : CKR_OK;
    if (rv == CKR_OK && !engines_may_use_cpu(engines))
        rv = require_engine(job->key);
    return rv == CKR_OK ? engines_run_on_cpu(engines, job->key, job->in, job->out) : rv;
}

/* ---- The dispatcher lacks the wide tile, so a job that must run on that goes as a batch of one. */

static bool must_go_wide(const struct queue_key *key)
{
    return key->queue->engines.kernel == CONFIG_KERNEL_WIDE && key->algorithm == QUEUE_RSA_PRIVATE;
}

struct single_request {
    const struct queue_job *job;
    CK_RV rv;
};

static CK_RV fill_single(void *context, size_t index, uint8_t *block)
{
    const struct single_request *request = context;
    (void)index;
    memcpy(block, request->job->in, request->job->key->request_bytes);
    return CKR_OK;
}

static void finish_single(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    struct single_request *request = context;
    (void)index;
    if ((request->rv = rv) == CKR_OK)
        memcpy(request->job->out, block, request->job->key->result_bytes);
}

static CK_RV run_as_batch(const struct queue_job *job)
{
    struct single_request request = { job, CKR_GENERAL_ERROR };
    queue_run_batch(job->key->queue,
                    &(struct queue_batch){ 1, &job->key, fill_single, finish_single, &request });
    return request.rv;
}

/* ---- Blocking jobs */

static void wait_for_gpu(struct queue_job *job, const struct load *load)
{
    struct engines *engines = &job->key->queue->engines;
    const uint64_t begun = clock_now();
    struct dispatcher *dispatcher = hold_on_gpu(job);
    if (!dispatcher)
        return;
    job->blocking = !dispatcher_in_polling_mode(dispatcher, load->callers);
    dispatcher_submit(dispatcher, job);
    (job->blocking ? dispatcher_wait : dispatcher_wait_polling)(dispatcher, job);
    release_from_gpu(job);
    /* The time may not be the GPU's if the caller has yielded its core, or if a crowd has arrived meanwhile.
     */
    if (job->succeeded && job->blocking && (load->callers <= 2 * engines->cores || costs_samples(begun)) &&
        job->key->queue->callers <= 2 * load->callers)
        costs_note_gpu(&engines->costs, load, clock_now() - begun);
}

CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    struct engines *engines = &queue->engines;
    struct queue_job job = { .key = key, .in = in, .out = out };
    if (must_go_wide(key))
        return run_as_batch(&job);
    CK_RV rv = require_engine(key);
    if (rv != CKR_OK)
        return rv;
    if (!some_kernel_takes(key) || (engines_may_use_cpu(engines) && costs_is_brief(&engines->costs, key)))
        return run_on_cpu(&job);

    const struct load load = load_of(key, ++queue->callers);
    engines_wait_for_turn(engines);
    if (engines_choose_gpu(engines, &load))
        wait_for_gpu(&job, &load);
    if (!job.succeeded)
        rv = run_on_cpu(&job);
    queue->callers--;
    return rv;
}

/* ---- Jobs with callbacks */

/* If it returns true, the job may be gone. */
static bool send_to_gpu(struct queue_job *job)
{
    const struct load load = load_of(job->key, 0);
    if (!some_kernel_takes(job->key) || must_go_wide(job->key) ||
        !engines_choose_gpu(&job->key->queue->engines, &load))
        return false;
    struct dispatcher *dispatcher = hold_on_gpu(job);
    if (dispatcher)
        dispatcher_submit(dispatcher, job);
    return dispatcher;
}

static void finish_after_gpu(struct queue_job *job)
{
    release_from_gpu(job);
    if (job->succeeded)
        job->done(job, CKR_OK);
    else
        cpu_pool_add(&job->key->queue->pool, job);
}

/* The GPU may have started while the job waited. */
static void run_in_pool(struct queue_job *job)
{
    struct engines *engines = &job->key->queue->engines;
    engines_wait_for_turn(engines);
    if (job->device || engines->state != GPU_RUNNING || !send_to_gpu(job))
        job->done(job, must_go_wide(job->key) ? run_as_batch(job) : run_on_cpu(job));
}

void queue_submit(struct queue_job *job, struct queue_key *key, const uint8_t *in, uint8_t *out,
                  queue_callback *done)
{
    *job = (struct queue_job){ .key = key, .in = in, .out = out, .done = done };
    const CK_RV rv = require_engine(key);
    if (rv != CKR_OK)
        done(job, rv);
    else if (!send_to_gpu(job))
        cpu_pool_add(&key->queue->pool, job);
}

void queue_poll(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    for (uint32_t i = 0; i < queue->engines.device_count; i++)
        dispatcher_poll(&queue->dispatchers[i]);
    if (!cpu_pool_runs_jobs(&queue->pool) && cpu_pool_remove(&queue->pool, job))
        run_in_pool(job);
}

void queue_cancel(struct queue_job *job)
{
    if (cpu_pool_remove(&job->key->queue->pool, job))
        job->done(job, CKR_FUNCTION_CANCELED);
    else
        queue_poll(job);
}

/* ---- Batches and status */

void queue_run_batch(struct queue *queue, const struct queue_batch *batch)
{
    batch_run_on_engines(&queue->engines, batch);
}

void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status)
{
    if (start_gpu)
        engines_start_gpu(&queue->engines);
    engines_get_status(&queue->engines, status);
}
