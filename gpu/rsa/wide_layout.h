/* What the host and the wide tile's kernels agree on: the shape of a block, its memory, and the schedules. */
#ifndef GPU_RSA_WIDE_LAYOUT_H
#define GPU_RSA_WIDE_LAYOUT_H

#include "gpu/rsa/layout.h"

#include <stdbool.h>

enum {
    WIDE_WARP_REQUESTS = 16,
    WIDE_GROUP_REQUESTS = 64, /* of a warpgroup */
    WIDE_GROUP_THREADS = 128,
    WIDE_MOST_ENTRIES = 3,
};

GPU_INLINE uint32_t wide_channels(uint32_t size)
{
    return size == 0 ? 36 : size == 1 ? 56 : 72;
}

/* The most warpgroups whose tables fit in shared memory. A block may have fewer. */
GPU_INLINE uint32_t wide_groups(uint32_t size)
{
    return 3 - size;
}

GPU_INLINE uint32_t wide_most_threads(uint32_t size)
{
    return wide_groups(size) * WIDE_GROUP_THREADS;
}

/* Whether a multiplication subtracts a modulus from each large residue in base N. */
GPU_INLINE bool wide_trims_residues(uint32_t size)
{
    return size == 2;
}

/* How many times m is added to a residue in base M to keep it positive. */
GPU_INLINE uint32_t wide_fold_margin(uint32_t size)
{
    return size ? 2 : 5;
}

/* ---- Schedules. A step of 0 squares, and any other multiplies by table entry step - 1. Entry 0 is x. */

GPU_INLINE uint32_t wide_entries(uint32_t size)
{
    return size ? 2 : 3;
}

/*
 * The steps from the entry before to this one: a hexadecimal digit for each, modulo 4, the lowest first. A
 * plain schedule uses x^3. A recoded one uses x^145 and x^727, or x^791 where there is room for one only.
 */
GPU_INLINE uint64_t wide_table_chain(uint32_t size, uint32_t entry, bool recoded)
{
    if (!recoded)
        return entry == 1 ? 0x14 : 0;
    return size ? 0x14141441444414 : entry == 1 ? 0x144441444 : 0x2414;
}

/*
 * The length of a schedule, for a longer prime of so many bits. Every exponent fits the plain one. The
 * recoded one is 3.6 standard deviations above what a random exponent needs.
 */
GPU_INLINE uint32_t wide_schedule_steps(uint32_t size, uint32_t bits, bool recoded)
{
    if (!recoded)
        return bits + (bits + 1) / 2;
    return size ? bits * 1295 / 1024 + 4 : bits * 1251 / 1024 + 5;
}

/* ---- Shared memory */

/* A matrix has a row of tiles for every eight inputs. The second has one more tile in a row, for alpha. */
GPU_INLINE uint32_t wide_matrix_index(uint32_t size, uint32_t second, uint32_t input, uint32_t output,
                                      uint32_t byte)
{
    uint32_t tile = input / 8 * (wide_channels(size) / 2 + second) + output / 4 * 2 + byte / 2;
    return tile * 64 + input / 4 % 2 * 32 + (output % 4 * 2 + byte % 2) * 4 + input % 4;
}

GPU_INLINE uint32_t wide_matrix_words(uint32_t size, uint32_t second)
{
    return wide_matrix_index(size, second, (wide_channels(size) + 7) / 8 * 8, 0, 0);
}

/* How many of a thread's fragments of entry 1 stay in the scratch, for want of shared memory. */
GPU_INLINE uint32_t wide_outside_fragments(uint32_t size)
{
    return size == 2 ? 6 : 0;
}

GPU_INLINE uint32_t wide_table_fragments(uint32_t size)
{
    return wide_entries(size) * wide_channels(size) / 4 - wide_outside_fragments(size);
}

/* The matrices, the moduli, and each thread's table. */
GPU_INLINE uint32_t wide_shared_bytes(uint32_t size, uint32_t threads)
{
    return 4 * (wide_matrix_words(size, 0) + wide_matrix_words(size, 1)) +
           (wide_channels(size) + 7) / 8 * 128 + 16 * wide_table_fragments(size) * threads;
}

/* ---- Device memory between the launches of a flight */

/* Of a request: its block and result, a receipt, and for each prime a value, an unblinder and a table. */
GPU_INLINE uint32_t wide_scratch_bytes(uint32_t size)
{
    return 8 * gpu_block_words(size) + 32 + 16 * wide_channels(size) * (2 + wide_entries(size));
}

#endif
