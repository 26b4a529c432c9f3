#include "remote/wire/inbox.h"

#include "common/secret.h"

#include <endian.h>
#include <string.h>

static size_t unread(const struct inbox *inbox)
{
    return inbox->bytes.size - inbox->start;
}

/* With no struct reader, whose calls would be made several times for each frame. */
static uint32_t word_at(const struct inbox *inbox, size_t offset)
{
    uint32_t word;
    memcpy(&word, inbox->bytes.data + inbox->start + offset, sizeof word);
    return be32toh(word);
}

size_t inbox_peek(const struct inbox *inbox, uint32_t *id)
{
    if (unread(inbox) < WIRE_HEADER_SIZE)
        return 0;
    size_t body = word_at(inbox, 0);
    if (body < WIRE_ID_SIZE || body > WIRE_MAX_FRAME)
        return SIZE_MAX;
    if (unread(inbox) < WIRE_HEADER_SIZE + WIRE_ID_SIZE)
        return 0;
    *id = word_at(inbox, WIRE_HEADER_SIZE);
    return WIRE_HEADER_SIZE + body;
}

static size_t next_size(const struct inbox *inbox)
{
    return inbox_peek(inbox, &(uint32_t){ 0 });
}

bool inbox_has_frame(const struct inbox *inbox)
{
    size_t size = next_size(inbox);
    return size > 0 && size <= unread(inbox);
}

bool inbox_is_empty(const struct inbox *inbox)
{
    return unread(inbox) == 0 && inbox->skipped == 0;
}

bool inbox_reserve(struct inbox *inbox)
{
    struct buffer *bytes = &inbox->bytes;
    size_t size = next_size(inbox), left = unread(inbox);
    if (size < WIRE_SMALL_FRAME)
        size = WIRE_SMALL_FRAME;
    if (size > bytes->capacity) {
        struct buffer larger = { 0 };
        if (!buffer_reserve(&larger, size))
            return false;
        if (left > 0)
            buffer_put(&larger, bytes->data + inbox->start, left);
        buffer_clear(bytes);
        *bytes = larger;
    } else if (inbox->start > 0) {
        memmove(bytes->data, bytes->data + inbox->start, left);
        secret_wipe(bytes->data + bytes->size - wire_at_most(left, inbox->start),
                    wire_at_most(left, inbox->start));
        bytes->size = left;
    }
    inbox->start = 0;
    return true;
}

static void pass_over(struct inbox *inbox, size_t size)
{
    size_t here = wire_at_most(size, unread(inbox));
    secret_wipe(inbox->bytes.data + inbox->start, here);
    inbox->start += here;
    inbox->skipped = size - here;
}

enum transport_status inbox_fill(struct inbox *inbox, struct transport *transport)
{
    struct buffer *bytes = &inbox->bytes;
    enum transport_status status =
        transport->read(transport, bytes->data + bytes->size, bytes->capacity - bytes->size, &bytes->size);
    pass_over(inbox, inbox->skipped);
    return status;
}

void inbox_take(struct inbox *inbox, struct buffer *frame)
{
    size_t size = next_size(inbox);
    if (size > WIRE_SMALL_FRAME) {
        buffer_clear(frame);
        *frame = inbox->bytes;
        *inbox = (struct inbox){ 0 };
    } else {
        buffer_put(frame, inbox->bytes.data + inbox->start, size);
        pass_over(inbox, size);
    }
}

void inbox_drop(struct inbox *inbox)
{
    pass_over(inbox, next_size(inbox));
    if (inbox->bytes.capacity > WIRE_SMALL_FRAME) {
        buffer_clear(&inbox->bytes);
        inbox->start = 0;
    }
}

void inbox_clear(struct inbox *inbox)
{
    buffer_clear(&inbox->bytes);
    *inbox = (struct inbox){ 0 };
}
