// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/gpu/emulated/emulator.h"

#include "tests/support/harness.h"

#include <csetjmp>
#include <ucontext.h>
#include <vector>

EmulatedIndex threadIdx, blockIdx, blockDim;

namespace
{

constexpr uint32_t MOST_THREADS = 576, BARRIERS = 16, MOST_SHARED_BYTES = 227 * 1024, STACK_BYTES = 64 * 1024;

enum class State { READY, AT_EXCHANGE, PASSING_BARRIER, AT_BARRIER, FINISHED };

// ucontext gives a fiber its stack. Switching uses _longjmp, which makes no system call.
struct Fiber {
    jmp_buf resume;
    State state;
    uint32_t exchanges;
    uint32_t barrier, barrier_threads; // of the last one that it came to
    bool started;
    alignas(64) char stack[STACK_BYTES];
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
WarpOffer offers[2][MOST_THREADS];
alignas(128) unsigned char shared[MOST_SHARED_BYTES];
void (*current_kernel)(gpu_launch);
const gpu_launch *current_launch;
uint32_t current_threads;
void (*barrier_hook)(uint32_t);

__attribute__((noinline)) void yield(State state)
{
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].resume)) // NOLINT(cert-err52-cpp)
        _longjmp(scheduler, 1);               // NOLINT(cert-err52-cpp)
}

void fiber_main()
{
    current_kernel(*current_launch);
    yield(State::FINISHED);
}

__attribute__((noinline)) void resume(uint32_t thread)
{
    threadIdx.x = thread;
    if (_setjmp(scheduler)) // NOLINT(cert-err52-cpp)
        return;
    Fiber &fiber = fibers[threadIdx.x];
    if (fiber.started)
        _longjmp(fiber.resume, 1); // NOLINT(cert-err52-cpp)
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = { fibers[threadIdx.x].stack, 0, STACK_BYTES };
    makecontext(&context, fiber_main, 0);
    fibers[threadIdx.x].started = true;
    setcontext(&context);
}

// A warp runs as far as it can before the next one moves, so a missing barrier shows as a wrong result.
State run_warp(uint32_t first)
{
    do {
        for (uint32_t thread = first; thread < first + 32; thread++) {
            resume(thread);
            CHECK_MSG(fibers[thread].state == fibers[first].state,
                      "the lanes of a warp wait at different places");
        }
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
        fibers[thread].started = false;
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

// The 32 bytes of one row of the left operand, which four lanes hold.
void gather_row(const WarpOffer *warp, uint32_t upper, int16_t row[32])
{
    for (uint32_t word = 0; word < 8; word++) {
        const uint32_t bytes = warp[threadIdx.x % 32 / 4 * 4 + word % 4].words[word / 4 * 2 + upper];
        for (uint32_t byte = 0; byte < 4; byte++)
            row[4 * word + byte] = int16_t(bytes >> 8 * byte & 255);
    }
}

inline uint32_t dot(const int16_t *row, const unsigned char *column)
{
    int32_t sum = 0;
    for (uint32_t k = 0; k < 16; k++)
        sum += row[k] * int16_t(column[k]);
    return uint32_t(sum);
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
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        std::memset(shared, 0, sizeof shared);
        test_random_bytes(shared, shared_bytes);
        run_block(threads);
        CHECK_MSG(std::all_of(shared, std::end(shared), [](unsigned char byte) { return byte == 0; }),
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
    WarpOffer *all = offers[fibers[threadIdx.x].exchanges++ % 2];
    all[threadIdx.x] = offer;
    yield(State::AT_EXCHANGE);
    return all + threadIdx.x / 32 * 32;
}

void mma(uint32_t (&d)[4], gpu_fragment a, uint32_t b0, uint32_t b1)
{
    const WarpOffer *warp =
        warp_exchange({ { a.word[0], a.word[1], a.word[2], a.word[3], b0, b1 }, nullptr });
    int16_t rows[2][32];
    unsigned char columns[2][32];
    for (uint32_t i = 0; i < 2; i++) {
        gather_row(warp, i, rows[i]);
        for (uint32_t word = 0; word < 8; word++)
            std::memcpy(columns[i] + 4 * word,
                        &warp[(threadIdx.x % 4 * 2 + i) * 4 + word % 4].words[4 + word / 4], 4);
    }
    for (uint32_t i = 0; i < 4; i++)
        d[i] += dot(rows[i / 2], columns[i % 2]) + dot(rows[i / 2] + 16, columns[i % 2] + 16);
}

void emulate_wgmma(uint32_t *d, uint32_t words, gpu_fragment a, uint32_t matrix, bool add)
{
    const WarpOffer *warp = warp_exchange({ { a.word[0], a.word[1], a.word[2], a.word[3] }, nullptr });
    int16_t rows[2][32];
    gather_row(warp, 0, rows[0]);
    gather_row(warp, 1, rows[1]);
    for (uint32_t i = 0; i < words; i++) {
        const unsigned char *column = shared + 16 * matrix + i / 4 * 256 + (threadIdx.x % 4 * 2 + i % 2) * 16;
        d[i] = (add ? d[i] : 0) + dot(rows[i / 2 % 2], column) + dot(rows[i / 2 % 2] + 16, column + 128);
    }
}
