// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/gpu/emulated/emulator.h"

#include "tests/support/harness.h"

#include <csetjmp>
#include <iterator>
#include <ucontext.h>

EmulatedIndex threadIdx, blockIdx, blockDim;

#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))

// Several times as fast as _longjmp, since the processor goes on predicting returns.
extern "C" void emulator_switch_stacks(void **from, void *to);
asm(R"(
    .pushsection .text
emulator_switch_stacks:
    .irp saved, rbp, rbx, r12, r13, r14, r15
    push %\saved
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp saved, r15, r14, r13, r12, rbx, rbp
    pop %\saved
    .endr
    ret
    .popsection
)");
#else
#define VECTORISED
#endif

namespace
{

constexpr uint32_t MOST_THREADS = 576, BARRIERS = 16, MOST_SHARED_BYTES = 227 * 1024, STACK_BYTES = 64 * 1024;
constexpr uint32_t MOST_COLUMNS = 256;

enum class State { READY, AT_EXCHANGE, PASSING_BARRIER, AT_BARRIER, FINISHED };

void fiber_main();

#ifdef __x86_64__
struct Context {
    void *top;

    // Six registers, the place to start at, and a word that aligns the stack as a call would.
    void prepare(char *stack)
    {
        void **words = reinterpret_cast<void **>(stack + STACK_BYTES) - 8;
        std::fill_n(words, 8, nullptr);
        words[6] = reinterpret_cast<void *>(fiber_main);
        top = words;
    }

    void switch_to(const Context &next)
    {
        emulator_switch_stacks(&top, next.top);
    }
};
#else
// ucontext gives a fiber its stack. Switching uses _longjmp, which makes no system call.
struct Context {
    jmp_buf resume;
    char *unused_stack;

    void prepare(char *stack)
    {
        unused_stack = stack;
    }

    __attribute__((noinline)) void switch_to(Context &next)
    {
        static ucontext_t start;
        if (_setjmp(resume)) // NOLINT(cert-err52-cpp)
            return;
        if (!next.unused_stack)
            _longjmp(next.resume, 1); // NOLINT(cert-err52-cpp)
        getcontext(&start);
        start.uc_stack = { next.unused_stack, 0, STACK_BYTES };
        makecontext(&start, fiber_main, 0);
        next.unused_stack = nullptr;
        setcontext(&start);
    }
};
#endif

struct Fiber {
    Context context;
    State state;
    uint32_t exchanges;
    uint32_t barrier, barrier_threads; // of the last one that it came to
};

Fiber fibers[MOST_THREADS];
// The padding spreads the tops of the stacks over the sets of the cache.
alignas(64) char stacks[MOST_THREADS][STACK_BYTES + 7 * 64];
Context scheduler;
WarpOffer offers[2][MOST_THREADS];
alignas(128) unsigned char shared[MOST_SHARED_BYTES];
void (*current_kernel)(gpu_launch);
const gpu_launch *current_launch;
uint32_t current_threads;
void (*barrier_hook)(uint32_t);

// The lanes of a warp run in turn, and the last goes back to the scheduler.
void yield(State state)
{
    Fiber &fiber = fibers[threadIdx.x++];
    fiber.state = state;
    fiber.context.switch_to(threadIdx.x % 32 ? fibers[threadIdx.x].context : scheduler);
}

void fiber_main()
{
    current_kernel(*current_launch);
    yield(State::FINISHED);
}

// A warp runs as far as it can before the next one moves, so a missing barrier shows as a wrong result.
State run_warp(uint32_t first)
{
    do {
        threadIdx.x = first;
        scheduler.switch_to(fibers[first].context);
        for (uint32_t thread = first; thread < first + 32; thread++)
            CHECK_MSG(fibers[thread].state == fibers[first].state,
                      "the lanes of a warp wait at different places");
    } while (fibers[first].state == State::AT_EXCHANGE);
    return fibers[first].state;
}

// Counts a warp in at its barrier, and returns whether that opens.
bool arrive(const Fiber &warp, uint32_t (&arrived)[BARRIERS])
{
    if ((arrived[warp.barrier] += 32) < warp.barrier_threads)
        return false;
    arrived[warp.barrier] = 0;
    for (uint32_t first = 0; first < current_threads; first += 32)
        if (fibers[first].state == State::AT_BARRIER && fibers[first].barrier == warp.barrier)
            fibers[first].state = State::READY;
    return true;
}

void run_block(uint32_t threads)
{
    for (uint32_t thread = 0; thread < threads; thread++) {
        fibers[thread].state = State::READY;
        fibers[thread].context.prepare(stacks[thread]);
        fibers[thread].exchanges = 0;
    }
    const bool backwards = test_random() % 2;
    uint32_t arrived[BARRIERS] = {}, opened = 0;
    for (uint32_t finished = 0, place = 0; finished < threads;) {
        CHECK_MSG(place < threads, "some warps wait at a barrier that the others never come to");
        const uint32_t first = backwards ? threads - 32 - place : place;
        if (fibers[first].state == State::AT_BARRIER || fibers[first].state == State::FINISHED) {
            place += 32;
        } else if (run_warp(first) == State::FINISHED) {
            finished += 32;
        } else if (arrive(fibers[first], arrived)) {
            place = 0;
            if (barrier_hook)
                barrier_hook(++opened);
        }
    }
    CHECK_MSG(std::count(arrived, std::end(arrived), 0) == BARRIERS, "a barrier was left half open");
}

// The warp's last product of matrices, by column and row. Lane 0 runs first, and works it out for all.
uint32_t product[MOST_COLUMNS][16];

// The first four words of the offers are the left operand. The right one is laid out as wgmma reads it: in
// tiles of eight columns, with the first 16 bytes of each column and then the last 16.
VECTORISED void multiply_matrices(const WarpOffer *warp, const unsigned char *right, uint32_t columns)
{
    unsigned char bytes[16 * 32];
    int16_t rows[16 * 32], column[32];
    for (uint32_t lane = 0; lane < 32; lane++)
#pragma GCC unroll 4
        for (uint32_t word = 0; word < 4; word++)
            std::memcpy(&bytes[(word % 2 * 8 + lane / 4) * 32 + word / 2 * 16 + lane % 4 * 4],
                        &warp[lane].words[word], 4);
    for (uint32_t i = 0; i < 16 * 32; i++)
        rows[i] = bytes[i];
    for (size_t n = 0; n < columns; n++) {
        unsigned char halves[32];
        std::memcpy(halves, right + n / 8 * 256 + n % 8 * 16, 16);
        std::memcpy(halves + 16, right + n / 8 * 256 + n % 8 * 16 + 128, 16);
        for (size_t k = 0; k < 32; k++)
            column[k] = halves[k];
#pragma GCC unroll 16
        for (size_t row = 0; row < 16; row++) {
            int32_t sum = 0;
            for (size_t k = 0; k < 32; k++)
                sum += rows[32 * row + k] * column[k];
            product[n][row] = uint32_t(sum);
        }
    }
}

void take_product(uint32_t *d, uint32_t words, bool add)
{
    const uint32_t row = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
    for (size_t tile = 0; tile < words / 4; tile++)
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            d[4 * tile + i] =
                (add ? d[4 * tile + i] : 0) + product[8 * tile + first + i % 2][row + i / 2 * 8];
}

WarpOffer &next_offer()
{
    return offers[fibers[threadIdx.x].exchanges % 2][threadIdx.x];
}

const WarpOffer *exchange_offers()
{
    const WarpOffer *warp = &offers[fibers[threadIdx.x].exchanges++ % 2][threadIdx.x / 32 * 32];
    yield(State::AT_EXCHANGE);
    return warp;
}

// Word by word, since copying a whole offer that was just written stalls the processor.
const WarpOffer *exchange_operands(gpu_fragment a, uint32_t b0, uint32_t b1)
{
    uint32_t *words = next_offer().words;
    words[0] = a.word[0];
    words[1] = a.word[1];
    words[2] = a.word[2];
    words[3] = a.word[3];
    words[4] = b0;
    words[5] = b1;
    return exchange_offers();
}

} // namespace

