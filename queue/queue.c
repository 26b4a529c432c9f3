/* The queue's entry points, and the choice of engine for each piece of work. */
#include "queue/queue.h"

#include "queue/cpu_batch.h"
#include "queue/dispatcher.h"
#include "queue/gpu_batch.h"
#include "queue/public_batch.h"

#include <stdlib.h>
#include <string.h>

/* With more jobs than this to a core, cores do more by waking the GPU's callers promptly than by signing. */
enum { JOBS_PER_CORE_FOR_GPU_ALONE = 2 };

struct queue {
    struct engines engines;
    struct dispatcher dispatcher;
    struct flight_pool bulk_flights, public_flights;
    CACHE_ALIGNED _Atomic uint32_t load; /* single jobs under way that a GPU could take */
};

CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **out)
{
    struct queue *queue = *out = aligned_alloc(_Alignof(struct queue), sizeof *queue);
    if (!queue)
        return CKR_HOST_MEMORY;
    engines_init(&queue->engines, config, may_create_threads);
    dispatcher_init(&queue->dispatcher, &queue->engines);
    flight_pool_init(&queue->bulk_flights, BULK_FLIGHTS);
    public_flights_init(&queue->public_flights);
    atomic_init(&queue->load, 0);
    return CKR_OK;
}

void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    public_flights_destroy(&queue->public_flights);
    flight_pool_destroy(&queue->bulk_flights, gpu_batch_free_flight);
    dispatcher_destroy(&queue->dispatcher);
    engines_destroy(&queue->engines);
    free(queue);
}

CK_RV queue_key_new(struct queue *queue, const struct rsa_key *rsa, struct queue_key **out)
{
    const struct gpu_numbers numbers = { rsa_key_part(rsa, RSA_N),   rsa_key_part(rsa, RSA_E),
                                         rsa_key_part(rsa, RSA_P),   rsa_key_part(rsa, RSA_Q),
                                         rsa_key_part(rsa, RSA_DP),  rsa_key_part(rsa, RSA_DQ),
                                         rsa_key_part(rsa, RSA_QINV) };
    struct queue_key *key = *out = malloc(sizeof *key);
    if (!key)
        return CKR_HOST_MEMORY;
    *key = (struct queue_key){ .queue = queue,
                               .rsa = rsa,
                               .size = gpu_size_of(&numbers),
                               .block_bytes = (uint32_t)rsa_key_size(rsa),
                               .public_size = gpu_public_size_of(numbers.n, numbers.e) };
    if (key->size == GPU_SIZES || (key->gpu = gpu_key_new(&numbers)))
        return CKR_OK;
    free(key);
    *out = NULL;
    return CKR_HOST_MEMORY;
}

void queue_key_free(struct queue_key *key)
{
    if (!key)
        return;
    gpu_key_free(key->gpu);
    gpu_public_key_free(key->gpu_public);
    free(key);
}

/*
 * A core answers sooner than the GPU, so a caller that can have one to itself uses it. Past that the GPU
 * takes the surplus, and one core is left to the dispatcher's driver.
 */
static bool gpu_gains(const struct engines *engines, uint32_t load)
{
    if (engines->engine != CONFIG_ENGINE_AUTO || load > JOBS_PER_CORE_FOR_GPU_ALONE * engines->cores)
        return true;
    return load > engines->cores && engines->cpu_busy + 1 >= engines->cores;
}

/* Counts a new job in, and returns the load with it. */
static uint32_t admit(struct queue *queue, const struct queue_job *job)
{
    if (!job->key->gpu)
        return 0;
    const uint32_t load = ++queue->load;
    engines_note_demand(&queue->engines, job->key->size, 1, load > queue->engines.cores);
    return load;
}

static CK_RV dismiss(struct queue *queue, const struct queue_job *job, CK_RV rv)
{
    if (job->key->gpu)
        queue->load--;
    return rv;
}

static bool gpu_can_take(const struct queue *queue, const struct queue_job *job)
{
    return job->key->gpu && queue->engines.state == GPU_RUNNING;
}

/* A job whose key finds no room on the device stays with the CPU, as does one that no kernel takes. */
static void offer_to_gpu(struct queue *queue, struct queue_job *job)
{
    if ((job->on_gpu = engines_hold_key(&queue->engines, job->key->gpu)))
        dispatcher_submit(&queue->dispatcher, job);
}

/* Ends a job that the GPU is done with, or never had. */
static CK_RV conclude(struct queue *queue, const struct queue_job *job)
{
    struct engines *engines = &queue->engines;
    CK_RV rv = CKR_OK;
    if (job->on_gpu) {
        gpu_key_release(job->key->gpu);
        if (job->succeeded)
            return CKR_OK;
    }
    if (job->on_gpu || (engines->state == GPU_RUNNING && gpu_failure(engines->gpu)))
        rv = engines_allow_retry(engines);
    if (rv == CKR_OK)
        rv = engines_require(engines);
    return rv == CKR_OK ? engines_run_on_cpu(engines, job->key, job->in, job->out) : rv;
}

