#include "queue/key.h"

#include <stdlib.h>

/* The nominal times need only be in proportion within a lane: queue/costs.c scales them by what it measures.
 */
static void describe_private(struct queue_key *key)
{
    const float length = (float)rsa_key_bits(key->material) / 2048;
    key->request_bytes = key->result_bytes = (uint32_t)rsa_key_size(key->material);
    key->nominal_time = 500000 * length * length * length;
}

static void describe_public(struct queue_key *key)
{
    const float length = (float)rsa_key_bits(key->material) / 2048;
    const int products = BN_num_bits(rsa_key_part(key->material, RSA_E)) + 3;
    key->request_bytes = key->result_bytes = (uint32_t)rsa_key_size(key->material);
    key->nominal_time = 1000 * (float)products * length * length;
}

static CK_RV run_private(const void *material, const uint8_t *in, uint8_t *out)
{
    return rsa_key_private(material, in, out);
}

static CK_RV run_public(const void *material, const uint8_t *in, uint8_t *out)
{
    return rsa_key_public(material, in, out);
}

const struct algorithm algorithms[QUEUE_ALGORITHMS] = {
    [QUEUE_RSA_PRIVATE] = { &gpu_rsa_private, describe_private, run_private },
    [QUEUE_RSA_PUBLIC] = { &gpu_rsa_public, describe_public, run_public },
};

struct queue_key *queue_key_make(enum queue_algorithm algorithm, const void *material,
                                 enum config_engine engine, uint32_t devices)
{
    const struct gpu_algorithm *gpu = algorithms[algorithm].gpu;
    struct queue_key *key = calloc(1, sizeof *key + devices * sizeof *key->on);
    if (!key)
        return NULL;
    key->material = material;
    key->algorithm = algorithm;
    key->needs_engine = engine != CONFIG_ENGINE_OPENCL || gpu->portable;
    const uint32_t size = key->needs_engine ? gpu->size_of(material) : GPU_SIZES;
    key->lane = size < GPU_SIZES ? algorithm * GPU_SIZES + size : QUEUE_LANES;
    algorithms[algorithm].describe(key);
    return key;
}
