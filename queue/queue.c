/* The queue's entry points, and the choice of engine for each piece of work. */
#include "queue/queue.h"

#include "common/memory.h"
#include "queue/batch/batch.h"
#include "queue/dispatcher.h"

#include <stdlib.h>
#include <string.h>

/* With more jobs than this to a core, cores do more by waking the GPU's callers promptly than by signing. */
enum { JOBS_PER_CORE_FOR_GPU_ALONE = 2 };

struct queue {
    struct engines engines;
    CACHE_ALIGNED _Atomic uint32_t load; /* single jobs under way that a GPU could take */
    struct dispatcher dispatchers[];     /* one for each device that there may be */
};

CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **out)
{
    const uint32_t devices = config->gpus ? (uint32_t)config->gpus : 1;
    struct queue *queue = *out =
        memory_alloc_aligned(_Alignof(struct queue), sizeof *queue + devices * sizeof *queue->dispatchers);
    if (!queue)
        return CKR_HOST_MEMORY;
    engines_init(&queue->engines, config, devices, may_create_threads);
    for (uint32_t i = 0; i < devices; i++)
        dispatcher_init(&queue->dispatchers[i], &queue->engines, &queue->engines.devices[i]);
    atomic_init(&queue->load, 0);
    return CKR_OK;
}

void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    for (uint32_t i = 0; i < queue->engines.most_devices; i++)
        dispatcher_destroy(&queue->dispatchers[i]);
    engines_destroy(&queue->engines);
    memory_free_aligned(queue);
}

CK_RV queue_key_new(struct queue *queue, const struct rsa_key *rsa, struct queue_key **out)
{
    const struct gpu_numbers numbers = gpu_numbers_of(rsa);
    struct queue_key *key = *out = calloc(1, sizeof *key + queue->engines.most_devices * sizeof *key->on);
    if (!key)
        return CKR_HOST_MEMORY;
    key->queue = queue;
    key->rsa = rsa;
    key->size = gpu_size_of(&numbers);
    key->public_size = gpu_public_size_of(numbers.n, numbers.e);
    key->block_bytes = (uint32_t)rsa_key_size(rsa);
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

/*
 * A core answers sooner than the GPU, so a caller that can have one to itself uses it. Past that the GPU
 * takes the surplus, and one core is left to the dispatcher's leader.
 */
static bool gpu_gains(const struct engines *engines, uint32_t load)
{
    if (engines->engine != CONFIG_ENGINE_AUTO || load > JOBS_PER_CORE_FOR_GPU_ALONE * engines->cores)
        return true;
    return load > engines->cores && engines->cpu_busy + 1 >= engines->cores;
}

/* Counts a new job in, and returns the load with it. */
static uint32_t count_in(struct queue *queue, const struct queue_job *job)
{
    if (!some_kernel_takes(job->key))
        return 0;
    const uint32_t load = ++queue->load;
    engines_note_demand(&queue->engines, job->key->size, 1, load > queue->engines.cores);
    return load;
}

/* Counts a job out, and passes its result on. */
static CK_RV count_out(struct queue *queue, const struct queue_job *job, CK_RV rv)
{
    if (some_kernel_takes(job->key))
        queue->load--;
    return rv;
}

static bool gpu_can_take(const struct queue *queue, const struct queue_job *job)
{
    return some_kernel_takes(job->key) && queue->engines.state == GPU_RUNNING;
}

static struct dispatcher *dispatcher_of(struct queue *queue, const struct queue_job *job)
{
    return &queue->dispatchers[job->device->number];
}

/* A job whose key finds no room on the device stays with the CPU, as does one that no kernel takes. */
static bool hold_on_gpu(struct queue *queue, struct queue_job *job)
{
    struct device *device = job->device = engines_least_busy(&queue->engines);
    if ((job->refused = !device_enter(device)))
        return false;
    if (gpu_runs(device->gpu, GPU_KERNEL_NARROW, job->key->size) &&
        (job->held = device_hold_key(device, job->key)))
        return true;
    job->refused = engines_retire_if_faulty(&queue->engines, device);
    device_leave(device);
    return false;
}

static void release_from_gpu(struct queue *queue, const struct queue_job *job)
{
    gpu_key_release(job->held);
    if (!job->succeeded)
        engines_retire_if_faulty(&queue->engines, job->device);
    device_leave(job->device);
}

/* Ends a job that the GPU is done with, or never had. */
static CK_RV finish_job(struct queue *queue, const struct queue_job *job)
{
    struct engines *engines = &queue->engines;
    if (job->held)
        release_from_gpu(queue, job);
    if (job->succeeded)
        return CKR_OK;
    CK_RV rv = job->held || job->refused ? engines_allow_retry(engines) : CKR_OK;
    if (rv == CKR_OK)
        rv = engines_require(engines);
    return rv == CKR_OK ? engines_run_on_cpu(engines, job->key, job->in, job->out) : rv;
}

/* ---- The dispatcher lacks the wide tile, so a job that must run on that goes as a batch of one. */

struct single_request {
    const struct queue_job *job;
    CK_RV rv;
};

static CK_RV fill_single(void *context, size_t index, uint8_t *block)
{
    const struct single_request *request = context;
    (void)index;
    memcpy(block, request->job->in, request->job->key->block_bytes);
    return CKR_OK;
}

static void finish_single(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    struct single_request *request = context;
    (void)index;
    if ((request->rv = rv) == CKR_OK)
        memcpy(request->job->out, block, request->job->key->block_bytes);
}

static CK_RV run_as_batch(struct queue *queue, const struct queue_job *job)
{
    struct single_request request = { job, CKR_GENERAL_ERROR };
    const struct queue_batch batch = { 1, &job->key, false, fill_single, finish_single, &request };
    gpu_batch_run(&queue->engines, &batch, 0);
    return request.rv;
}

static bool dispatcher_may_run(const struct engines *engines)
{
    return engines->kernel != CONFIG_KERNEL_WIDE;
}

/* ---- Jobs */

CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    struct queue_job job = { .key = key, .in = in, .out = out };
    const CK_RV rv = engines_require(&queue->engines);
    if (rv != CKR_OK)
        return rv;

    const uint32_t load = count_in(queue, &job);
    engines_wait_for_turn(&queue->engines);
    if (gpu_can_take(queue, &job) && gpu_gains(&queue->engines, load)) {
        if (!dispatcher_may_run(&queue->engines))
            return count_out(queue, &job, run_as_batch(queue, &job));
        if (hold_on_gpu(queue, &job)) {
            struct dispatcher *dispatcher = dispatcher_of(queue, &job);
            job.blocking = !dispatcher_in_polling_mode(dispatcher, load);
            dispatcher_submit(dispatcher, &job);
            (job.blocking ? dispatcher_wait : dispatcher_wait_polling)(dispatcher, &job);
        }
    }
    return count_out(queue, &job, finish_job(queue, &job));
}

