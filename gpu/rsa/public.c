#include "gpu/rsa/public.h"

#include "common/clock.h"
#include "common/secret.h"
#include "gpu/completion.h"
#include "gpu/device.h"
#include "gpu/rsa/public_family.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_EXPONENT_BITS = 64 };

#define POLL_INTERVAL (20 * MICROSECONDS)

struct gpu_public_key {
    uint64_t terms; /* its part of a receipt */
    uint32_t block_bytes;
    uint32_t words[];
};

struct request {
    uint64_t terms; /* of its receipt, without the result's */
    uint32_t block_bytes;
};

struct gpu_public_flight {
    struct gpu *gpu;
    size_t room;
    struct completion completion;
    struct public_launch launch;
    uint32_t *keys, *key_numbers, *inputs, *results; /* the host's view of the launch's arrays */

    uint32_t size, capacity, key_count;
    const struct gpu_public_key *last_key;
    struct request requests[];
};

/* ---- The family */

bool public_load(struct driver *driver, void *module, uint32_t size, struct gpu_program *program)
{
    const struct driver_kernel kernel = { NULL, PUBLIC_THREADS, public_shared_bytes(size) };
    return family_add_stage(driver, module, "public", size, program,
                            (struct gpu_stage){ kernel, public_requests(size), false });
}

static bool draw_factors(struct gpu *gpu)
{
    struct driver *driver = gpu->driver;
    if (gpu->random(&gpu->public_factors, sizeof gpu->public_factors) != CKR_OK ||
        !(gpu->public_factors_on_device = driver->calls->alloc(driver, sizeof gpu->public_factors)))
        return false;
    pthread_mutex_lock(&gpu->slot_lock);
    const bool ok = driver_upload(driver, gpu->upload_stream, gpu->public_factors_on_device, 0,
                                  &gpu->public_factors, sizeof gpu->public_factors);
    pthread_mutex_unlock(&gpu->slot_lock);
    return ok;
}

const char *public_start(struct gpu *gpu, enum gpu_kernel kernel)
{
    (void)kernel;
    return draw_factors(gpu) ? public_self_test(gpu) : "out of memory or of random numbers";
}

/* The others have a double-precision unit for every 32 or 64 single-precision ones. */
bool gpu_public_is_fast(const struct gpu *gpu)
{
    const int capability = gpu->driver->capability;
    return gpu_has_kernel(gpu, GPU_KERNEL_PUBLIC) &&
           (capability == 80 || capability == 90 || capability == 100);
}

/* ---- Keys */

