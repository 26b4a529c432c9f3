/* Secret memory, and the buffers that live in it. */
#include "common/secret.h"
#include "common/buffer.h"
#include "tests/support/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool holds_only(const uint8_t *bytes, size_t size, uint8_t value)
{
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

#define LARGE ((size_t)150000)

static void *churn(void *unused)
{
    struct {
        uint8_t *bytes;
        size_t size;
        uint8_t value;
    } held[32] = { 0 };

    for (size_t round = 0; round < 4000; round++) {
        size_t i = test_random_below(TEST_COUNT(held));

        CHECK(holds_only(held[i].bytes, held[i].size, held[i].value));
        secret_free(held[i].bytes);
        if (round % 64 == 0) {
            secret_trim();
            secret_keep_large(4 * LARGE);
        }
        held[i].size = round % 16 == 0 ? LARGE : test_random_below((size_t)2 << test_random_below(16));
        held[i].value = (uint8_t)(test_random() | 1);
        held[i].bytes = secret_alloc(held[i].size);
        CHECK(held[i].bytes != NULL && (uintptr_t)held[i].bytes % 16 == 0);
        CHECK(holds_only(held[i].bytes, held[i].size, 0));
        memset(held[i].bytes, held[i].value, held[i].size);
    }
    for (size_t i = 0; i < TEST_COUNT(held); i++)
        secret_free(held[i].bytes);
    return unused;
}

TEST(blocks_are_zeroed_aligned_and_never_shared)
{
    pthread_t threads[4];

    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    secret_keep_large(0);
    CHECK(secret_alloc(SIZE_MAX) == NULL);
}

#ifndef __SANITIZE_ADDRESS__

TEST(a_block_is_wiped_as_it_is_freed)
{
    uint8_t *bytes = secret_alloc(100);

    CHECK(bytes != NULL);
    memset(bytes, 0xa5, 100);
    secret_free(bytes);
    CHECK(holds_only(bytes, 100, 0)); /* small blocks stay mapped */
}

static void read_mapping_flags(const void *address, char *line, int capacity)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    bool inside = false;

    CHECK(maps != NULL);
    while (fgets(line, capacity, maps) != NULL && !(inside && strncmp(line, "VmFlags:", 8) == 0)) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16);

        if (*rest == '-')
            inside = start <= (uintptr_t)address && (uintptr_t)address < strtoul(rest + 1, NULL, 16);
    }
    fclose(maps);
}

TEST(small_and_large_blocks_stay_out_of_core_dumps)
{
    for (size_t size = 1; size <= 100000; size *= 100000) {
        void *block = secret_alloc(size);
        char flags[512];

        read_mapping_flags(block, flags, sizeof(flags));
        secret_free(block);
        CHECK_CONTAINS(flags, " dd");
    }
}

#endif

TEST(a_record_reads_back_and_no_prefix_of_it_does)
{
    struct buffer buffer = { 0 };
    uint8_t field[1000];

    test_random_bytes(field, sizeof(field));
    buffer_put_u8(&buffer, 1);
    buffer_put_u32(&buffer, 0x02030405);
    buffer_put_field(&buffer, NULL, 0);
    buffer_put_field(&buffer, field, sizeof(field));
    buffer_put_u64(&buffer, UINT64_MAX - 1);
    CHECK(!buffer.failed);
    CHECK_MEM(buffer.data, "\1\2\3\4\5\0\0\0\0\0\0\3\xe8", 13);

    for (size_t size = 0; size <= buffer.size; size++) {
        struct reader reader = { .data = buffer.data, .size = size };
        size_t field_size;

        CHECK_EQ(reader_get_u8(&reader), size >= 1);
        CHECK_EQ(reader_get_u32(&reader), size >= 5 ? 0x02030405 : 0);
        reader_get_field(&reader, &field_size);
        const uint8_t *got = reader_get_field(&reader, &field_size);
        CHECK(got == NULL ? field_size == 0 : field_size == sizeof(field) && !memcmp(got, field, field_size));
        CHECK(size < buffer.size || !reader_done(&reader));
        CHECK_EQ(reader_get_u64(&reader), size == buffer.size ? UINT64_MAX - 1 : 0);
        CHECK_EQ(reader_done(&reader), size == buffer.size);
    }
    buffer_clear(&buffer);
}

TEST(a_failed_buffer_stays_failed_until_cleared)
{
    struct buffer buffer = { 0 };

    buffer_put_u8(&buffer, 1);
    CHECK(buffer_extend(&buffer, SIZE_MAX) == NULL);
    buffer_put_u8(&buffer, 2);
    CHECK(buffer.failed && buffer.size == 1);
    buffer_clear(&buffer);
    CHECK(buffer_extend(&buffer, 0) != NULL);
    buffer_clear(&buffer);
}
