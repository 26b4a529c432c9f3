/*
 * A libFuzzer target defines the first two functions. Both run as cases of the harness, so they may use its
 * checks and the test client, and a failed check is a finding. The module is linked in, with Argon2id at its
 * lowest cost and no syncs.
 */
#ifndef TESTS_FUZZ_SUPPORT_FUZZ_H
#define TESTS_FUZZ_SUPPORT_FUZZ_H

#include "common/buffer.h"
#include "tests/support/harness.h"

/* Runs once, and makes the seeds. What it allocates lasts. */
void fuzz_set_up(void);
/* Past its end the input reads as zeros, so let zero choose what is usual. Then seeds can be short. */
void fuzz_one(struct reader *input);

void fuzz_seed(const void *data, size_t size);
#define FUZZ_SEED(...) fuzz_seed((const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

/* An empty buffer that is cleared when the case ends. */
struct buffer *fuzz_buffer(void);
void fuzz_write_file(const char *path, const void *data, size_t size);
struct buffer *fuzz_read_file(const char *path);
/* The path of a scratch file, which the next call overwrites. */
const char *fuzz_file(const void *data, size_t size);

/* Each takes one byte for a small number, and more for a large one. */
uint64_t draw_number(struct reader *input);
size_t draw_below(struct reader *input, size_t limit);
/* A size, and up to that many bytes in place. */
struct reader draw_part(struct reader *input);
/* A count, and that many changes: of bits, of size, or to bytes of the input. */
void draw_changes(struct reader *input, struct buffer *bytes);

#endif
