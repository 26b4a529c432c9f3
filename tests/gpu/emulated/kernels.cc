// The kernels' source, with the real tables and key images, on the emulator.
#include "tests/gpu/emulated/emulator.h"

#include "gpu/kernels/rns/latency.cu"
#include "gpu/kernels/rns/narrow.cu"
#include "gpu/kernels/rns/wide.cu"
#include "gpu/kernels/sdpf/sdpf16.cu"
#include "gpu/kernels/sdpf/sdpf4.cu"
#include "gpu/kernels/sdpf/sdpf8.cu"
#include "tests/gpu/samples.h"
#include "tests/support/harness.h"

#include <functional>
#include <utility>

extern "C" {
#include "gpu/rsa/key_image.h"
}

namespace
{

constexpr u32 WIDE_SLICES = 3;

using Kernel = void (*)(gpu_launch);
const Kernel latency_kernels[] = { gpuhsm_latency_0, gpuhsm_latency_1, gpuhsm_latency_2 };
const Kernel narrow_kernels[] = { gpuhsm_narrow_0, gpuhsm_narrow_1, gpuhsm_narrow_2 };
const Kernel wide_kernels[][3] = { { gpuhsm_wide_begin_0, gpuhsm_wide_power_0, gpuhsm_wide_end_0 },
                                   { gpuhsm_wide_begin_1, gpuhsm_wide_power_1, gpuhsm_wide_end_1 },
                                   { gpuhsm_wide_begin_2, gpuhsm_wide_power_2, gpuhsm_wide_end_2 } };

template <class Item>
Item *allocate(size_t count)
{
    return static_cast<Item *>(test_alloc(count * sizeof(Item)));
}

// What the driver would set up for one launch.
struct Bench {
    static constexpr u32 MOST = wide_most_threads(0) / 2;
    const u32 size, words = gpu_block_words(size);
    size_class constants{};
    gpu_slot *slots = allocate<gpu_slot>(SAMPLE_SHAPES);
    const rsa_key *keys[SAMPLE_SHAPES] = {};
    u32 *slot_numbers = allocate<u32>(MOST), *inputs = allocate<u32>(MOST * words);
    gpu_launch launch{};

    explicit Bench(u32 size_) : size(size_)
    {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
        SKIP("the sanitizers cannot follow the emulator's fibers");
#endif
        auto *tables = allocate<gpu_tables>(1);
        u32 *blinds = allocate<u32>(MOST * GPU_BLIND_WORDS);
        size_class_init(&constants, size);
        CHECK(tables_build(&constants, tables));
        test_random_bytes(blinds, sizeof *blinds * MOST * GPU_BLIND_WORDS);
        launch = { slot_numbers,
                   blinds,
                   allocate<u32>(MOST * words),
                   allocate<u64>(MOST),
                   slots,
                   tables,
                   allocate<gpu_fragment>(MOST * wide_scratch_bytes(size) / sizeof(gpu_fragment)),
                   0,
                   NARROW_MIN_WINDOW,
                   0,
                   WIDE_SLICES + 2 };
    }

    uint8_t *block(u32 *blocks, u32 request) const
    {
        return reinterpret_cast<uint8_t *>(blocks + (request + 1) * words) -
               rsa_key_size(keys[slot_numbers[request] % GPU_SLOTS]);
    }

    void set_key(u32 shape, const rsa_key *key)
    {
        keys[shape] = key;
        const gpu_numbers numbers = gpu_numbers_of(keys[shape]);
        const gpu_family *const families[GPU_KERNELS] = { &cuda_families[GPU_KERNEL_NARROW],
                                                          &cuda_families[GPU_KERNEL_WIDE],
                                                          &cuda_families[GPU_KERNEL_SDPF_4] };
        CHECK(key_image_build(families, &constants, &numbers, &slots[shape]));
        slots[shape].serial = 100 + shape;
    }

    void add(u32 shape, u64 sample)
    {
        if (!keys[shape])
            set_key(shape, sample_key_of_shape(size, shape));
        slot_numbers[launch.count] = shape;
        sample_block(keys[shape], sample, block(inputs, launch.count++));
    }

