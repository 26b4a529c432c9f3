/*
 * One growable writer and one bounds-checked reader for binary records. Integers are big-endian.
 * A failure is sticky in both, so a run of calls needs one check at its end.
 */
#ifndef COMMON_BUFFER_H
#define COMMON_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start from { 0 }. The bytes live in secret memory, so they may be a key's. */
struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed; /* memory ran out, or a field was too long for its length prefix */
};

/* Appends size zero bytes and returns them, or NULL. The pointer lasts until the next append. */
uint8_t *buffer_extend(struct buffer *buffer, size_t size);

/* Makes room for size more bytes, so that appending them will not move the others. */
bool buffer_reserve(struct buffer *buffer, size_t size);

void buffer_put(struct buffer *buffer, const void *data, size_t size);
void buffer_put_u8(struct buffer *buffer, uint8_t value);
void buffer_put_u32(struct buffer *buffer, uint32_t value);
void buffer_put_u64(struct buffer *buffer, uint64_t value);

/* A field is a 32-bit length and that many bytes. */
void buffer_put_field(struct buffer *buffer, const void *data, size_t size);

/* Replaces four bytes that have been written, unless the buffer has failed. */
void buffer_set_u32(struct buffer *buffer, size_t offset, uint32_t value);

/* Wipes the bytes and starts again, in the same memory. */
void buffer_rewind(struct buffer *buffer);

/* Wipes and releases the bytes, and leaves the buffer as new. */
void buffer_clear(struct buffer *buffer);

/* Start from { .data = bytes, .size = count }. After a failure every read gives 0 or NULL. */
struct reader {
    const uint8_t *data; /* what is left */
    size_t size;
    bool failed;
};

/* The next size bytes, in place. */
const uint8_t *reader_get(struct reader *reader, size_t size);

/* Copies the next size bytes. After a failure, out is left as it was. */
void reader_copy(struct reader *reader, void *out, size_t size);

uint8_t reader_get_u8(struct reader *reader);
uint32_t reader_get_u32(struct reader *reader);
uint64_t reader_get_u64(struct reader *reader);
const uint8_t *reader_get_field(struct reader *reader, size_t *size);

/* Whether every read succeeded and nothing is left over. */
bool reader_done(const struct reader *reader);

#endif
