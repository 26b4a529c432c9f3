#include "tests/fuzz/support/fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 256, MAX_CHANGES = 8 };

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_folder, *scratch_file;
static struct reader current_input;

static void set_up(void)
{
    seed_folder = test_scratch_dir();
    scratch_file = test_format("%s/input", test_scratch_dir());
    test_setenv("GPUHSM_CONF", NULL);
    test_setenv("GPUHSM_SOCKET", NULL);
    test_setenv("GPUHSM_STORE", test_scratch_dir());
    test_setenv("GPUHSM_ENGINE", "cpu");
    fuzz_set_up();
}

/* The seeds are one more corpus, unless the arguments are files to run again. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static char *arguments[MAX_ARGUMENTS + 2];
    struct stat status;

    if (!test_set_up(set_up))
        exit(EXIT_FAILURE);
    if (*argc > MAX_ARGUMENTS)
        return 0;
    for (int i = 0; i < *argc; i++) {
        arguments[i] = (*argv)[i];
        if (i > 0 && stat(arguments[i], &status) == 0 && !S_ISDIR(status.st_mode))
            return 0;
    }
    arguments[(*argc)++] = (char *)seed_folder;
    *argv = arguments;
    return 0;
}

static void run_input(void)
{
    fuzz_one(&current_input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    current_input = (struct reader){ .data = data, .size = size };
    if (!test_run(run_input))
        abort();
    return 0;
}

void fuzz_seed(const void *data, size_t size)
{
    static unsigned count;

    fuzz_write_file(test_format("%s/%04u", seed_folder, count++), data, size);
}

static void clear_buffer(void *buffer)
{
    buffer_clear(buffer);
}

struct buffer *fuzz_buffer(void)
{
    struct buffer *buffer = test_alloc(sizeof *buffer);

    test_defer(clear_buffer, buffer);
    return buffer;
}

void fuzz_write_file(const char *path, const void *data, size_t size)
{
    /* Not O_TRUNC, after which ext4 writes the file out when it is closed. */
    int descriptor = open(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);

    CHECK(descriptor >= 0);
    CHECK_EQ(write(descriptor, data, size), size);
    CHECK_EQ(ftruncate(descriptor, (off_t)size), 0);
    close(descriptor);
}

struct buffer *fuzz_read_file(const char *path)
{
    struct buffer *bytes = fuzz_buffer();
    struct stat status;
    int descriptor = open(path, O_RDONLY);

    CHECK(descriptor >= 0 && fstat(descriptor, &status) == 0);
    CHECK_EQ(read(descriptor, buffer_extend(bytes, (size_t)status.st_size), (size_t)status.st_size),
             status.st_size);
    close(descriptor);
    return bytes;
}

const char *fuzz_file(const void *data, size_t size)
{
    fuzz_write_file(scratch_file, data, size);
    return scratch_file;
}

uint64_t draw_number(struct reader *input)
{
    enum { TWO_BYTES = 0xf0, FOUR_BYTES = 0xf4, EIGHT_BYTES, EDGES };
    static const uint64_t edges[] = { 256,        1024,       65536,     INT32_MAX,  1ULL << 31,
                                      UINT32_MAX, 1ULL << 32, INT64_MAX, 1ULL << 63, UINT64_MAX };
    uint8_t first = reader_get_u8(input);

    if (first < TWO_BYTES)
        return first;
    if (first < FOUR_BYTES) {
        uint64_t high = reader_get_u8(input);
        return high << 8 | reader_get_u8(input);
    }
    if (first >= EDGES)
        return edges[first - EDGES];
    return first == FOUR_BYTES ? reader_get_u32(input) : reader_get_u64(input);
}

size_t draw_below(struct reader *input, size_t limit)
{
    uint64_t number = draw_number(input);

    return limit > 0 ? (size_t)(number % limit) : 0;
}

struct reader draw_part(struct reader *input)
{
    uint64_t wanted = draw_number(input);
    size_t left = input->failed ? 0 : input->size, size = wanted < left ? (size_t)wanted : left;

    return (struct reader){ .data = size > 0 ? reader_get(input, size) : (const uint8_t *)"", .size = size };
}

void draw_changes(struct reader *input, struct buffer *bytes)
{
    enum { FLIP, OVERWRITE, CUT, APPEND, KINDS };

    for (size_t left = draw_below(input, MAX_CHANGES); left > 0; left--) {
        size_t kind = draw_below(input, KINDS), at = draw_below(input, bytes->size);
        struct reader part = draw_part(input);

        if (kind == APPEND)
            buffer_put(bytes, part.data, part.size);
        else if (kind == CUT)
            bytes->size = at;
        for (size_t i = 0; kind <= OVERWRITE && i < part.size && at + i < bytes->size; i++)
            bytes->data[at + i] = kind == FLIP ? bytes->data[at + i] ^ part.data[i] : part.data[i];
    }
}
