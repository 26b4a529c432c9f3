/* What the kernels do, as the host sees it: the memory that they touch, their answers and their receipts. */
#include "tests/queue/mock/internal.h"

#include "gpu/rsa/wide_layout.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A launch's arrays, as the mock reaches them. */
struct view {
    const struct work *work;
    uint32_t size, count, words;
    const uint32_t *slot_numbers, *blinds;
    uint32_t *blocks;
    _Atomic uint64_t *receipts;
    bool tables_damaged;
};

void *reach(const struct work *work, uint64_t address, size_t size, bool *damaged)
{
    pthread_mutex_lock(&driver.lock);
    const struct object *memory = memory_find(work->function->context, address, size);
    uint8_t *bytes = memory ? memory->bytes + (address - memory->address) : NULL;
    if (memory && damaged)
        *damaged |= memory->flipped >= bytes && memory->flipped < bytes + size;
    pthread_mutex_unlock(&driver.lock);
    return bytes;
}

static bool view_open(struct view *view, const struct work *work)
{
    const struct gpu_launch *launch = &work->launch;
    const uint32_t size = work->function->size_class;
    const size_t count = launch->count;
    *view =
        (struct view){ .work = work, .size = size, .count = launch->count, .words = gpu_block_words(size) };
    return (view->slot_numbers = reach(work, launch->slot_numbers, 4 * count, NULL)) &&
           (view->blinds = reach(work, launch->blinds, 4 * count * GPU_BLIND_WORDS, NULL)) &&
           (view->blocks = reach(work, launch->blocks, 4 * count * view->words, NULL)) &&
           (view->receipts = reach(work, launch->receipts, 8 * count, NULL)) &&
           reach(work, launch->tables, sizeof(struct gpu_tables), &view->tables_damaged);
}

static bool flips(const struct view *view, uint32_t index, enum mock_site site)
{
    return view->work->flips && view->work->site == site && index == view->count - 1;
}

/* After a fault the host may have given up on a launch, and wiped what it reads. */
static void violation_unless_faulty(const char *rule)
{
    if (!mock_counts().injected)
        violation(UNKNOWN, rule);
}

static uint32_t slot_number(const struct view *view, uint32_t index)
{
    uint32_t number;
    bus_copy(&number, &view->slot_numbers[index], sizeof number);
    return (number ^ flips(view, index, MOCK_SLOT_NUMBER)) % GPU_SLOTS;
}

static void check_blind(const struct view *view, uint32_t index)
{
    uint32_t blind[GPU_BLIND_WORDS];
    bus_copy(blind, view->blinds + index * GPU_BLIND_WORDS, sizeof blind);
    if (!(blind[0] | blind[1]) || !(blind[GPU_BLIND_WORDS - 2] | blind[GPU_BLIND_WORDS - 1]))
        violation_unless_faulty("a request has no random words");
}

static uint64_t sum_terms(const uint32_t *block, uint32_t words, uint32_t first_position)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < words; i++)
        sum += gpu_receipt_term(first_position + i, block[i]);
    return sum;
}

/* Answers one request, with a failure if something that it depends on is damaged. */
static bool answer(const struct view *view, uint32_t index, bool damaged)
{
    const size_t size = 4 * view->words;
    uint32_t block[GPU_MAX_BLOCK_WORDS] = { 0 };
    struct gpu_slot slot;
    const void *key = reach(view->work, view->work->launch.slots + slot_number(view, index) * sizeof slot,
                            sizeof slot, &damaged);
    if (!key)
        return false;
    bus_copy(&slot, key, offsetof(struct gpu_slot, narrow));
    bus_copy(block, view->blocks + index * view->words, size);
    block[view->words - 1] ^= flips(view, index, MOCK_INPUT);

    uint64_t receipt =
        gpu_receipt_term(GPU_TERM_SERIAL, slot.serial) + sum_terms(block, view->words, GPU_TERM_INPUT);
    const bool passed = !damaged && !view->tables_damaged && !flips(view, index, MOCK_ARITHMETIC) &&
                        slot.prime_bits <= gpu_prime_bits(view->size) &&
                        slot_private(&slot, (uint8_t *)block, size);
    if (!passed) {
        violation_unless_faulty("a kernel found no key of its size in a slot");
        memset(block, 0, size);
    }
    block[view->words - 1] ^= flips(view, index, MOCK_BEHIND_THE_CHECK);
    receipt = passed ? (receipt + sum_terms(block, view->words, GPU_TERM_RESULT)) | 1 : GPU_RECEIPT_FAILED;

    block[view->words - 1] ^= flips(view, index, MOCK_RESULT);
    receipt ^= (uint64_t)flips(view, index, MOCK_RECEIPT) << 17;
    bus_copy(view->blocks + index * view->words, block, size);
    if (!flips(view, index, MOCK_RECEIPT_LOST))
        atomic_store_explicit(&view->receipts[index], receipt, memory_order_release);
    return true;
}

/* Backwards, since a GPU keeps no order. */
static bool run_whole(const struct work *work)
{
    struct view view;
    bool ok = view_open(&view, work);
    for (uint32_t i = view.count; ok && i--;) {
        check_blind(&view, i);
        ok = answer(&view, i, false);
    }
    return ok;
}

static bool fits_narrow(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                        uint32_t shared_bytes)
{
    return blocks == (launch->count + NARROW_REQUESTS - 1) / NARROW_REQUESTS &&
           threads == narrow_threads(size) && launch->window >= NARROW_MIN_WINDOW &&
           shared_bytes >= narrow_shared_bytes(size, launch->window);
}

