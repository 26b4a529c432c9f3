#include "queue/device.h"

#include "crypto/openssl/context.h"

#include <stdio.h>

enum { FAULTS_THAT_RETIRE = 3 };

struct gpu_numbers unit_numbers_of(const struct rsa_key *rsa)
{
    return (struct gpu_numbers){ rsa_key_part(rsa, RSA_N),   rsa_key_part(rsa, RSA_E),
                                 rsa_key_part(rsa, RSA_P),   rsa_key_part(rsa, RSA_Q),
                                 rsa_key_part(rsa, RSA_DP),  rsa_key_part(rsa, RSA_DQ),
                                 rsa_key_part(rsa, RSA_QINV) };
}

void unit_init(struct unit *unit, uint32_t number, struct gpu *gpu, const char *device)
{
    *unit = (struct unit){ .gpu = gpu, .number = number };
    snprintf(unit->device, sizeof unit->device, "%s", device);
    flight_pool_init(&unit->pools[UNIT_BULK], UNIT_BULK_FLIGHTS);
    flight_pool_init(&unit->pools[UNIT_PUBLIC], UNIT_PUBLIC_FLIGHTS);
}

static void free_bulk_flight(void *flight)
{
    gpu_flight_free(flight);
}

static void free_public_flight(void *flight)
{
    gpu_public_flight_free(flight);
}

void unit_destroy(struct unit *unit)
{
    flight_pool_destroy(&unit->pools[UNIT_PUBLIC], free_public_flight);
    flight_pool_destroy(&unit->pools[UNIT_BULK], free_bulk_flight);
    gpu_close(unit->gpu);
}

/* Of threads that make a key at the same time, one wins. */
static struct gpu_key *make_private_key(const struct unit *unit, struct queue_key *key)
{
    const struct gpu_numbers numbers = unit_numbers_of(key->rsa);
    struct gpu_key *known = NULL, *made = gpu_key_new(&numbers);
    if (atomic_compare_exchange_strong(&key->on[unit->number].private_key, &known, made))
        return made;
    gpu_key_free(made);
    return known;
}

struct gpu_key *unit_hold_key(const struct unit *unit, struct queue_key *key)
{
    struct gpu_key *known = key->on[unit->number].private_key;
    if (!known && !(known = make_private_key(unit, key)))
        return NULL;
    if (gpu_key_hold_if_loaded(known))
        return known;
    crypto_library_enter();
    const bool held = gpu_key_hold(unit->gpu, known);
    crypto_library_leave();
    return held ? known : NULL;
}

const struct gpu_public_key *unit_public_key(const struct unit *unit, struct queue_key *key)
{
    struct gpu_public_key *known = key->on[unit->number].public_key;
    if (known)
        return known;
    crypto_library_enter();
    struct gpu_public_key *made =
        gpu_public_key_new(unit->gpu, rsa_key_part(key->rsa, RSA_N), rsa_key_part(key->rsa, RSA_E));
    crypto_library_leave();
    if (atomic_compare_exchange_strong(&key->on[unit->number].public_key, &known, made))
        return made;
    gpu_public_key_free(made);
    return known;
}

const char *unit_flaw(const struct unit *unit)
{
    const char *failure = gpu_failure(unit->gpu);
    return failure || unit->faults < FAULTS_THAT_RETIRE ? failure : "the GPU keeps giving wrong results";
}
