#include "queue/device.h"

#include "crypto/openssl/context.h"

#include <stdio.h>

enum { FAULTS_THAT_RETIRE = 3 };

void device_init(struct device *device, uint32_t number, struct gpu *gpu, const char *name)
{
    *device = (struct device){ .gpu = gpu, .number = number };
    snprintf(device->name, sizeof device->name, "%s", name);
    flight_pool_init(&device->pools[DEVICE_BULK], DEVICE_BULK_FLIGHTS);
    flight_pool_init(&device->pools[DEVICE_PUBLIC], DEVICE_PUBLIC_FLIGHTS);
}

static void free_bulk_flight(void *flight)
{
    gpu_flight_free(flight);
}

static void free_public_flight(void *flight)
{
    gpu_public_flight_free(flight);
}

void device_destroy(struct device *device)
{
    flight_pool_destroy(&device->pools[DEVICE_PUBLIC], free_public_flight);
    flight_pool_destroy(&device->pools[DEVICE_BULK], free_bulk_flight);
    gpu_close(device->gpu);
}

/* Of threads that make a key at the same time, one wins. */
static struct gpu_key *make_private_key(const struct device *device, struct queue_key *key)
{
    const struct gpu_numbers numbers = gpu_numbers_of(key->rsa);
    struct gpu_key *known = NULL, *made = gpu_key_new(&numbers);
    if (atomic_compare_exchange_strong(&key->on[device->number].private_key, &known, made))
        return made;
    gpu_key_free(made);
    return known;
}

struct gpu_key *device_hold_key(const struct device *device, struct queue_key *key)
{
    struct gpu_key *known = key->on[device->number].private_key;
    if (!known && !(known = make_private_key(device, key)))
        return NULL;
    if (gpu_key_hold_if_loaded(known))
        return known;
    crypto_context_enter();
    const bool held = gpu_key_hold(device->gpu, known);
    crypto_context_leave();
    return held ? known : NULL;
}

const struct gpu_public_key *device_public_key(const struct device *device, struct queue_key *key)
{
    struct gpu_public_key *known = key->on[device->number].public_key;
    if (known)
        return known;
    crypto_context_enter();
    struct gpu_public_key *made =
        gpu_public_key_new(device->gpu, rsa_key_part(key->rsa, RSA_N), rsa_key_part(key->rsa, RSA_E));
    crypto_context_leave();
    if (atomic_compare_exchange_strong(&key->on[device->number].public_key, &known, made))
        return made;
    gpu_public_key_free(made);
    return known;
}

const char *device_problem(const struct device *device)
{
    const char *failure = gpu_failure(device->gpu);
    return failure || device->faults < FAULTS_THAT_RETIRE ? failure : "the GPU keeps giving wrong results";
}