/* ---- The dispatcher has the narrow tile alone, so a job that must run on another goes as a batch of one. */

struct lone_request {
    const struct queue_job *job;
    CK_RV rv;
};

static CK_RV fill_lone(void *context, size_t index, uint8_t *block)
{
    const struct lone_request *request = context;
    (void)index;
    memcpy(block, request->job->in, request->job->key->block_bytes);
    return CKR_OK;
}

static void finish_lone(void *context, size_t index, CK_RV rv, const uint8_t *block)
{
    struct lone_request *request = context;
    (void)index;
    if ((request->rv = rv) == CKR_OK)
        memcpy(request->job->out, block, request->job->key->block_bytes);
}

static CK_RV run_as_batch(struct queue *queue, const struct queue_job *job)
{
    struct lone_request request = { job, CKR_GENERAL_ERROR };
    const struct queue_batch batch = { 1, &job->key, false, fill_lone, finish_lone, &request };
    gpu_batch_run(&queue->engines, &queue->bulk_flights, &batch, 0);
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

    const uint32_t load = admit(queue, &job);
    engines_wait_for_turn(&queue->engines);
    if (gpu_can_take(queue, &job) && gpu_gains(&queue->engines, load)) {
        if (!dispatcher_may_run(&queue->engines))
            return dismiss(queue, &job, run_as_batch(queue, &job));
        job.blocking = !dispatcher_is_crowded(&queue->dispatcher, load);
        offer_to_gpu(queue, &job);
    }
    if (job.on_gpu)
        (job.blocking ? dispatcher_wait : dispatcher_wait_in_crowd)(&queue->dispatcher, &job);
    return dismiss(queue, &job, conclude(queue, &job));
}

/* A core is done before a flight has left, so only the settings send a single one to the GPU. */
CK_RV queue_run_public(struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    if (queue->engines.engine != CONFIG_ENGINE_CUDA)
        return engines_run_public_on_cpu(&queue->engines, key, in, out);
    struct lone_request request = { &(struct queue_job){ .key = key, .in = in, .out = out },
                                    CKR_GENERAL_ERROR };
    queue_run_batch(queue, &(struct queue_batch){ 1, &key, true, fill_lone, finish_lone, &request });
    return request.rv;
}

/* A caller that does not block has other work for its core, so a GPU that runs always gets the job. */
static bool send_without_blocking(struct queue *queue, struct queue_job *job)
{
    if (engines_require(&queue->engines) == CKR_OK && gpu_can_take(queue, job) &&
        dispatcher_may_run(&queue->engines))
        offer_to_gpu(queue, job);
    return job->on_gpu;
}

void queue_submit(struct queue_job *job, struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    struct queue *queue = key->queue;
    *job = (struct queue_job){ .key = key, .in = in, .out = out };
    admit(queue, job);
    if (send_without_blocking(queue, job))
        dispatcher_poll(&queue->dispatcher, job);
}

CK_RV queue_poll(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    if ((job->on_gpu || send_without_blocking(queue, job)) && !dispatcher_poll(&queue->dispatcher, job))
        return CKR_PENDING;
    if (gpu_can_take(queue, job) && !dispatcher_may_run(&queue->engines))
        return dismiss(queue, job, run_as_batch(queue, job));
    return dismiss(queue, job, conclude(queue, job));
}

void queue_cancel(struct queue_job *job)
{
    struct queue *queue = job->key->queue;
    if (job->on_gpu) {
        dispatcher_wait_in_crowd(&queue->dispatcher, job);
        gpu_key_release(job->key->gpu);
    }
    dismiss(queue, job, CKR_OK);
}

/* ---- Batches */

static void note_batch_demand(struct engines *engines, const struct queue_batch *batch)
{
    for (size_t i = 0; i < batch->count && engines->state == GPU_DORMANT; i++)
        if (batch->keys[i] && batch->keys[i]->gpu)
            engines_note_demand(engines, batch->keys[i]->size, 1, batch->count > engines->cores);
}

void queue_run_batch(struct queue *queue, const struct queue_batch *batch)
{
    struct engines *engines = &queue->engines;
    if (batch->public_operation) {
        public_batch_run(engines, &queue->public_flights, batch);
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
        gpu_batch_run(engines, &queue->bulk_flights, batch, done);
}

void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status)
{
    if (start_gpu)
        engines_start_gpu(&queue->engines);
    engines_get_status(&queue->engines, status);
}
