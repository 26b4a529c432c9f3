/* Flights: batches of requests in pinned memory, which the kernels read and write in place. */
#include "common/secret.h"
#include "gpu/completion.h"
#include "gpu/device.h"
#include "gpu/rsa/wide_layout.h"

#include <stdlib.h>

/*
 * Room, in requests of the smallest class. A bulk flight fills half of an H100 with wide tiles, so that a few
 * keep it busy: each takes up one of the driver's eight hardware queues from its first stage to its last.
 */
enum { URGENT_ROOM = 512, BULK_ROOM = 33 * 192, SMALL_ROOM = 192 };

struct request {
    uint64_t terms; /* of its receipt, without the result's */
    uint32_t block_bytes;
};

struct gpu_flight {
    struct gpu *gpu;
    struct completion completion;
    bool urgent;
    struct gpu_launch launch;
    uint32_t *slot_numbers, *blinds, *blocks; /* the host's view of the launch's arrays */

    const struct gpu_program *program;
    uint32_t words; /* in a block */
    bool wide;
    struct request requests[];
};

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

size_t gpu_flight_capacity(enum gpu_flight_kind kind, enum gpu_kernel kernel, uint32_t size)
{
    const size_t room = kind == GPU_FLIGHT_URGENT ? URGENT_ROOM : BULK_ROOM,
                 run = gpu_kernel_run(kernel, size);
    return room * gpu_block_words(0) / gpu_block_words(size) / run * run;
}

static size_t scratch_bytes(const struct gpu *gpu)
{
    size_t most = 0;
    for (enum gpu_kernel kernel = 0; kernel < GPU_KERNELS; kernel++) {
        const struct gpu_family *family = gpu->families[kernel];
        if (family && family->scratch_bytes && family->scratch_bytes() > most)
            most = family->scratch_bytes();
    }
    return most;
}

static struct gpu_flight *flight_new(struct gpu *gpu, size_t room, bool urgent)
{
    struct driver *driver = gpu->driver;
    const size_t scratch = urgent ? 0 : room * scratch_bytes(gpu);
    const size_t blinds_at = room * 4 * gpu_block_words(0),
                 receipts_at = blinds_at + room * 4 * GPU_BLIND_WORDS;
    const size_t slot_numbers_at = receipts_at + room * 8;
    struct gpu_flight *flight = calloc(1, sizeof *flight + room * sizeof *flight->requests);
    uint64_t address;
    /* Device memory comes first, since it alone may be refused time and again. */
    if (!flight || (scratch && !(flight->launch.scratch = driver_alloc(driver, scratch))))
        goto fail;
    uint8_t *memory = driver_alloc_pinned(driver, slot_numbers_at + room * 4, &address);
    if (!memory || !completion_init(&flight->completion, driver, memory + receipts_at))
        goto fail;

    flight->gpu = gpu;
    flight->urgent = urgent;
    flight->blocks = (uint32_t *)memory;
    flight->blinds = (uint32_t *)(memory + blinds_at);
    flight->slot_numbers = (uint32_t *)(memory + slot_numbers_at);
    flight->launch.blocks = address;
    flight->launch.blinds = address + blinds_at;
    flight->launch.receipts = address + receipts_at;
    flight->launch.slot_numbers = address + slot_numbers_at;
    flight->launch.slots = gpu->slots;
    return flight;
fail:
    free(flight);
    return NULL;
}

struct gpu_flight *gpu_flight_new(struct gpu *gpu, enum gpu_flight_kind kind)
{
    return flight_new(gpu, kind == GPU_FLIGHT_URGENT ? URGENT_ROOM : BULK_ROOM, kind == GPU_FLIGHT_URGENT);
}

struct gpu_flight *gpu_flight_new_small(struct gpu *gpu)
{
    return flight_new(gpu, SMALL_ROOM, false);
}

/* The driver's share goes with the context: freeing it sooner would wait for every kernel on the device. */
void gpu_flight_free(struct gpu_flight *flight)
{
    free(flight);
}

void gpu_flight_begin(struct gpu_flight *flight, enum gpu_kernel kernel, uint32_t size)
{
    flight->program = &flight->gpu->programs[kernel][size];
    flight->words = gpu_block_words(size);
    flight->wide = gpu_kernel_is_wide(kernel);
    flight->launch.tables = flight->gpu->tables[size];
    flight->launch.window = flight->program->window;
    flight->launch.stage_count = flight->program->stage_count;
}

/* A short modulus sits at the end of its class's block. */
static uint8_t *block_of(const struct gpu_flight *flight, size_t index)
{
    return (uint8_t *)(flight->blocks + (index + 1) * flight->words) - flight->requests[index].block_bytes;
}

uint8_t *gpu_flight_add(struct gpu_flight *flight, struct gpu_key *key)
{
    const uint32_t index = flight->launch.count++;
    flight->slot_numbers[index] = key->slot;
    if (flight->wide && index % WIDE_GROUP_REQUESTS == 0) {
        flight->slot_numbers[index] += key->recoded ? GPU_SLOT_RECODED : 0;
        recoder_note_group(key);
    }
    flight->requests[index] =
        (struct request){ gpu_receipt_term(GPU_TERM_SERIAL, key->serial), key->block_bytes };
    return block_of(flight, index);
}

static uint64_t sum_terms(const struct gpu_flight *flight, size_t index, uint32_t first_position)
{
    const uint32_t *block = flight->blocks + index * flight->words;
    uint64_t sum = 0;
    /* The inner loop has a fixed length so that the compiler vectorises it. */
    for (const uint32_t *end = block + flight->words; block < end; block += 32, first_position += 32)
        for (uint32_t i = 0; i < 32; i++)
            sum += gpu_receipt_term(first_position + i, block[i]);
    return sum;
}

void gpu_flight_launch(struct gpu_flight *flight)
{
    struct driver *driver = flight->gpu->driver;
    const uint32_t count = flight->launch.count;
    for (uint32_t i = 0; i < count; i++)
        flight->requests[i].terms += sum_terms(flight, i, GPU_TERM_INPUT);

    bool ok = flight->gpu->random(flight->blinds, (size_t)count * 4 * GPU_BLIND_WORDS) == CKR_OK;
    for (uint32_t i = 0; ok && i < flight->program->stage_count; i++) {
        const struct gpu_stage *stage = &flight->program->stages[i];
        flight->launch.stage = i;
        ok = driver->calls->launch(driver, flight->completion.stream, &stage->kernel,
                                   (2 * count + stage->numbers - 1) / stage->numbers,
                                   flight->urgent || stage->brief, &flight->launch);
    }
    completion_expect(&flight->completion, count, ok);
}

enum gpu_flight_state gpu_flight_poll(struct gpu_flight *flight)
{
    return completion_poll(&flight->completion);
}

const uint8_t *gpu_flight_result(const struct gpu_flight *flight, size_t index)
{
    const uint64_t receipt = completion_receipt(&flight->completion, index);
    const uint64_t terms = flight->requests[index].terms + sum_terms(flight, index, GPU_TERM_RESULT);
    return receipt == (terms | 1) ? block_of(flight, index) : NULL;
}

void gpu_flight_end(struct gpu_flight *flight)
{
    const size_t count = flight->launch.count;
    secret_wipe(flight->blocks, count * 4 * flight->words);
    secret_wipe(flight->blinds, count * 4 * GPU_BLIND_WORDS);
    completion_clear(&flight->completion);
    flight->launch.count = 0;
}
