// The private operation in three kernels, for Hopper: the highest throughput, for many requests to a key.
// The narrow tile blinds, the wide tile exponentiates, and the narrow tile finishes.
#include "gpu/kernels/rns/finish.cuh"
#include "gpu/kernels/rns/wide_tile.cuh"

template <u32 SIZE>
struct WideScratch {
    gpu_pair operands[2][wide_channels(SIZE)];
    Halves unblinders[narrow_channels(SIZE)];

    DEVICE static WideScratch &of(const gpu_launch &launch, u32 request)
    {
        static_assert(sizeof(WideScratch) == gpu_scratch_pairs(SIZE) * sizeof(gpu_pair));
        return reinterpret_cast<WideScratch *>(launch.scratch)[request];
    }
};

template <u32 SIZE>
struct WidePower {
    using Tile = WideTile<SIZE>;
    using Digit = u32;
    static constexpr u32 Q = Tile::Q, THREADS = Tile::THREADS, ONES = wide_table_row(SIZE) - 32;

    Tile &tile;
    const u32 *exponent;

    DEVICE static u32 &cell(u32 base, u32 q, u32 h, u32 column)
    {
        return Tile::shared().table[4 * q + 2 * h + base][column];
    }
    // Secret: digit. It moves the column by multiples of 32 words, so a thread's bank stays the same.
    DEVICE static u32 column_of(Digit digit)
    {
        u32 is_zero = opaque(0U - ((digit - 1) >> 31));
        return (((digit - 1) * THREADS + threadIdx.x) & ~is_zero) | ((ONES + threadIdx.x % 32) & is_zero);
    }

    DEVICE Digit digit(u32 position, u32 window) const
    {
        return exponent_digit(exponent, position, window);
    }
    DEVICE void keep(u32 entry)
    {
        const u32 column = (entry - 1) * THREADS + threadIdx.x;
        EACH_RESIDUE(q, h)
        cell(0, q, h, column) = tile.value[0][q][h], cell(1, q, h, column) = tile.value[1][q][h];
    }
    DEVICE void fetch(Digit digit)
    {
        const u32 column = column_of(digit);
        EACH_RESIDUE(q, h)
        tile.value[0][q][h] = cell(0, q, h, column), tile.value[1][q][h] = cell(1, q, h, column);
    }
    DEVICE void multiply_by_entry(Digit digit)
    {
        const u32 column = column_of(digit);
        tile.multiply([&](u32 base, u32 q, u32 h) { return cell(base, q, h, column); });
    }
    DEVICE void square()
    {
        tile.multiply([&](u32 base, u32 q, u32 h) { return tile.value[base][q][h]; });
    }

    // Makes one of the key's constants entry 0, which all warps share.
    DEVICE void share(const wide_lane *prime, gpu_pair wide_lane::*which)
    {
        __syncthreads();
        ROLLED
        for (u32 row = opaque(threadIdx.x) / 32; row < Tile::K; row += THREADS / 32) {
            const gpu_pair &constant = prime[tile.channel(row / 4)].*which;
            Tile::shared().table[row][ONES + threadIdx.x % 32] = row % 2 ? constant.n : constant.m;
        }
        __syncthreads();
    }
};

// Leaves x in the wide tile's residues and Montgomery form, and its unblinder, in each request's scratch.
template <u32 SIZE>
DEVICE void wide_begin(const gpu_launch &launch)
{
    constexpr u32 K = wide_channels(SIZE);
    const gpu_fragment host_words = read_host_words<SIZE>(launch);
    NarrowTile<SIZE> tile(launch);
    const Converter<SIZE> converter{ tile };
    const gpu_conversion &to_wide = launch.tables->to_wide;
    blind(tile, host_words);
    tile.multiply(tile.constant(&narrow_lane::wide_one));
    auto &scratch = WideScratch<SIZE>::of(launch, request_at(launch, tile.number / 2));
    scratch.unblinders[tile.channel] = tile.parked(PARKED_UNBLINDER);
    for (u32 h = 0; h < 2; h++)
        converter.room.inputs[tile.number + h][tile.channel] = tile.value.of[h].n;
    converter.template map<narrow_channels(SIZE), 2 * K + 1>(to_wide);
    if (tile.channel < K) {
        const wide_channel &c = launch.tables->wide[tile.channel];
        for (u32 h = 0; h < 2; h++)
            scratch.operands[h][tile.channel] = {
                residue_reduce(converter.corrected(to_wide, tile.number + h, tile.channel, 2 * K), c.m),
                residue_reduce(converter.corrected(to_wide, tile.number + h, K + tile.channel, 2 * K), c.n)
            };
    }
    wipe_shared_memory(narrow_shared_bytes(SIZE, launch.window), tile.THREADS);
}

