/* Cuts what a transport delivers into frames. Start from { 0 }. */
#ifndef REMOTE_WIRE_INBOX_H
#define REMOTE_WIRE_INBOX_H

#include "remote/transport.h"
#include "remote/wire/message.h"

struct inbox {
    struct buffer bytes; /* small frames, or one large frame */
    size_t start;        /* of the next frame; the bytes before it have been wiped */
    size_t skipped;      /* bytes still to come of a frame that has been dropped */
};

/* The next frame's whole size and its id, or 0 until these have arrived. Above WIRE_MAX_FRAME is malformed.
 */
size_t inbox_peek(const struct inbox *inbox, uint32_t *id);

bool inbox_has_frame(const struct inbox *inbox);

/* False once a frame has begun to arrive. */
bool inbox_is_empty(const struct inbox *inbox);

/* Makes room for the next frame, as far as its size is known. False if memory ran out. */
MUST_CHECK bool inbox_reserve(struct inbox *inbox);

/* Reads once. It must have room, and no whole frame. */
enum transport_status inbox_fill(struct inbox *inbox, struct transport *transport);

/* Moves the next frame, which must be whole, into an empty buffer. That fails if memory runs out. */
void inbox_take(struct inbox *inbox, struct buffer *frame);

/* Forgets the next frame, whose size must be known. */
void inbox_drop(struct inbox *inbox);

void inbox_clear(struct inbox *inbox);

#endif
