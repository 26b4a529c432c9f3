
/* RSA's public operation. Its keys take no slot on the device: a flight carries those that it needs. */
#include "gpu/rsa/public.h"

#include "common/secret.h"
#include "crypto/rsa/key.h"
#include "gpu/flight.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_EXPONENT_BITS = 64, PREFETCH_DISTANCE = 4 };

/* Of the smallest class, which needs the most of each array for its share of a flight's room. */
enum { BLOCK_BYTES = 256, KEY_BYTES = 2 * BLOCK_BYTES + 4 * PUBLIC_EXPONENT_WORDS };

struct public_key {
    uint64_t terms; /* its part of a receipt */
    uint32_t block_bytes;
    uint32_t words[];
};

struct state {
    struct public_launch launch;
    uint32_t *keys, *key_numbers, *inputs, *results; /* the host's view of the launch's arrays */
    uint32_t key_count;
    const struct public_key *last_key;
};
_Static_assert(sizeof(struct state) <= FLIGHT_STATE_BYTES, "a flight has no room for the state");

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
        !(gpu->public_factors_on_device = driver_alloc(driver, sizeof gpu->public_factors)))
        return false;
    pthread_mutex_lock(&gpu->slot_lock);
    const bool ok = driver_upload(driver, gpu->upload_stream, gpu->public_factors_on_device, 0,
                                  &gpu->public_factors, sizeof gpu->public_factors);
    pthread_mutex_unlock(&gpu->slot_lock);
    return ok;
}

const char *public_start(struct gpu *gpu, enum gpu_kernel kernel)
{
    return draw_factors(gpu) ? gpu_self_test(gpu, kernel) : "out of memory or of random numbers";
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

void *public_key_new(const struct gpu *gpu, const BIGNUM *n, const BIGNUM *e)
{
    const uint32_t size = gpu_public_size_of(n, e), words = public_key_words(size);
    struct public_key *key = malloc(sizeof *key + words * sizeof *key->words);
    if (!key || !public_key_image(size, n, e, key->words)) {
        free(key);
        return NULL;
    }
    key->terms = sum_terms(key->words, gpu->public_factors.key, words);
    key->block_bytes = (uint32_t)BN_num_bytes(n);
    return key;
}

static uint32_t size_of(const void *material)
{
    return gpu_public_size_of(rsa_key_part(material, RSA_N), rsa_key_part(material, RSA_E));
}

static void *key_new(const struct gpu *gpu, const void *material)
{
    return public_key_new(gpu, rsa_key_part(material, RSA_N), rsa_key_part(material, RSA_E));
}

static void key_free(void *key)
{
    free(key);
}

static void key_prefetch(const void *key, uint32_t size)
{
    for (size_t at = 0; at < sizeof(struct public_key) + sizeof(uint32_t) * public_key_words(size); at += 64)
        __builtin_prefetch((const char *)key + at);
}

/* ---- Flights */

static size_t capacity(size_t room, enum gpu_kernel kernel, uint32_t size)
{
    (void)kernel;
    return room * gpu_block_words(0) / gpu_block_words(size);
}

static void lay_out(struct gpu_flight *flight)
{
    struct state *state = flight->state;
    flight_take(flight, PUBLIC_TWINS * sizeof(uint64_t), &state->launch.receipts);
    state->inputs = flight_take(flight, BLOCK_BYTES, &state->launch.inputs);
    state->results = flight_take(flight, BLOCK_BYTES, &state->launch.results);
    state->keys = flight_take(flight, KEY_BYTES, &state->launch.keys);
    state->key_numbers = flight_take(flight, sizeof(uint32_t), &state->launch.key_numbers);
    state->launch.factors = flight->gpu->public_factors_on_device;
}

static uint8_t *add(struct gpu_flight *flight, size_t index, void *held)
{
    struct state *state = flight->state;
    const struct public_key *key = held;
    if (key != state->last_key) {
        const size_t key_words = public_key_words(flight->size);
        memcpy(state->keys + state->key_count++ * key_words, key->words, 4 * key_words);
        state->last_key = key;
    }
    state->key_numbers[index] = state->key_count - 1;
    flight->requests[index] = (struct flight_request){ key->terms, key->block_bytes };
    /* Another core or the device had these lines last. */
    for (size_t at = 0; at < BLOCK_BYTES; at += 64)
        __builtin_prefetch(
            (char *)(state->inputs + (index + PREFETCH_DISTANCE) * gpu_block_words(flight->size)) + at, 1);
    /* A short modulus sits at the end of its class's block. */
    return (uint8_t *)(state->inputs + (index + 1) * gpu_block_words(flight->size)) - key->block_bytes;
}

static void launch(struct gpu_flight *flight)
{
    struct state *state = flight->state;
    const struct gpu_stage *stage = flight->program->stages;
    const uint32_t count = state->launch.count = flight->count;
    const size_t words = gpu_block_words(flight->size);
    for (size_t i = 0; i < count; i++)
        flight->requests[i].terms +=
            sum_terms(state->inputs + i * words, flight->gpu->public_factors.input, words);

    /* Small flights have a caller who waits for little else. Full ones must not starve bulk signing. */
    const bool urgent = count < capacity(flight->room, flight->kernel, flight->size) / 2;
    const uint32_t blocks = PUBLIC_TWINS * ((count + stage->numbers - 1) / stage->numbers);
    completion_expect(&flight->completion, PUBLIC_TWINS * count,
                      flight_launch_stage(flight, stage, blocks, urgent, &state->launch));
}

/* NULL unless the device worked the result out twice, from this request's own block and key. */
static const uint8_t *result(const struct gpu_flight *flight, size_t index)
{
    const struct state *state = flight->state;
    const size_t words = gpu_block_words(flight->size);
    const uint32_t *block = state->results + index * words;
    const uint64_t receipt = completion_receipt(&flight->completion, PUBLIC_TWINS * index);
    const uint64_t twins = completion_receipt(&flight->completion, PUBLIC_TWINS * index + 1);
    const uint64_t terms =
        flight->requests[index].terms + sum_terms(block, flight->gpu->public_factors.result, words);
    if (receipt != (terms | 1) || twins != receipt)
        return NULL;
    return (const uint8_t *)(block + words) - flight->requests[index].bytes;
}

static void wipe(struct gpu_flight *flight)
{
    struct state *state = flight->state;
    const size_t bytes = (size_t)flight->count * 4 * gpu_block_words(flight->size);
    secret_wipe(state->inputs, bytes);
    secret_wipe(state->results, bytes); /* a faulty one may betray its plaintext */
    secret_wipe(flight->requests, flight->count * sizeof *flight->requests);
    state->key_count = 0;
    state->last_key = NULL;
}

const struct gpu_algorithm gpu_rsa_public = {
    .first_kernel = GPU_KERNEL_PUBLIC,
    .last_kernel = GPU_KERNEL_PUBLIC,
    .batch_flights = GPU_FLIGHT_SHORT,
    .size_of = size_of,
    .key_new = key_new,
    .key_free = key_free,
    .key_prefetch = key_prefetch,
    .flight_bytes =
        PUBLIC_TWINS * sizeof(uint64_t) + BLOCK_BYTES + BLOCK_BYTES + KEY_BYTES + sizeof(uint32_t),
    .capacity = capacity,
    .lay_out = lay_out,
    .add = add,
    .launch = launch,
    .result = result,
    .wipe = wipe,
};
