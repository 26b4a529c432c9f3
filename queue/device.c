#include "queue/device.h"

#include "common/clock.h"
#include "crypto/openssl/context.h"

#include <stdio.h>
#include <sys/param.h>

/* A device is retired when it has this many faults to its name. One is forgotten in each period. */
enum { FAULTS_THAT_RETIRE = 3 };
#define FAULT_PERIOD (600 * SECONDS)

void device_init(struct device *device, uint32_t number)
{
    *device = (struct device){ .number = number, .retired = true };
    pthread_mutex_init(&device->lock, NULL);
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

void device_install(struct device *device, struct gpu *gpu, uint32_t index, const char *name)
{
    device->gpu = gpu;
    device->index = index;
    device->generation++;
    device->faults_forgotten_at = 0;
    device->has_had_fault = device->keeps_failing = false;
    snprintf(device->name, sizeof device->name, "%s", name);
    device->retired = false;
}

static void forget_inlock(struct device_key *key)
{
    if (key->private_key || key->public_key)
        LIST_REMOVE(key, place);
    gpu_key_free(atomic_exchange(&key->private_key, NULL));
    gpu_public_key_free(atomic_exchange(&key->public_key, NULL));
}

void device_forget_key(struct device *device, struct queue_key *key)
{
    pthread_mutex_lock(&device->lock);
    forget_inlock(&key->on[device->number]);
    pthread_mutex_unlock(&device->lock);
}

bool device_vacate(struct device *device)
{
    if (device->users || !flight_pool_empty(&device->pools[DEVICE_PUBLIC], free_public_flight) ||
        !flight_pool_empty(&device->pools[DEVICE_BULK], free_bulk_flight))
        return false;
    pthread_mutex_lock(&device->lock);
    while (!LIST_EMPTY(&device->keys))
        forget_inlock(LIST_FIRST(&device->keys));
    pthread_mutex_unlock(&device->lock);
    gpu_close(device->gpu);
    device->gpu = NULL;
    return true;
}

void device_destroy(struct device *device)
{
    device_vacate(device);
    flight_pool_destroy(&device->pools[DEVICE_PUBLIC]);
    flight_pool_destroy(&device->pools[DEVICE_BULK]);
    pthread_mutex_destroy(&device->lock);
}

bool device_enter(struct device *device)
{
    device->users++;
    if (!device->retired)
        return true;
    device_leave(device);
    return false;
}

void device_leave(struct device *device)
{
    device->users--;
}

/* Gives the key the parts that it lacks, and frees the rest: of threads that make one at once, one wins. */
static void adopt(struct device *device, struct device_key *key, struct gpu_key *private_key,
                  struct gpu_public_key *public_key)
{
    pthread_mutex_lock(&device->lock);
    if (!key->private_key && !key->public_key && (private_key || public_key))
        LIST_INSERT_HEAD(&device->keys, key, place);
    if (!key->private_key)
        private_key = atomic_exchange(&key->private_key, private_key);
    if (!key->public_key)
        public_key = atomic_exchange(&key->public_key, public_key);
    pthread_mutex_unlock(&device->lock);
    gpu_key_free(private_key);
    gpu_public_key_free(public_key);
}

struct gpu_key *device_hold_key(struct device *device, struct queue_key *key)
{
    struct device_key *here = &key->on[device->number];
    if (!here->private_key) {
        const struct gpu_numbers numbers = gpu_numbers_of(key->rsa);
        adopt(device, here, gpu_key_new(&numbers), NULL);
    }
    struct gpu_key *known = here->private_key;
    if (!known)
        return NULL;
    if (gpu_key_hold_if_loaded(known))
        return known;
    crypto_context_enter();
    const bool held = gpu_key_hold(device->gpu, known);
    crypto_context_leave();
    return held ? known : NULL;
}

const struct gpu_public_key *device_public_key(struct device *device, struct queue_key *key)
{
    struct device_key *here = &key->on[device->number];
    if (!here->public_key) {
        crypto_context_enter();
        adopt(device, here, NULL,
              gpu_public_key_new(device->gpu, rsa_key_part(key->rsa, RSA_N), rsa_key_part(key->rsa, RSA_E)));
        crypto_context_leave();
    }
    return here->public_key;
}

void device_note_fault(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    const uint64_t now = clock_now_coarse();
    device->faults_forgotten_at = MAX(device->faults_forgotten_at, now) + FAULT_PERIOD;
    device->has_had_fault = true;
    if (device->faults_forgotten_at - now > (FAULTS_THAT_RETIRE - 1) * FAULT_PERIOD)
        device->keeps_failing = true;
    pthread_mutex_unlock(&device->lock);
}

const char *device_problem(const struct device *device)
{
    const char *failure = gpu_failure(device->gpu);
    return failure || !device->keeps_failing ? failure : "the GPU keeps giving wrong results";
}