/* Secret: the words, whose count is a multiple of 4. The inner loop has a fixed length to be vectorised. */
static uint64_t sum_terms(const uint32_t *words, const uint32_t *factors, size_t count)
{
    uint64_t sums[4] = { 0 };
    for (size_t at = 0; at < count; at += 4)
        for (size_t i = 0; i < 4; i++)
            sums[i] += (uint64_t)words[at + i] * factors[at + i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

uint32_t gpu_public_size_of(const BIGNUM *n, const BIGNUM *e)
{
    if (!BN_is_odd(n) || !BN_is_odd(e) || BN_is_one(e) || BN_num_bits(e) > MAX_EXPONENT_BITS)
        return GPU_SIZES;
    uint32_t size = 0;
    while (size < GPU_SIZES && (uint32_t)BN_num_bits(n) > 32 * gpu_block_words(size))
        size++;
    return size;
}

/* CUDA's hosts are all little-endian. */
bool public_key_image(uint32_t size, const BIGNUM *n, const BIGNUM *e, uint32_t *image)
{
    const int bytes = 4 * (int)gpu_block_words(size);
    const uint32_t limbs = public_limbs(size);
    uint8_t *at = (uint8_t *)image;
    BN_CTX *context = BN_CTX_new();
    BIGNUM *square = BN_new();
    const bool ok = context && square && BN_set_bit(square, (int)(2 * limbs * sdpf_limb_bits(limbs))) &&
                    BN_mod(square, square, n, context) && BN_bn2lebinpad(n, at, bytes) > 0 &&
                    BN_bn2lebinpad(square, at + bytes, bytes) > 0 &&
                    BN_bn2lebinpad(e, at + bytes + bytes, 4 * PUBLIC_EXPONENT_WORDS) > 0;
    BN_free(square);
    BN_CTX_free(context);
    return ok;
}

struct gpu_public_key *gpu_public_key_new(const struct gpu *gpu, const BIGNUM *n, const BIGNUM *e)
{
    const uint32_t size = gpu_public_size_of(n, e), words = public_key_words(size);
    struct gpu_public_key *key = malloc(sizeof *key + words * sizeof *key->words);
    if (!key || !public_key_image(size, n, e, key->words)) {
        free(key);
        return NULL;
    }
    key->terms = sum_terms(key->words, gpu->public_factors.key, words);
    key->block_bytes = (uint32_t)BN_num_bytes(n);
    return key;
}

void gpu_public_key_free(struct gpu_public_key *key)
{
    free(key);
}

void gpu_public_key_prefetch(const struct gpu_public_key *key, uint32_t size)
{
    for (size_t at = 0; key && at < sizeof *key + sizeof *key->words * public_key_words(size); at += 64)
        __builtin_prefetch((const char *)key + at);
}

/* ---- Flights */

/* The smallest class needs the most of each array for its share of the room. */
struct gpu_public_flight *gpu_public_flight_new(struct gpu *gpu, size_t room)
{
    const size_t results_at = room * 4 * gpu_block_words(0), keys_at = 2 * results_at;
    const size_t receipts_at = keys_at + room * 4 * public_key_words(0);
    const size_t key_numbers_at = receipts_at + room * 8 * PUBLIC_TWINS;
    struct driver *driver = gpu->driver;
    struct gpu_public_flight *flight = calloc(1, sizeof *flight + room * sizeof *flight->requests);
    uint64_t address;
    uint8_t *memory = flight ? driver_alloc_pinned(driver, key_numbers_at + room * 4, &address) : NULL;
    if (!memory || !completion_init(&flight->completion, driver, memory + receipts_at)) {
        free(flight);
        return NULL;
    }
    flight->gpu = gpu;
    flight->room = room;
    flight->inputs = (uint32_t *)memory;
    flight->results = (uint32_t *)(memory + results_at);
    flight->keys = (uint32_t *)(memory + keys_at);
    flight->key_numbers = (uint32_t *)(memory + key_numbers_at);
    flight->launch = (struct public_launch){ .keys = address + keys_at,
                                             .key_numbers = address + key_numbers_at,
                                             .inputs = address,
                                             .results = address + results_at,
                                             .receipts = address + receipts_at,
                                             .factors = gpu->public_factors_on_device };
    return flight;
}

/* The driver's share goes with the context, as a private flight's does. */
void gpu_public_flight_free(struct gpu_public_flight *flight)
{
    free(flight);
}

size_t gpu_public_flight_begin(struct gpu_public_flight *flight, uint32_t size)
{
    flight->size = size;
    return flight->capacity = (uint32_t)flight->room * gpu_block_words(0) / gpu_block_words(size);
}

void gpu_public_flight_add(struct gpu_public_flight *flight, const struct gpu_public_key *key,
                           const uint8_t *block)
{
    const size_t index = flight->launch.count++, words = gpu_block_words(flight->size);
    if (key != flight->last_key) {
        const size_t key_words = public_key_words(flight->size);
        memcpy(flight->keys + flight->key_count++ * key_words, key->words, 4 * key_words);
        flight->last_key = key;
    }
    flight->key_numbers[index] = flight->key_count - 1;

    /* A short modulus sits at the end of its class's block, after the zeros that the last flight left. */
    uint32_t *input = flight->inputs + index * words;
    memcpy((uint8_t *)(input + words) - key->block_bytes, block, key->block_bytes);
    flight->requests[index] =
        (struct request){ key->terms + sum_terms(input, flight->gpu->public_factors.input, words),
                          key->block_bytes };
}

void gpu_public_flight_run(struct gpu_public_flight *flight)
{
    struct driver *driver = flight->gpu->driver;
    const struct gpu_stage *stage = flight->gpu->programs[GPU_KERNEL_PUBLIC][flight->size].stages;
    const uint32_t count = flight->launch.count, blocks = (count + stage->numbers - 1) / stage->numbers;
    /* Small flights have a caller who waits for little else. Full ones must not starve bulk signing. */
    const bool launched =
        driver->calls->launch(driver, flight->completion.stream, &stage->kernel, PUBLIC_TWINS * blocks,
                              count < flight->capacity / 2, &flight->launch);
    completion_expect(&flight->completion, PUBLIC_TWINS * count, launched);
    while (completion_poll(&flight->completion) == GPU_FLIGHT_UNDER_WAY)
        clock_sleep(POLL_INTERVAL);
}

const uint8_t *gpu_public_flight_result(const struct gpu_public_flight *flight, size_t index)
{
    const size_t words = gpu_block_words(flight->size);
    const uint32_t *result = flight->results + index * words;
    const uint64_t receipt = completion_receipt(&flight->completion, PUBLIC_TWINS * index);
    const uint64_t twins = completion_receipt(&flight->completion, PUBLIC_TWINS * index + 1);
    const uint64_t terms =
        flight->requests[index].terms + sum_terms(result, flight->gpu->public_factors.result, words);
    if (receipt != (terms | 1) || twins != receipt)
        return NULL;
    return (const uint8_t *)(result + words) - flight->requests[index].block_bytes;
}

void gpu_public_flight_end(struct gpu_public_flight *flight)
{
    const size_t bytes = (size_t)flight->launch.count * 4 * gpu_block_words(flight->size);
    secret_wipe(flight->inputs, bytes);
    secret_wipe(flight->results, bytes); /* a faulty one may betray its plaintext */
    secret_wipe(flight->requests, flight->launch.count * sizeof *flight->requests);
    completion_clear(&flight->completion);
    flight->launch.count = flight->key_count = 0;
    flight->last_key = NULL;
}
