#include "queue/queue.h"

#include <stdatomic.h>
#include <stdlib.h>

struct queue {
    _Atomic uint64_t cpu_operations;
};

struct queue_key {
    struct queue *queue;
    const struct rsa_key *rsa;
};

CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **queue)
{
    (void)may_create_threads;
    if (config->engine != CONFIG_ENGINE_AUTO && config->engine != CONFIG_ENGINE_CPU)
        return fail(CKR_DEVICE_ERROR, "GPUHSM_ENGINE names an engine that this build lacks");
    *queue = calloc(1, sizeof **queue);
    return *queue ? CKR_OK : CKR_HOST_MEMORY;
}

void queue_close(struct queue *queue)
{
    free(queue);
}

CK_RV queue_key_new(struct queue *queue, const struct rsa_key *rsa, struct queue_key **key)
{
    if (!(*key = malloc(sizeof **key)))
        return CKR_HOST_MEMORY;
    **key = (struct queue_key){ queue, rsa };
    return CKR_OK;
}

void queue_key_free(struct queue_key *key)
{
    free(key);
}

CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out)
{
    key->queue->cpu_operations++;
    return rsa_key_private(key->rsa, in, out);
}

void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status)
{
    (void)start_gpu;
    *status = (struct queue_status){ .engine = "cpu", .cpu_operations = queue->cpu_operations };
}