/* A core is done before a flight has left, so only the settings send a single one to the GPU. */
CK_RV queue_run_public(struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    if (queue->engines.engine != CONFIG_ENGINE_CUDA)
        return engines_run_public_on_cpu(&queue->engines, key, in, out);
    struct single_request request = { &(struct queue_job){ .key = key, .in = in, .out = out },
                                      CKR_GENERAL_ERROR };
    queue_run_batch(queue, &(struct queue_batch){ 1, &key, true, fill_single, finish_single, &request });
    return request.rv;
}

/* A caller that does not block has other work for its core, so a GPU that runs always gets the job. */
static bool send_without_blocking(struct queue *queue, struct queue_job *job)
{
    if (engines_require(&queue->engines) == CKR_OK && gpu_can_take(queue, job) &&
        dispatcher_may_run(&queue->engines) && hold_on_gpu(queue, job))
        dispatcher_submit(dispatcher_of(queue, job), job);
    return job->held;
}

void queue_submit(struct queue_job *job, struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    *job = (struct queue_job){ .key = key, .in = in, .out = out };
    count_in(queue, job);
    if (send_without_blocking(queue, job))
        dispatcher_poll(dispatcher_of(queue, job), job);
}

CK_RV queue_poll(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    if ((job->held || send_without_blocking(queue, job)) && !dispatcher_poll(dispatcher_of(queue, job), job))
        return CKR_PENDING;
    if (gpu_can_take(queue, job) && !dispatcher_may_run(&queue->engines))
        return count_out(queue, job, run_as_batch(queue, job));
    return count_out(queue, job, finish_job(queue, job));
}

void queue_cancel(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    if (job->held) {
        dispatcher_wait_polling(dispatcher_of(queue, job), job);
        release_from_gpu(queue, job);
    }
    count_out(queue, job, CKR_OK);
}

/* ---- Batches */

static void note_batch_demand(struct engines *engines, const struct queue_batch *batch)
{
    for (size_t i = 0; i < batch->count && engines->state == GPU_DORMANT; i++)
        if (batch->keys[i] && some_kernel_takes(batch->keys[i]))
            engines_note_demand(engines, batch->keys[i]->size, 1, batch->count > engines->cores);
}

void queue_run_batch(struct queue *queue, const struct queue_batch *batch)
{
    struct engines *engines = &queue->engines;
    if (batch->public_operation) {
        public_batch_run(engines, batch);
        return;
    }
    const CK_RV rv = engines_require(engines);
    if (rv != CKR_OK) {
        batch_refuse(batch, 0, rv);
        return;
    }

    size_t done = 0;
    note_batch_demand(engines, batch);
    if (engines_may_use_cpu(engines) && (engines->state != GPU_RUNNING || batch->count == 1))
        done = cpu_batch_run_all(engines, batch, batch->count > 1);
    if (done < batch->count)
        gpu_batch_run(engines, batch, done);
}

void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status)
{
    if (start_gpu)
        engines_start_gpu(&queue->engines);
    engines_get_status(&queue->engines, status);
}