    void run_on_narrow_tile(Kernel kernel)
    {
        emulate(kernel, (launch.count + NARROW_REQUESTS - 1) / NARROW_REQUESTS, narrow_threads(size),
                narrow_shared_bytes(size, launch.window), launch);
    }

    void run_narrow(u32 window)
    {
        std::copy_n(inputs, launch.count * words, launch.blocks);
        launch.window = window;
        run_on_narrow_tile(narrow_kernels[size]);
    }

    void run_latency()
    {
        std::copy_n(inputs, launch.count * words, launch.blocks);
        emulate(latency_kernels[size], launch.count, latency_threads(size), latency_shared_bytes(size),
                launch);
    }

    // The plain schedules are destroyed, to show that the kernel does not use them.
    void recode(u32 request)
    {
        gpu_slot &slot = slots[slot_numbers[request]];
        const gpu_numbers numbers = gpu_numbers_of(keys[slot_numbers[request]]);
        CHECK(key_image_recode(&numbers, size, slot.schedules[1]));
        std::memset(slot.schedules[0], 0, sizeof slot.schedules[0]);
        slot_numbers[request] += GPU_SLOT_RECODED;
    }

    // Here a block of the wide tile may be a single warp, which saves time.
    void run_wide_stages(u32 from, u32 to, u32 threads)
    {
        std::copy_n(inputs, launch.count * words, launch.blocks);
        for (launch.stage = from; launch.stage < to; launch.stage++) {
            const u32 kernel = launch.stage == 0 ? 0 : launch.stage <= WIDE_SLICES ? 1 : 2;
            emulate(wide_kernels[size][kernel], (kernel == 1 ? 4 : 2) * launch.count / threads, threads,
                    wide_shared_bytes(size, threads), launch);
        }
    }

    void run_wide(u32 threads, u32 from = 0)
    {
        run_wide_stages(from, WIDE_SLICES + 2, threads);
        const auto *scratch = reinterpret_cast<const uint8_t *>(launch.scratch);
        CHECK_MSG(std::all_of(scratch, scratch + MOST * wide_scratch_bytes(size), std::logical_not<>()),
                  "the scratch was not wiped");
    }

    void run_sdpf(Kernel kernel, u32 threads, u32 window)
    {
        std::copy_n(inputs, launch.count * words, launch.blocks);
        launch.window = window;
        emulate(kernel, (2 * threads * launch.count + 31) / 32, 32, sdpf_shared_bytes(size, threads, window),
                launch);
    }

    bool withheld(u32 request) const
    {
        const u32 *result = launch.blocks + request * words;
        return launch.receipts[request] == GPU_RECEIPT_FAILED &&
               std::count(result, result + words, 0) == words;
    }

    void check_right(u32 request) const
    {
        const u32 shape = slot_numbers[request] % GPU_SLOTS;
        u64 receipt = gpu_receipt_term(GPU_TERM_SERIAL, slots[shape].serial);
        for (u32 i = 0; i < words; i++)
            receipt += gpu_receipt_term(GPU_TERM_INPUT + i, inputs[request * words + i]) +
                       gpu_receipt_term(GPU_TERM_RESULT + i, launch.blocks[request * words + i]);
        CHECK_MSG(launch.receipts[request] == (receipt | 1), "request %u, shape %u: receipt %#llx", request,
                  shape, static_cast<unsigned long long>(launch.receipts[request]));
        CHECK_MSG(sample_is_right(keys[shape], block(inputs, request), block(launch.blocks, request)),
                  "request %u, shape %u: a wrong result", request, shape);
    }

