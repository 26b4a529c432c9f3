// The private operation on the wide tile, for Hopper: the highest throughput, for many requests to a key.
// One kernel blinds, one exponentiates in several launches, and one recombines, checks and answers. A warp
// has the same 16 requests in each, and all the requests of a block have one key.
#include "gpu/kernels/rns/wide_convert.cuh"

// What a warp keeps in device memory between launches. Arrays of two have an element for each prime.
template <u32 SIZE>
struct WideScratch {
    WideBlocks<SIZE> inputs, results;
    u64 receipts[2][32];         // [number][lane]: the terms of the words that a thread converted
    WideNumbers<SIZE> values[2]; // before and after the exponentiation, residues that both primes use
    WideNumbers<SIZE> unblinders[2], entries[2][wide_entries(SIZE)];
};

// The requests of the index-th block of a launch.
template <u32 SIZE>
struct WideWork {
    const gpu_launch &launch;
    const u32 index;
    // The reduction tells the compiler that all lanes agree, so that it can use uniform registers.
    const u32 slot = __reduce_or_sync(WHOLE_WARP, launch.slot_numbers[index * blockDim.x / 2]);
    static_assert(sizeof(WideScratch<SIZE>) == WIDE_WARP_REQUESTS * wide_scratch_bytes(SIZE));

    // These are found afresh each time, so that no address has to be kept across a multiplication.
    DEVICE u32 warp() const
    {
        return (index * blockDim.x + opaque(threadIdx.x)) / 32;
    }
    DEVICE WideScratch<SIZE> &scratch() const
    {
        return reinterpret_cast<WideScratch<SIZE> *>(launch.scratch)[warp()];
    }
    DEVICE WideBlocks<SIZE> &host_blocks() const
    {
        return reinterpret_cast<WideBlocks<SIZE> *>(launch.blocks)[warp()];
    }
    DEVICE const gpu_slot &key() const
    {
        return launch.slots[slot % GPU_SLOTS];
    }
    DEVICE auto constant(u32 half, gpu_pair wide_lane::*which) const
    {
        return WideTile<SIZE>::constant(key().wide[half], which);
    }
    // The integer 1. Multiplying by it divides by M.
    DEVICE auto unit() const
    {
        return WideTile<SIZE>::constant(launch.tables->wide, &wide_channel::unit);
    }
    DEVICE bool recoded() const
    {
        return slot & GPU_SLOT_RECODED;
    }
};

// Two rounds bring a number below p q to Montgomery form: divided by M, it is far below either prime, and can
// be multiplied by M^3. An even round only divides. Overwrites entry 0.
template <u32 SIZE>
DEVICE void scale(WideTile<SIZE> &tile, const WideWork<SIZE> &work, u32 half, u32 round)
{
    if (round % 2)
        tile.set_entry(0, work.constant(half, &wide_lane::cube));
    else
        tile.set_entry(0, work.unit());
    tile.multiply(WideStep(1));
}

// Raises the value to a public exponent that is not zero, and multiplies by a factor. Overwrites entry 0.
template <u32 SIZE, class Source>
DEVICE void raise_and_multiply(WideTile<SIZE> &tile, u64 exponent, Source factor)
{
    tile.set_entry(0, tile.current());
    ROLLED
    for (int i = 2 * (63 - __clzll(static_cast<long long>(exponent | 1))) - 1; i >= -1; i--) {
        // Each bit has a squaring, and then a multiplication if it is set.
        if (i < 0)
            tile.set_entry(0, factor);
        if (i % 2 || exponent >> i / 2 & 1)
            tile.multiply(WideStep(i < 0 || i % 2 == 0));
    }
}

// With c the block and r a fresh random number, y = c r^(e-1) and x = y r give c^d = x^(d-1) y, which needs
// no inverse. Stores y, and the table of powers of x.
template <u32 SIZE>
DEVICE void blind(WideTile<SIZE> &tile, const WideWork<SIZE> &work, u32 half)
{
    tile.load(tile.stored(work.scratch().values[1]));
    ROLLED
    for (u32 round = 0; round < 2; round++)
        scale(tile, work, half, round);
    tile.store(work.scratch().unblinders[half]);
    // The random words stand for r in Montgomery form, so r itself is as long as the prime.
    tile.load(tile.stored(work.scratch().values[0]));
    raise_and_multiply(tile, work.key().public_exponent - 1, tile.stored(work.scratch().unblinders[half]));
    tile.store(work.scratch().unblinders[half]);
    tile.set_entry(0, tile.stored(work.scratch().values[0]));

    ROLLED
    for (u32 entry = 0; entry < tile.ENTRIES; entry++) {
        // The step from y to x is by r, which is entry 0 until then.
        ROLLED
        for (u64 chain = entry ? wide_table_chain(SIZE, entry, work.recoded()) : 1; chain; chain >>= 4)
            tile.multiply(WideStep(chain % 4));
        tile.set_entry(entry, tile.current());
        tile.store_as_entry(work.scratch().entries[half][entry]);
    }
}

