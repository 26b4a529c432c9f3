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
    pthread_rwlock_init(&device->freeing, NULL);
    pthread_mutex_init(&device->lock, NULL);
    flight_pool_init(&device->pools[GPU_FLIGHT_BULK], DEVICE_BULK_FLIGHTS);
    flight_pool_init(&device->pools[GPU_FLIGHT_SHORT], DEVICE_SHORT_FLIGHTS);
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

/* Freeing can take milliseconds, and a key's first job needs the lock. */
static void forget(struct device *device, struct device_key *key)
{
    if (!key->form)
        return;
    pthread_mutex_lock(&device->lock);
    LIST_REMOVE(key, place);
    pthread_mutex_unlock(&device->lock);
    key->algorithm->key_free(atomic_exchange(&key->form, NULL));
}

void device_forget_key(struct device *device, struct queue_key *key)
{
    pthread_rwlock_rdlock(&device->freeing);
    forget(device, &key->on[device->number]);
    pthread_rwlock_unlock(&device->freeing);
}

bool device_vacate(struct device *device)
{
    if (device->users || !flight_pool_empty(&device->pools[GPU_FLIGHT_SHORT]) ||
        !flight_pool_empty(&device->pools[GPU_FLIGHT_BULK]))
        return false;
    pthread_rwlock_wrlock(&device->freeing);
    while (!LIST_EMPTY(&device->keys))
        forget(device, LIST_FIRST(&device->keys));
    pthread_rwlock_unlock(&device->freeing);
    gpu_close(device->gpu);
    device->gpu = NULL;
    return true;
}

void device_destroy(struct device *device)
{
    device_vacate(device);
    flight_pool_destroy(&device->pools[GPU_FLIGHT_SHORT]);
    flight_pool_destroy(&device->pools[GPU_FLIGHT_BULK]);
    pthread_mutex_destroy(&device->lock);
    pthread_rwlock_destroy(&device->freeing);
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

bool device_runs_lane(const struct device *device, uint32_t lane)
{
    const enum gpu_kernel kernel = lane_algorithm(lane)->first_kernel;
    if (gpu_runs(device->gpu, kernel, lane_size(lane)))
        return true;
    crypto_context_enter();
    gpu_load_kernel(device->gpu, kernel);
    crypto_context_leave();
    return gpu_runs(device->gpu, kernel, lane_size(lane));
}

/* Of threads that make a key's form at the same time, one wins. */
static void *make_form(struct device *device, struct queue_key *key)
{
    const struct gpu_algorithm *algorithm = lane_algorithm(key->lane);
    struct device_key *here = &key->on[device->number];
    crypto_context_enter();
    void *made = algorithm->key_new(device->gpu, key->material);
    crypto_context_leave();
    pthread_mutex_lock(&device->lock);
    if (made && !here->form) {
        here->algorithm = algorithm;
        LIST_INSERT_HEAD(&device->keys, here, place);
        made = atomic_exchange(&here->form, made);
    }
    pthread_mutex_unlock(&device->lock);
    if (made)
        algorithm->key_free(made);
    return here->form;
}

void *device_hold_key(struct device *device, struct queue_key *key)
{
    const struct gpu_algorithm *algorithm = algorithms[key->algorithm].gpu;
    void *form = key->on[device->number].form;
    if (!form && !(form = make_form(device, key)))
        return NULL;
    if (!algorithm->key_hold || algorithm->key_hold_if_loaded(form))
        return form;
    crypto_context_enter();
    const bool held = algorithm->key_hold(device->gpu, form);
    crypto_context_leave();
    return held ? form : NULL;
}

void device_release_key(const struct device *device, const struct queue_key *key)
{
    const struct device_key *here = &key->on[device->number];
    if (here->algorithm->key_release)
        here->algorithm->key_release(here->form);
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