    void check_all_right() const
    {
        for (u32 request = 0; request < launch.count; request++)
            check_right(request);
    }
};

void test_narrow(u32 size, u32 window)
{
    Bench bench(size);
    for (u32 i = 0; i < 7; i++) // the second block is not full
        bench.add(i % SAMPLE_SHAPES, i % 2 ? test_random() : test_random_below(SAMPLE_EDGES));
    bench.run_narrow(window);
    bench.check_all_right();
    CHECK_EQ(bench.launch.receipts[bench.launch.count], GPU_RECEIPT_PENDING);
}

// The time of a request follows the length of its primes, whatever the size class. At the barrier given, the
// exponentiation is past the end of dq, but not yet of dp.
constexpr u32 AT_ZERO_BITS = 1040;
const rsa_key *short_key()
{
    return sample_key(540, 485, "11", SAMPLE_RANDOM);
}

// The largest key of the class, and then a fault in one half of a short one: in the blinding, the
// exponentiation or the check.
template <u32 SIZE>
void test_latency(u32 first_shape, u32 last_shape)
{
    static u32 barriers, strike;
    Bench bench(SIZE);
    for (u32 shape = first_shape; shape <= last_shape; shape++)
        bench.add(shape, test_random());
    bench.run_latency();
    bench.check_all_right();

    Bench faulty(SIZE);
    faulty.set_key(0, short_key());
    faulty.add(0, test_random());
    emulator_on_barrier([](u32 count) {
        using Tile = LatencyTile<SIZE>;
        barriers = count;
        // Channel 7, modulo q: of the square and the product, or of the skipped product alone.
        for (u32 i = strike == AT_ZERO_BITS ? 31 : 30; count == strike && i < 32; i++)
            for (u32 base = 0; base < 2; base++)
                Tile::shared().digits[base * Tile::TEAM + i] ^= 1 << 9;
    });
    test_defer([](void *) { emulator_on_barrier(nullptr); }, nullptr);
    faulty.run_latency();
    faulty.check_right(0);
    for (u32 at : { 5U, barriers / 2, AT_ZERO_BITS, barriers - 6 }) {
        if (SIZE > 0 && at != AT_ZERO_BITS)
            continue;
        strike = at;
        faulty.run_latency();
        CHECK_MSG(faulty.withheld(0), "a fault at barrier %u of %u got through", at, barriers);
    }
}

// A warp for each shape of key, with all the edge cases. The first is recoded.
void test_wide(u32 size, std::initializer_list<u32> shapes)
{
    Bench bench(size);
    for (u32 shape : shapes)
        for (u32 i = 0; i < WIDE_WARP_REQUESTS; i++)
            bench.add(shape, i);
    bench.recode(0);
    bench.run_wide(32);
    bench.check_all_right();
}

// One flipped bit in a half between two launches, in an unblinder, and in the device's copy of a block.
template <u32 SIZE>
void test_wide_with_faults(u32 threads)
{
    Bench bench(SIZE);
    bench.set_key(0, sample_key(512, 513, "3", SAMPLE_RANDOM));
    for (u32 i = 0; i < threads / 2; i++)
        bench.add(0, SAMPLE_EDGES + i);
    bench.run_wide_stages(0, WIDE_SLICES, threads);
    auto &scratch = reinterpret_cast<WideScratch<SIZE> *>(bench.launch.scratch)[threads / 32 - 1];
    scratch.values[0][2][4 * 3 + 1].word[0] ^= 1 << 9;
    scratch.unblinders[1][5][4 * 2].word[3] ^= 1;
    scratch.inputs.word(15, bench.words - 1) ^= 1 << 24;
    bench.run_wide(threads, WIDE_SLICES);
    for (u32 request = 0, last = threads / 2 - 1; request <= last; request++)
        if (request == last - 12 || request == last - 5 || request == last)
            CHECK_MSG(bench.withheld(request), "request %u got through", request);
        else
            bench.check_right(request);
}

// The requests take the shapes of key in turn, from the first one given.
void test_sdpf(Kernel kernel, u32 size, u32 threads, u32 window, u32 shape, u32 count)
{
    Bench bench(size);
    for (u32 i = 0; i < count; i++)
        bench.add((shape + i) % SAMPLE_SHAPES, SAMPLE_EDGES + test_random_below(1000));
    bench.run_sdpf(kernel, threads, window);
    bench.check_all_right();
    CHECK_EQ(bench.launch.receipts[count], GPU_RECEIPT_PENDING);
}

} // namespace

TEST(emulated_narrow_2048)
{
    test_narrow(0, 4);
}

TEST(emulated_narrow_3072)
{
    test_narrow(1, 5);
}