// Takes each request from the host to its unblinders and its tables of powers of x.
template <u32 SIZE>
DEVICE void wide_begin(const gpu_launch &launch)
{
    const WideWork<SIZE> work{ launch, blockIdx.x };
    const u32 lane = threadIdx.x % 32;
    // Reads over the bus are slow, so all are made at once. Any random word will do for any request.
    const gpu_fragment random[] = { reinterpret_cast<const gpu_fragment *>(
        launch.blinds)[32 * work.warp() + lane] };
    gpu_fragment inputs[WideBlocks<SIZE>::FRAGMENTS / 32];
    static_assert(32 * sizeof random == WIDE_WARP_REQUESTS * 4 * GPU_BLIND_WORDS);
    UNROLLED
    for (u32 i = 0; i < WideBlocks<SIZE>::FRAGMENTS / 32; i++)
        inputs[i] = work.host_blocks().fragments[32 * i + lane];
    WideTile<SIZE> tile(*launch.tables);
    words_to_residues<SIZE>(*launch.tables, random, work.scratch().values[0]);
    UNROLLED
    for (u32 i = 0; i < WideBlocks<SIZE>::FRAGMENTS / 32; i++)
        work.scratch().inputs.fragments[32 * i + lane] = inputs[i];
    __syncwarp();
    blocks_to_residues<SIZE>(*launch.tables, work.scratch().inputs, work.scratch().values[1],
                             [](u32, u32, u32) {});

    ROLLED
    for (u32 half = 0; half < 2; half++) {
        __syncthreads();
        tile.set_prime(*launch.tables, work.key().wide[half]);
        blind(tile, work, half);
    }
    tile.wipe();
}

// One slice of the way from 1 to x^(d-1). The last one leaves s / q mod p. Blocks take p and q in turn.
template <u32 SIZE>
DEVICE void wide_power(const gpu_launch &launch)
{
    const WideWork<SIZE> work{ launch, blockIdx.x / 2 };
    const u32 half = blockIdx.x % 2, slice = launch.stage - 1, slices = launch.stage_count - 2;
    WideTile<SIZE> tile(*launch.tables);
    UNROLLED
    for (u32 entry = 0; entry < tile.ENTRIES; entry++)
        tile.load_entry(entry, work.scratch().entries[half][entry]);
    tile.set_prime(*launch.tables, work.key().wide[half]);
    if (slice == 0)
        tile.load(work.constant(half, &wide_lane::one));
    else
        tile.load(tile.stored(work.scratch().values[half]));

    const u32 bits =
        __reduce_max_sync(WHOLE_WARP, min(work.key().prime_bits - 1, gpu_prime_bits(SIZE) - 1) + 1);
    const u32 last = wide_schedule_steps(SIZE, bits, work.recoded()) - 1;
    follow_schedule(tile, work.key().schedules[work.recoded()][half], last * slice / slices,
                    last * (slice + 1) / slices);

    // d - 1 is even, so the step that is left begun is a squaring. Then come y, and 1 / q mod p.
    ROLLED
    for (u32 round = 0; round < 3 && slice + 1 == slices; round++) {
        if (round == 1)
            tile.set_entry(0, tile.stored(work.scratch().unblinders[half]));
        if (round == 2)
            tile.set_entry(0, work.constant(half, &wide_lane::coefficient));
        if (round)
            tile.template begin<false>(WideStep(1));
        tile.template finish<false>(WideStep(round != 0), [](u32, u32) {});
    }
    tile.store(work.scratch().values[half]);
    tile.wipe();
}

// Returns a bit for each request for which, as far as this thread can tell, s^e is not c modulo one prime. It
// starts from the words that will leave, and shares no intermediate value with the computation of s.
//
// z = (c + (p - 1) s^e + p) / M should be t p with 0 < t < 2^16, so z / p is t in every channel. The converse
// holds because z and t p are both below M. Adding p keeps a key or a state of all zeros from passing.
template <u32 SIZE>
DEVICE u32 check(WideTile<SIZE> &tile, const WideWork<SIZE> &work, u32 half)
{
    constexpr u32 Q = WideTile<SIZE>::Q;
    tile.load(tile.stored(work.scratch().values[0]));
    ROLLED
    for (u32 round = 0; round < 3; round++) {
        if (round == 2) {
            raise_and_multiply(tile, work.key().public_exponent, work.constant(half, &wide_lane::minus_one));
            tile.add(tile.stored(work.scratch().values[1]));
            tile.add(work.constant(half, &wide_lane::prime));
        }
        scale(tile, work, half, round);
    }

    __syncthreads(); // as in WideTile::load
    const wide_lane *lanes = work.key().wide[half] + opaque(threadIdx.x) % 4;
    u32 first[2], wrong[2] = {};
    EACH_RESIDUE(q, h)
    {
        const u32 t = residue_multiply_fully(tile.value[0][q][h], lanes[4 * q].inverse, tile.moduli[0][q]);
        if (q == 0)
            first[h] = __shfl_sync(WHOLE_WARP, t, 0, 4);
        wrong[h] |= (t ^ first[h]) | (t - 1) >> 16;
    }
    return (~bigint::mask_of_zero(wrong[0]) & 1U << wide_row(0)) |
           (~bigint::mask_of_zero(wrong[1]) & 1U << wide_row(1));
}