void emulate(void (*kernel)(gpu_launch), uint32_t blocks, uint32_t threads, uint32_t shared_bytes,
             const gpu_launch &launch)
{
    CHECK(threads <= MOST_THREADS && shared_bytes <= MOST_SHARED_BYTES);
    current_kernel = kernel;
    current_threads = threads;
    current_launch = &launch;
    blockDim.x = threads;
    std::memset(shared, 0, sizeof shared);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        test_random_bytes(shared, shared_bytes);
        run_block(threads);
        CHECK_MSG(shared[0] == 0 && std::memcmp(shared, shared + 1, sizeof shared - 1) == 0,
                  "the kernel left something in shared memory");
    }
    current_launch = nullptr;
}

void emulator_on_barrier(void (*hook)(uint32_t))
{
    barrier_hook = hook;
}

void *shared_memory()
{
    return shared;
}

void __syncthreads()
{
    emulate_barrier(0, current_threads, true);
}

void emulate_barrier(uint32_t number, uint32_t threads, bool wait)
{
    fibers[threadIdx.x].barrier = number;
    fibers[threadIdx.x].barrier_threads = threads;
    yield(wait ? State::AT_BARRIER : State::PASSING_BARRIER);
}

const WarpOffer *warp_exchange(const WarpOffer &offer)
{
    next_offer() = offer;
    return exchange_offers();
}

void mma(uint32_t (&d)[4], gpu_fragment a, uint32_t b0, uint32_t b1)
{
    const WarpOffer *warp = exchange_operands(a, b0, b1);
    if (threadIdx.x % 32 == 0) {
        uint32_t right[2][32];
        for (uint32_t lane = 0; lane < 32; lane++) {
            right[0][lane] = warp[lane].words[4];
            right[1][lane] = warp[lane].words[5];
        }
        multiply_matrices(warp, reinterpret_cast<const unsigned char *>(right), 8);
    }
    take_product(d, 4, true);
}

void emulate_wgmma(uint32_t *d, uint32_t words, gpu_fragment a, uint32_t matrix, bool add)
{
    const WarpOffer *warp = exchange_operands(a, matrix, 0);
    CHECK_MSG(matrix == warp[0].words[4], "the lanes of a warp name different matrices");
    if (threadIdx.x % 32 == 0) {
        CHECK(words % 4 == 0 && 2 * words <= MOST_COLUMNS);
        multiply_matrices(warp, shared + 16 * matrix, 2 * words);
    }
    take_product(d, words, add);
}