TEST(emulated_narrow_4096)
{
    test_narrow(2, 3);
}

TEST(emulated_narrow_edge_blocks)
{
    Bench bench(0);
    for (u32 i = 0; i < SAMPLE_EDGES; i++)
        bench.add(1, i);
    bench.run_narrow(5);
    bench.check_all_right();
}

TEST(emulated_latency_2048)
{
    test_latency<0>(0, SAMPLE_SHAPES - 1);
}

TEST(emulated_latency_3072)
{
    test_latency<1>(1, 1);
}

TEST(emulated_latency_4096)
{
    test_latency<2>(1, 1);
}

TEST(emulated_latency_edge_blocks)
{
    Bench bench(0);
    bench.set_key(0, short_key());
    for (u32 i = 0; i < SAMPLE_EDGES; i++)
        bench.add(0, i);
    bench.run_latency();
    bench.check_all_right();
}

// A factor that was the same under another blind, as the number one would be, could show in the power drawn.
TEST(emulated_latency_multiplies_only_blinded_numbers)
{
    // The barriers from the first use of the blind to the end of the exponentiation, nearly.
    constexpr u32 FIRST = 6, WATCHED = 2 * 540;
    static u32 earlier[WATCHED][2], repeats;
    Bench bench(0);
    bench.set_key(0, short_key());
    bench.add(0, test_random());
    emulator_on_barrier([](u32 count) {
        const auto &shared = LatencyTile<0>::shared();
        const u32 now[2] = { shared.factors[1], shared.digits[1] }; // of the product for p
        for (u32 i = 0; i < 2 && count >= FIRST && count < WATCHED; i++)
            repeats += std::exchange(earlier[count][i], now[i]) == now[i];
    });
    test_defer([](void *) { emulator_on_barrier(nullptr); }, nullptr);
    bench.run_latency();
    test_random_bytes(const_cast<u32 *>(bench.launch.blinds), sizeof(u32) * GPU_BLIND_WORDS);
    bench.run_latency();
    CHECK_EQ(repeats, 0);
    bench.run_latency(); // the same blind again, to show that repeats are seen
    CHECK(repeats > WATCHED);
}

TEST(emulated_latency_damaged_key_is_withheld)
{
    Bench bench(0);
    for (u32 shape = 0; shape < 4; shape++) {
        bench.set_key(shape, short_key());
        bench.add(shape, test_random());
    }
    bench.slots[0].exponents[0][3] ^= 4;
    bench.slots[1].modulus[1] ^= 1;
    std::memset(bench.slots[2].narrow[1], 0, sizeof bench.slots[2].narrow[1]);
    for (narrow_lane &lane : bench.slots[3].narrow[0])
        lane.cube = {};
    bench.run_latency();
    for (u32 request = 0; request < 4; request++)
        CHECK_MSG(bench.withheld(request), "request %u got through", request);
}

TEST(emulated_wide_2048)
{
    test_wide(0, { 0, 1, 2, 3, 4, 5 });
}

TEST(emulated_wide_3072)
{
    test_wide(1, { 2 });
}

TEST(emulated_wide_4096)
{
    test_wide(2, { 0 });
}

TEST(emulated_wide_faults_are_withheld_at_every_size)
{
    test_wide_with_faults<0>(wide_most_threads(0));
    test_wide_with_faults<1>(32);
    test_wide_with_faults<2>(32);
}

TEST(emulated_wide_damaged_key_is_withheld)
{
    Bench bench(0);
    const rsa_key *key = sample_key(512, 513, "3", SAMPLE_RANDOM);
    for (u32 shape = 0; shape < 4; shape++)
        bench.set_key(shape, key);
    for (u32 i = 0; i < 4 * WIDE_WARP_REQUESTS; i++)
        bench.add(i / WIDE_WARP_REQUESTS, SAMPLE_EDGES + i);
    bench.slots[0].schedules[0][1].words[20] ^= 1;
    bench.slots[1].modulus[1] ^= 1;
    std::memset(bench.slots[2].wide[1], 0, sizeof bench.slots[2].wide[1]);
    for (wide_lane &lane : bench.slots[3].wide[0])
        lane.cube = {};
    bench.run_wide(32);
    for (u32 request = 0; request < bench.launch.count; request++)
        CHECK_MSG(bench.withheld(request), "request %u got through", request);
}

