/* Frames, and the greetings, requests and replies in them. Nothing here knows how they are carried. */
#ifndef REMOTE_WIRE_MESSAGE_H
#define REMOTE_WIRE_MESSAGE_H

#include "common/clock.h"
#include "remote/wire/calls.h"

#include <stdarg.h>

enum {
    WIRE_VERSION = 2,
    WIRE_HEADER_SIZE = 4,
    WIRE_MAX_GREETING = 1024, /* bytes in the first frame, either way */
    WIRE_MAX_CALLS = 3,       /* in one request */
    WIRE_TICKET_SIZE = 16,
    WIRE_REASON_SIZE = 512,
    WIRE_SMALL_FRAME = 64 << 10, /* the memory of a larger one is not kept for the next */
};

/* How long a client may rely on an Init that it sent ahead, from the moment of sending. */
#define WIRE_LEASE (10 * MILLISECONDS)

/* ---- Frames */

/* Wipes the buffer's last frame. */
void wire_frame_reset(struct buffer *frame);

/* Write the body between these two. False if memory ran out, or the frame is too large. */
void wire_frame_begin(struct buffer *frame);
MUST_CHECK bool wire_frame_end(struct buffer *frame);

/* What the header, which must have arrived, says of the whole frame. */
size_t wire_frame_size(const struct buffer *frame);
struct reader wire_frame_body(const struct buffer *frame);

/* ---- The first frame on a connection, and its answer */

enum wire_purpose { WIRE_CREATE, WIRE_JOIN, WIRE_PROBE, WIRE_PURPOSES };

struct wire_greeting {
    enum wire_purpose purpose;
    uint32_t generation;              /* to create a client: how many the process has had before */
    uint8_t ticket[WIRE_TICKET_SIZE]; /* to join one */
};

struct wire_welcome {
    CK_RV rv;
    char reason[WIRE_REASON_SIZE];
    uint32_t connections; /* the most that the client may have */
    uint8_t ticket[WIRE_TICKET_SIZE];
};

enum wire_verdict { WIRE_VALID, WIRE_INCOMPATIBLE /* of another version or word size */, WIRE_MALFORMED };

void wire_put_greeting(struct buffer *out, const struct wire_greeting *greeting);
enum wire_verdict wire_get_greeting(struct reader in, struct wire_greeting *greeting);
void wire_put_welcome(struct buffer *out, const struct wire_welcome *welcome);
enum wire_verdict wire_get_welcome(struct reader in, struct wire_welcome *welcome);

/* ---- Requests and replies */

struct wire_call {
    enum wire_id id;
    const struct wire_row *row;
    struct wire_value values[WIRE_MAX_ARGUMENTS];
    size_t count;
};

/* Takes a function's own parameters, in their order. */
void wire_call_collect(struct wire_call *call, enum wire_id id, va_list parameters);

/* The call's first argument of this kind, or NULL. */
struct wire_value *wire_call_find(struct wire_call *call, const struct wire_kind *kind);

/* A request is one call after another. */
void wire_put_call(struct buffer *out, const struct wire_call *call);

/* Returns the number of calls, or 0 if the request is malformed or the arena exhausted. */
size_t wire_get_request(struct reader in, struct arena *arena, struct wire_call calls[WIRE_MAX_CALLS]);

/* A reply is an answer to each call up to the first that fails, then the reason, then a flag for cores to
 * spare. call is NULL if it did not run. */
void wire_put_answer(struct buffer *out, const struct wire_call *call, CK_RV rv);
void wire_put_reason(struct buffer *out, const char *reason);

/* Writes the results to the caller's memory. call is NULL for one that has none. */
CK_RV wire_get_answer(struct reader *in, const struct wire_call *call, bool *ran);
void wire_get_reason(struct reader *in, char reason[WIRE_REASON_SIZE]);

#endif