// Writes the results, or zeros for those with objections. Then wipes the scratch, and writes the receipts.
template <u32 SIZE>
DEVICE void answer(const WideWork<SIZE> &work, u32 objections)
{
    WideScratch<SIZE> &scratch = work.scratch();
    const u32 lane = threadIdx.x % 32, row = wide_row(lane % 2);
    auto passed = [&](u32 request) { return bigint::mask_of_zero(objections >> request & 1); };
    gpu_fragment results[WideBlocks<SIZE>::FRAGMENTS / 32];
    UNROLLED
    for (u32 i = 0; i < WideBlocks<SIZE>::FRAGMENTS / 32; i++)
        results[i] = scratch.results.fragments[32 * i + lane];
    UNROLLED
    for (u32 i = 0; i < WideBlocks<SIZE>::FRAGMENTS / 32; i++) {
        for (u32 &word : results[i].word)
            word &= passed((32 * i + lane) / (gpu_block_words(SIZE) / 4));
        work.host_blocks().fragments[32 * i + lane] = results[i];
    }

    u64 receipt = gpu_receipt_term(GPU_TERM_SERIAL, work.key().serial);
    for (u32 i = 0; i < 4; i++)
        receipt += scratch.receipts[lane % 2][lane / 4 * 4 + i];
    __syncwarp();
    for (u32 i = lane; i < sizeof scratch / sizeof(gpu_fragment); i += 32)
        reinterpret_cast<gpu_fragment *>(&scratch)[i] = {};
    __syncwarp();
    __threadfence_system(); // after the barrier, so that it covers every lane's words
    if (lane % 4 < 2)
        static_cast<volatile u64 *>(work.launch.receipts)[WIDE_WARP_REQUESTS * work.warp() + row] =
            passed(row) ? receipt | 1 : u64(GPU_RECEIPT_FAILED);
}

// Takes each request from its two halves to its answer. The receipt covers the very words that are checked.
template <u32 SIZE>
DEVICE void wide_end(const gpu_launch &launch)
{
    const WideWork<SIZE> work{ launch, blockIdx.x };
    WideScratch<SIZE> &scratch = work.scratch();
    u32 objections = recombine_halves<SIZE>(*launch.tables, work.key(), scratch.values, scratch.results);
    u64 terms[2] = {};
    ROLLED
    for (u32 input = 0; input < 2; input++)
        blocks_to_residues<SIZE>(*launch.tables, input ? scratch.inputs : scratch.results,
                                 scratch.values[input], [&](u32 h, u32 position, u32 word) {
                                     const u32 first = input ? GPU_TERM_INPUT : GPU_TERM_RESULT;
                                     terms[h] += gpu_receipt_term(first + position, word);
                                 });
    for (u32 h = 0; h < 2; h++)
        scratch.receipts[h][threadIdx.x % 32] = terms[h];

    __syncthreads();
    WideTile<SIZE> tile(*launch.tables);
    ROLLED
    for (u32 half = 0; half < 2; half++) {
        __syncthreads();
        tile.set_prime(*launch.tables, work.key().wide[half]);
        objections |= check(tile, work, half);
    }
    answer(work, __reduce_or_sync(WHOLE_WARP, objections));
    tile.wipe();
}

// NOLINTBEGIN(bugprone-macro-parentheses): a template's name
#define WIDE_KERNEL(name, size)                                                                              \
    KERNEL(wide_most_threads(size), 1)                                                                       \
    gpuhsm_##name##_##size(const __grid_constant__ gpu_launch launch)                                        \
    {                                                                                                        \
        name<size>(launch);                                                                                  \
    }
// NOLINTEND(bugprone-macro-parentheses)
#define WIDE_KERNELS(size)                                                                                   \
    WIDE_KERNEL(wide_begin, size) WIDE_KERNEL(wide_power, size) WIDE_KERNEL(wide_end, size)

WIDE_KERNELS(0)
WIDE_KERNELS(1)
WIDE_KERNELS(2)