static bool fits_latency(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                         uint32_t shared_bytes)
{
    return blocks == launch->count && threads == latency_threads(size) &&
           shared_bytes >= latency_shared_bytes(size);
}

/* ---- The wide tile */

/* Returns false if a block's first request asks for recoded schedules that its slot lacks. */
static bool has_schedules(const struct view *view, uint32_t index)
{
    uint32_t number, any = 0;
    struct wide_schedule schedules[2];
    bus_copy(&number, &view->slot_numbers[index], sizeof number);
    const uint64_t slot = view->work->launch.slots + number % GPU_SLOTS * sizeof(struct gpu_slot);
    const void *recoded =
        reach(view->work, slot + offsetof(struct gpu_slot, schedules[1]), sizeof schedules, NULL);
    if (!(number & GPU_SLOT_RECODED) || !recoded)
        return true;
    bus_copy(schedules, recoded, sizeof schedules);
    for (size_t i = 0; i < WIDE_SCHEDULE_WORDS; i++)
        any |= schedules[0].words[i] & schedules[1].words[i];
    pthread_mutex_lock(&driver.lock);
    driver.counts.recoded_blocks++;
    pthread_mutex_unlock(&driver.lock);
    return any;
}

/* Each stage leaves the number of the next in the first word of a request's scratch, unless it went wrong. */
static bool run_wide(const struct work *work)
{
    struct view view;
    bool ok = view_open(&view, work);
    const uint32_t words = wide_scratch_bytes(view.size) / 4, run = work->threads / 2;
    const uint32_t stage = work->launch.stage, last = work->launch.stage_count - 1;
    uint32_t *scratch = reach(work, work->launch.scratch, sizeof *scratch * words * view.count, NULL);
    for (uint32_t i = 0; ok && scratch && i < view.count; i++) {
        uint32_t *mark = &scratch[i * words];
        if (stage == 0)
            check_blind(&view, i);
        if (stage == 0 && i % run == 0 && !has_schedules(&view, i))
            violation_unless_faulty("a wide block found no schedule");
        if (slot_number(&view, i) != slot_number(&view, i / run * run))
            violation_unless_faulty("a wide block has more than one key");
        const bool corrupt = stage != 0 && *mark != stage;
        if (stage == last)
            ok = answer(&view, i, corrupt);
        *mark = stage == last || corrupt || (work->flips && i == view.count - 1) ? 0 : stage + 1;
        strncpy((char *)(mark + words) - sizeof MOCK_BLINDED_NUMBERS,
                stage == last ? "" : MOCK_BLINDED_NUMBERS, sizeof MOCK_BLINDED_NUMBERS);
    }
    return ok && scratch;
}

static bool is_wide_block(uint32_t size, uint32_t threads, uint32_t shared_bytes)
{
    return threads % WIDE_GROUP_THREADS == 0 && threads <= wide_most_threads(size) &&
           shared_bytes >= wide_shared_bytes(size, threads);
}

static bool fits_wide_begin(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                            uint32_t shared_bytes)
{
    return is_wide_block(size, threads, shared_bytes) && blocks * threads == 2 * launch->count &&
           launch->stage == 0;
}

static bool fits_wide_power(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                            uint32_t shared_bytes)
{
    return is_wide_block(size, threads, shared_bytes) && blocks * threads == 4 * launch->count &&
           blocks % 2 == 0 && launch->stage > 0 && launch->stage + 1 < launch->stage_count;
}

static bool fits_wide_end(uint32_t size, const struct gpu_launch *launch, uint32_t blocks, uint32_t threads,
                          uint32_t shared_bytes)
{
    return is_wide_block(size, threads, shared_bytes) && blocks * threads == 2 * launch->count &&
           launch->stage > 1 && launch->stage + 1 == launch->stage_count;
}

/* ---- sDPF */

#define FITS_SDPF(group)                                                                                     \
    static bool fits_sdpf##group(uint32_t size, const struct gpu_launch *launch, uint32_t blocks,            \
                                 uint32_t threads, uint32_t shared_bytes)                                    \
    {                                                                                                        \
        return blocks == (2 * (group)*launch->count + 31) / 32 && threads == 32 &&                           \
               launch->window >= SDPF_MIN_WINDOW &&                                                          \
               shared_bytes >= sdpf_shared_bytes(size, group, launch->window);                               \
    }
FITS_SDPF(4)
FITS_SDPF(8)
FITS_SDPF(16)

static const struct kernel kernels[] = {
    { "gpuhsm_public_", 0, NULL, run_public },
    { "gpuhsm_narrow_", 0, fits_narrow, run_whole },
    { "gpuhsm_latency_", 0, fits_latency, run_whole },
    { "gpuhsm_wide_begin_", 90, fits_wide_begin, run_wide },
    { "gpuhsm_wide_power_", 90, fits_wide_power, run_wide },
    { "gpuhsm_wide_end_", 90, fits_wide_end, run_wide },
    { "gpuhsm_sdpf4_", 0, fits_sdpf4, run_whole },
    { "gpuhsm_sdpf8_", 0, fits_sdpf8, run_whole },
    { "gpuhsm_sdpf16_", 0, fits_sdpf16, run_whole },
};

const struct kernel *kernel_find(const char *symbol, uint32_t *size_class)
{
    for (const struct kernel *kernel = kernels; kernel < kernels + sizeof kernels / sizeof *kernels;
         kernel++) {
        const size_t length = strlen(kernel->name);
        if (strncmp(symbol, kernel->name, length) == 0 &&
            (*size_class = (uint32_t)(symbol[length] - '0')) < GPU_SIZES && !symbol[length + 1])
            return kernel;
    }
    return NULL;
}