// Turns each operand x into x^(d-1), in the narrow tile's Montgomery form. Blocks take p and q in turn.
template <u32 SIZE>
DEVICE void wide_power(const gpu_launch &launch)
{
    constexpr u32 Q = WideTile<SIZE>::Q;
    const u32 half = blockIdx.x % 2, first = blockIdx.x / 2 * wide_requests(SIZE);
    const gpu_slot &key = launch.slots[slot_number(launch, first)];
    WideTile<SIZE> tile(*launch.tables, key.wide[half]);
    WidePower<SIZE> power{ tile, key.exponents[half] };
    u32 thread = threadIdx.x;
    auto operand = [&](u32 q, u32 h) -> gpu_pair & {
        u32 row = thread / 32 * 16 + thread % 32 / 4 + 8 * h;
        return WideScratch<SIZE>::of(launch, first + row).operands[half][tile.channel(q)];
    };

    EACH_RESIDUE(q, h)
    tile.value[0][q][h] = operand(q, h).m, tile.value[1][q][h] = operand(q, h).n;

    power.share(key.wide[half], &wide_lane::one);
    ladder(power, min(key.prime_bits - 1, gpu_prime_bits(SIZE) - 1) + 1, wide_window(SIZE));
    power.share(key.wide[half], &wide_lane::leave);
    power.multiply_by_entry(0);
    thread = opaque(thread); // or the addresses would be kept across the ladder
    EACH_RESIDUE(q, h)
    operand(q, h) = { 0, tile.value[1][q][h] };
    wipe_shared_memory(wide_shared_bytes(SIZE), wide_threads(SIZE));
}

// Takes each request from its scratch, which it wipes, to its answer.
template <u32 SIZE>
DEVICE void wide_end(const gpu_launch &launch)
{
    constexpr u32 K = narrow_channels(SIZE);
    NarrowTile<SIZE> tile(launch);
    const Converter<SIZE> converter{ tile };
    const gpu_conversion &from_wide = launch.tables->from_wide;
    auto &scratch = WideScratch<SIZE>::of(launch, request_at(launch, tile.number / 2));

    tile.parked(PARKED_UNBLINDER) = scratch.unblinders[tile.channel];
    scratch.unblinders[tile.channel] = {};
    for (u32 h = 0; h < 2 && tile.channel < wide_channels(SIZE); h++) {
        converter.room.inputs[tile.number + h][tile.channel] = scratch.operands[h][tile.channel].n;
        scratch.operands[h][tile.channel] = {};
    }
    converter.template map<wide_channels(SIZE), 2 * K + 1>(from_wide);
    for (u32 h = 0; h < 2; h++)
        tile.value.of[h] = {
            residue_reduce(converter.corrected(from_wide, tile.number + h, tile.channel, 2 * K), tile.c.m),
            residue_reduce(converter.corrected(from_wide, tile.number + h, K + tile.channel, 2 * K), tile.c.n)
        };
    finish(tile);
}

// NOLINTBEGIN(bugprone-macro-parentheses): a template's name
#define WIDE_KERNEL(name, size, threads, blocks)                                                             \
    KERNEL(threads, blocks) gpuhsm_##name##_##size(const __grid_constant__ gpu_launch launch)                \
    {                                                                                                        \
        name<size>(launch);                                                                                  \
    }
// NOLINTEND(bugprone-macro-parentheses)
#define WIDE_KERNELS(size)                                                                                   \
    WIDE_KERNEL(wide_begin, size, narrow_threads(size), narrow_blocks_per_processor(size))                   \
    WIDE_KERNEL(wide_power, size, wide_threads(size), 1)                                                     \
    WIDE_KERNEL(wide_end, size, narrow_threads(size), narrow_blocks_per_processor(size))

WIDE_KERNELS(0)
WIDE_KERNELS(1)
WIDE_KERNELS(2)