// One bit of one CRT half flips in the middle of the ladder, and again while the halves are put together.
TEST(emulated_fault_in_one_half_is_withheld)
{
    static u32 barriers, strike;
    Bench bench(0);
    for (u32 i = 0; i < NARROW_REQUESTS; i++)
        bench.add(3, test_random());
    emulator_on_barrier([](u32 count) {
        barriers = count;
        if (count == strike)
            for (auto &base : NarrowTile<0>::shared().digits)
                base[5][7] ^= 1 << 9; // request 2, modulo q
    });
    test_defer([](void *) { emulator_on_barrier(nullptr); }, nullptr);
    bench.run_narrow(4);
    bench.check_all_right();
    for (u32 at : { 5U, barriers / 2, barriers - 26 }) {
        strike = at;
        bench.run_narrow(4);
        CHECK_MSG(bench.withheld(2), "a fault at barrier %u of %u got through", at, barriers);
        for (u32 request : { 0U, 1U, 3U })
            bench.check_right(request);
    }
}

TEST(emulated_damaged_key_is_withheld)
{
    Bench bench(0);
    for (u32 shape = 2; shape < 6; shape++)
        bench.add(shape, test_random());
    bench.slots[2].exponents[0][3] ^= 4;
    bench.slots[3].modulus[1] ^= 1;
    std::memset(bench.slots[4].narrow[1], 0, sizeof bench.slots[4].narrow[1]);
    for (narrow_lane &lane : bench.slots[5].narrow[0])
        lane.cube = {};
    bench.run_narrow(4);
    for (u32 request = 0; request < NARROW_REQUESTS; request++)
        CHECK_MSG(bench.withheld(request), "request %u got through", request);
}

TEST(emulated_sdpf_2048)
{
    test_sdpf(gpuhsm_sdpf4_0, 0, 4, 4, 0, 7); // the second warp is not full
    test_sdpf(gpuhsm_sdpf8_0, 0, 8, SDPF_MIN_WINDOW, 1, 2);
    test_sdpf(gpuhsm_sdpf16_0, 0, 16, 5, 1, 1);
}

TEST(emulated_sdpf_3072)
{
    test_sdpf(gpuhsm_sdpf4_1, 1, 4, 3, 1, 4);
    test_sdpf(gpuhsm_sdpf16_1, 1, 16, 5, 5, 1);
}

TEST(emulated_sdpf_4096)
{
    test_sdpf(gpuhsm_sdpf8_2, 2, 8, 4, 1, 2);
}

TEST(emulated_sdpf_edge_blocks)
{
    Bench bench(0);
    for (u32 i = 0; i < SAMPLE_EDGES; i++)
        bench.add(3, i);
    bench.run_sdpf(gpuhsm_sdpf4_0, 4, 4);
    bench.check_all_right();
}

// Request 0 is sound, and shares its warp with damaged ones.
TEST(emulated_sdpf_damaged_key_is_withheld)
{
    Bench bench(0);
    for (u32 shape = 0; shape < SAMPLE_SHAPES; shape++)
        bench.add(shape, test_random());
    bench.slots[1].exponents[1][3] ^= 4;
    bench.slots[2].sdpf.coefficient[0] ^= 1;
    std::memset(bench.slots[3].sdpf.halves[0].cube, 0, sizeof bench.slots[3].sdpf.halves[0].cube);
    bench.slots[4].sdpf.halves[1].one[2] ^= 1;
    // With p all zeros, both sides of the congruence vanish for a block below R.
    bench.slots[5].sdpf.halves[0] = {};
    std::fill_n(bench.inputs + 5 * bench.words, bench.words - 1, 0);
    bench.run_sdpf(gpuhsm_sdpf4_0, 4, 4);
    bench.check_right(0);
    for (u32 request = 1; request < SAMPLE_SHAPES; request++)
        CHECK_MSG(bench.withheld(request), "request %u got through", request);
}
