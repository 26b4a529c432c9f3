/* RSA's private operation. Its keys stay on the device, and a result replaces its request. */
#include "common/secret.h"
#include "gpu/flight.h"
#include "gpu/rsa/wide_layout.h"

struct state {
    struct gpu_launch launch;
    uint32_t *slot_numbers, *blinds, *blocks; /* the host's view of the launch's arrays */
};
_Static_assert(sizeof(struct state) <= FLIGHT_STATE_BYTES, "a flight has no room for the state");

enum { BLOCK_BYTES = 256 /* of the smallest class */, BLIND_BYTES = 4 * GPU_BLIND_WORDS };

/* ---- Keys, which gpu/key_slots.c keeps */

static uint32_t size_of(const void *material)
{
    const struct gpu_numbers numbers = gpu_numbers_of(material);
    return gpu_size_of(&numbers);
}

static void *key_new(const struct gpu *gpu, const void *material)
{
    const struct gpu_numbers numbers = gpu_numbers_of(material);
    (void)gpu;
    return gpu_key_new(&numbers);
}

static void key_free(void *key)
{
    gpu_key_free(key);
}

static bool key_hold(struct gpu *gpu, void *key)
{
    return gpu_key_hold(gpu, key);
}

static bool key_hold_if_loaded(void *key)
{
    return gpu_key_hold_if_loaded(key);
}

static void key_release(void *key)
{
    gpu_key_release(key);
}

/* ---- Flights */

bool gpu_kernel_is_wide(enum gpu_kernel kernel)
{
    return kernel == GPU_KERNEL_WIDE || kernel == GPU_KERNEL_WIDE_64;
}

size_t gpu_kernel_run(enum gpu_kernel kernel, uint32_t size)
{
    if (!gpu_kernel_is_wide(kernel))
        return 1;
    return (size_t)WIDE_GROUP_REQUESTS * (kernel == GPU_KERNEL_WIDE ? wide_groups(size) : 1);
}

static size_t capacity(size_t room, enum gpu_kernel kernel, uint32_t size)
{
    const size_t run = gpu_kernel_run(kernel, size);
    return room * gpu_block_words(0) / gpu_block_words(size) / run * run;
}

static void lay_out(struct gpu_flight *flight)
{
    struct state *state = flight->state;
    flight_take(flight, sizeof(uint64_t), &state->launch.receipts);
    state->blocks = flight_take(flight, BLOCK_BYTES, &state->launch.blocks);
    state->blinds = flight_take(flight, BLIND_BYTES, &state->launch.blinds);
    state->slot_numbers = flight_take(flight, sizeof(uint32_t), &state->launch.slot_numbers);
    state->launch.slots = flight->gpu->slots;
    state->launch.scratch = flight->scratch;
}

static uint32_t *words_of(const struct gpu_flight *flight, size_t index)
{
    const struct state *state = flight->state;
    return state->blocks + index * gpu_block_words(flight->size);
}

/* A short modulus sits at the end of its class's block. */
static uint8_t *block_of(const struct gpu_flight *flight, size_t index)
{
    return (uint8_t *)words_of(flight, index + 1) - flight->requests[index].bytes;
}

static uint8_t *add(struct gpu_flight *flight, size_t index, void *held)
{
    struct state *state = flight->state;
    struct gpu_key *key = held;
    state->slot_numbers[index] = key->slot;
    if (gpu_kernel_is_wide(flight->kernel) && index % WIDE_GROUP_REQUESTS == 0) {
        state->slot_numbers[index] += key->recoded ? GPU_SLOT_RECODED : 0;
        recoder_note_group(key);
    }
    flight->requests[index] =
        (struct flight_request){ gpu_receipt_term(GPU_TERM_SERIAL, key->serial), key->block_bytes };
    return block_of(flight, index);
}

static uint64_t sum_terms(const struct gpu_flight *flight, size_t index, uint32_t first_position)
{
    const uint32_t *block = words_of(flight, index), *end = words_of(flight, index + 1);
    uint64_t sum = 0;
    /* The inner loop has a fixed length so that the compiler vectorises it. */
    for (; block < end; block += 32, first_position += 32)
        for (uint32_t i = 0; i < 32; i++)
            sum += gpu_receipt_term(first_position + i, block[i]);
    return sum;
}

static void launch(struct gpu_flight *flight)
{
    struct state *state = flight->state;
    const struct gpu_program *program = flight->program;
    const uint32_t count = state->launch.count = flight->count;
    state->launch.tables = flight->gpu->tables[flight->size];
    state->launch.window = program->window;
    state->launch.stage_count = program->stage_count;
    for (uint32_t i = 0; i < count; i++)
        flight->requests[i].terms += sum_terms(flight, i, GPU_TERM_INPUT);

    const bool begun = flight->gpu->random(state->blinds, (size_t)count * BLIND_BYTES) == CKR_OK &&
                       !gpu_failure(flight->gpu);
    bool ok = begun;
    for (uint32_t i = 0; ok && i < program->stage_count; i++) {
        const struct gpu_stage *stage = &program->stages[i];
        state->launch.stage = i;
        ok = flight_launch_stage(flight, stage, (2 * count + stage->numbers - 1) / stage->numbers, false,
                                 &state->launch);
    }
    /* The last stage would have wiped the scratch, from which the primes can be worked out. */
    if (begun && !ok && gpu_kernel_is_wide(flight->kernel))
        flight_wipe_scratch(flight, (size_t)count * wide_scratch_bytes(flight->size));
    completion_expect(&flight->completion, count, ok);
}

static const uint8_t *result(const struct gpu_flight *flight, size_t index)
{
    const uint64_t receipt = completion_receipt(&flight->completion, index);
    const uint64_t terms = flight->requests[index].terms + sum_terms(flight, index, GPU_TERM_RESULT);
    return receipt == (terms | 1) ? block_of(flight, index) : NULL;
}

static void wipe(struct gpu_flight *flight)
{
    const struct state *state = flight->state;
    secret_wipe(state->blocks, (size_t)flight->count * 4 * gpu_block_words(flight->size));
    secret_wipe(state->blinds, (size_t)flight->count * BLIND_BYTES);
}

const struct gpu_algorithm gpu_rsa_private = {
    .first_kernel = GPU_KERNEL_NARROW,
    .last_kernel = GPU_KERNEL_LATENCY,
    .batch_flights = GPU_FLIGHT_BULK,
    .portable = true,
    .size_of = size_of,
    .key_new = key_new,
    .key_free = key_free,
    .key_hold = key_hold,
    .key_hold_if_loaded = key_hold_if_loaded,
    .key_release = key_release,
    .flight_bytes = sizeof(uint64_t) + BLOCK_BYTES + BLIND_BYTES + sizeof(uint32_t),
    .capacity = capacity,
    .lay_out = lay_out,
    .add = add,
    .launch = launch,
    .result = result,
    .wipe = wipe,
};
