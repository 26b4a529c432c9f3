#include "common/buffer.h"

#include "common/secret.h"

#include <endian.h>
#include <string.h>

/* With the allocator's header, this and each doubling of it just fill a block. */
enum { FIRST_CAPACITY = 240, ALLOCATOR_OVERHEAD = 16 };

static bool buffer_grow(struct buffer *buffer, size_t needed)
{
    size_t capacity = buffer->capacity == 0 ? FIRST_CAPACITY : 2 * buffer->capacity + ALLOCATOR_OVERHEAD;

    if (capacity < needed)
        capacity = needed;
    uint8_t *data = secret_alloc(capacity);
    if (data == NULL)
        return false;
    if (buffer->data != NULL)
        memcpy(data, buffer->data, buffer->size);
    secret_free(buffer->data);
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t needed = buffer->size + size;

    if (buffer->failed || needed < size ||
        ((buffer->data == NULL || needed > buffer->capacity) && !buffer_grow(buffer, needed)))
        buffer->failed = true;
    return !buffer->failed;
}

/* Appends size bytes for the caller to write, and returns them, or NULL. */
static inline uint8_t *buffer_append(struct buffer *buffer, size_t size)
{
    if ((buffer->failed || size >= buffer->capacity - buffer->size) && !buffer_reserve(buffer, size))
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

uint8_t *buffer_extend(struct buffer *buffer, size_t size)
{
    uint8_t *room = buffer_append(buffer, size);

    return room != NULL ? memset(room, 0, size) : NULL;
}

void buffer_put(struct buffer *buffer, const void *data, size_t size)
{
    uint8_t *room = buffer_append(buffer, size);

    if (room != NULL && size != 0)
        memcpy(room, data, size);
}

static inline void write_integer(uint8_t *room, uint64_t value, size_t size)
{
    uint64_t big = htobe64(value);

    if (room != NULL)
        memcpy(room, (uint8_t *)&big + sizeof big - size, size);
}

static inline void buffer_put_integer(struct buffer *buffer, uint64_t value, size_t size)
{
    write_integer(buffer_append(buffer, size), value, size);
}

void buffer_put_u8(struct buffer *buffer, uint8_t value)
{
    buffer_put_integer(buffer, value, sizeof(value));
}

void buffer_put_u32(struct buffer *buffer, uint32_t value)
{
    buffer_put_integer(buffer, value, sizeof(value));
}

void buffer_put_u64(struct buffer *buffer, uint64_t value)
{
    buffer_put_integer(buffer, value, sizeof(value));
}

void buffer_put_field(struct buffer *buffer, const void *data, size_t size)
{
    if (size > UINT32_MAX)
        buffer->failed = true;
    buffer_put_u32(buffer, (uint32_t)size);
    buffer_put(buffer, data, size);
}

void buffer_set_u32(struct buffer *buffer, size_t offset, uint32_t value)
{
    if (!buffer->failed)
        write_integer(buffer->data + offset, value, sizeof(value));
}

void buffer_rewind(struct buffer *buffer)
{
    secret_wipe(buffer->data, buffer->size);
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_clear(struct buffer *buffer)
{
    secret_free(buffer->data);
    *buffer = (struct buffer){ 0 };
}

static inline const uint8_t *reader_take(struct reader *reader, size_t size)
{
    const uint8_t *data = reader->data;

    if (reader->failed || size > reader->size) {
        reader->failed = true;
        return NULL;
    }
    if (size != 0) {
        reader->data += size;
        reader->size -= size;
    }
    return data;
}

const uint8_t *reader_get(struct reader *reader, size_t size)
{
    return reader_take(reader, size);
}

static inline uint64_t reader_get_integer(struct reader *reader, size_t size)
{
    const uint8_t *data = reader_take(reader, size);
    uint64_t big = 0;

    if (data != NULL)
        memcpy((uint8_t *)&big + sizeof big - size, data, size);
    return be64toh(big);
}

void reader_copy(struct reader *reader, void *out, size_t size)
{
    const uint8_t *bytes = reader_get(reader, size);

    if (bytes != NULL)
        memcpy(out, bytes, size);
}

uint8_t reader_get_u8(struct reader *reader)
{
    return (uint8_t)reader_get_integer(reader, sizeof(uint8_t));
}

uint32_t reader_get_u32(struct reader *reader)
{
    return (uint32_t)reader_get_integer(reader, sizeof(uint32_t));
}

uint64_t reader_get_u64(struct reader *reader)
{
    return reader_get_integer(reader, sizeof(uint64_t));
}

const uint8_t *reader_get_field(struct reader *reader, size_t *size)
{
    size_t length = reader_get_u32(reader);
    const uint8_t *data = reader_get(reader, length);

    *size = reader->failed ? 0 : length;
    return data;
}

bool reader_done(const struct reader *reader)
{
    return !reader->failed && reader->size == 0;
}
