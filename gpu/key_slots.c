/* Keys on the device: a bounded cache of slots. */
#include "common/log.h"
#include "common/memory.h"
#include "common/secret.h"
#include "crypto/rsa/key.h"
#include "gpu/device.h"
#include "gpu/rsa/key_image.h"

#include <string.h>

enum { RESIDENT = 1, HOLD = 2, MAX_EXPONENT_BITS = 64 };

struct gpu_numbers gpu_numbers_of(const struct rsa_key *rsa)
{
    return (struct gpu_numbers){ rsa_key_part(rsa, RSA_N),   rsa_key_part(rsa, RSA_E),
                                 rsa_key_part(rsa, RSA_P),   rsa_key_part(rsa, RSA_Q),
                                 rsa_key_part(rsa, RSA_DP),  rsa_key_part(rsa, RSA_DQ),
                                 rsa_key_part(rsa, RSA_QINV) };
}

uint32_t gpu_size_of(const struct gpu_numbers *numbers)
{
    if (!numbers->p || !numbers->q || BN_num_bits(numbers->e) > MAX_EXPONENT_BITS)
        return GPU_SIZES;
    const uint32_t p_bits = (uint32_t)BN_num_bits(numbers->p), q_bits = (uint32_t)BN_num_bits(numbers->q);
    uint32_t size = p_bits < GPU_MIN_PRIME_BITS || q_bits < GPU_MIN_PRIME_BITS ? GPU_SIZES : 0;
    while (size < GPU_SIZES && (p_bits > gpu_prime_bits(size) || q_bits > gpu_prime_bits(size)))
        size++;
    return size;
}

struct gpu_key *gpu_key_new(const struct gpu_numbers *numbers)
{
    struct gpu_key *key = memory_alloc_aligned(_Alignof(struct gpu_key), sizeof *key);
    if (!key)
        return NULL;
    *key = (struct gpu_key){ .numbers = *numbers, .size = gpu_size_of(numbers) };
    key->block_bytes = (uint32_t)BN_num_bytes(numbers->n);
    pthread_mutex_init(&key->loading, NULL);
    return key;
}

/* Overwrites a whole slot with the staging area. */
static bool upload_inlock(struct gpu *gpu, uint32_t slot)
{
    bool ok = driver_upload(gpu->driver, gpu->upload_stream, gpu->slots, slot * gpu->slot_bytes, gpu->staging,
                            gpu->slot_bytes);
    secret_wipe(gpu->staging, sizeof *gpu->staging);
    return ok;
}

static void vacate_inlock(struct gpu *gpu, uint32_t slot)
{
    gpu->owners[slot] = NULL;
    gpu->vacant[gpu->vacant_count++] = slot;
}

/* A driver that has failed can mostly still copy, and the key must not wait for the end of the context. */
static void wipe_inlock(struct gpu *gpu, uint32_t slot)
{
    if (!driver_wipe(gpu->driver, gpu->upload_stream, gpu->slots, slot * gpu->slot_bytes, gpu->staging,
                     gpu->slot_bytes))
        log_error("a key could not be wiped from the GPU: %s", gpu_failure(gpu));
    vacate_inlock(gpu, slot);
}

void gpu_key_free(struct gpu_key *key)
{
    if (!key)
        return;
    if (key->gpu) {
        recoder_forget(key);
        pthread_mutex_lock(&key->gpu->slot_lock);
        if (key->state & RESIDENT)
            wipe_inlock(key->gpu, key->slot);
        pthread_mutex_unlock(&key->gpu->slot_lock);
    }
    pthread_mutex_destroy(&key->loading);
    memory_free_aligned(key);
}

/* Takes the slot of a key that is neither held nor lately used. The caller overwrites it at once. */
static bool evict_inlock(struct gpu *gpu)
{
    for (uint32_t tries = 0; tries < 2 * GPU_SLOTS; tries++) {
        gpu->hand = (gpu->hand + 1) % GPU_SLOTS;
        struct gpu_key *key = gpu->owners[gpu->hand];
        uint32_t idle = RESIDENT;
        if (!atomic_exchange(&key->recent, false) && atomic_compare_exchange_strong(&key->state, &idle, 0)) {
            vacate_inlock(gpu, gpu->hand);
            return true;
        }
    }
    return false;
}

static bool install(struct gpu *gpu, struct gpu_key *key, const struct gpu_slot *image)
{
    pthread_mutex_lock(&gpu->slot_lock);
    bool ok = !gpu_failure(gpu) && (gpu->vacant_count || evict_inlock(gpu));
    if (ok) {
        if (!key->gpu) /* the recoder may be reading it */
            key->gpu = gpu;
        key->recoded = false;
        key->wide_requests = 0;
        key->slot = gpu->vacant[--gpu->vacant_count];
        gpu->owners[key->slot] = key;
        *gpu->staging = *image;
        gpu->staging->serial = key->serial = ++gpu->last_serial;
        if ((ok = upload_inlock(gpu, key->slot)))
            key->state |= RESIDENT;
        else
            wipe_inlock(gpu, key->slot);
    }
    pthread_mutex_unlock(&gpu->slot_lock);
    return ok;
}

static bool load(struct gpu *gpu, struct gpu_key *key)
{
    pthread_mutex_lock(&key->loading);
    bool ok = key->state & RESIDENT;
    if (!ok) {
        struct gpu_slot *image = secret_alloc(sizeof *image);
        ok = image && key_image_build(gpu->families, &gpu->classes[key->size], &key->numbers, image) &&
             install(gpu, key, image);
        secret_free(image);
    }
    pthread_mutex_unlock(&key->loading);
    return ok;
}

/* Flights under way read only the plain schedules, which stay as they are. */
bool gpu_key_store_recoded(struct gpu_key *key, const struct wide_schedule schedules[2])
{
    struct gpu *gpu = key->gpu;
    struct wide_schedule *staged = gpu->staging->schedules[1];
    const size_t bytes = 2 * sizeof *staged, offset = offsetof(struct gpu_slot, schedules[1]);
    pthread_mutex_lock(&gpu->slot_lock);
    if (key->state & RESIDENT && !key->recoded && !gpu_failure(gpu)) {
        memcpy(staged, schedules, bytes);
        key->recoded = driver_upload(gpu->driver, gpu->upload_stream, gpu->slots,
                                     key->slot * gpu->slot_bytes + offset, staged, bytes);
        secret_wipe(staged, bytes);
    }
    const bool stored = key->state & RESIDENT && key->recoded;
    pthread_mutex_unlock(&gpu->slot_lock);
    return stored;
}

bool gpu_key_hold(struct gpu *gpu, struct gpu_key *key)
{
    key->state += HOLD;
    key->recent = true;
    if (load(gpu, key))
        return true;
    gpu_key_release(key);
    return false;
}

bool gpu_key_hold_if_loaded(struct gpu_key *key)
{
    const bool loaded = atomic_fetch_add(&key->state, HOLD) & RESIDENT;
    if (!key->recent)
        key->recent = true;
    if (!loaded)
        gpu_key_release(key);
    return loaded;
}

void gpu_key_release(struct gpu_key *key)
{
    key->state -= HOLD;
}
