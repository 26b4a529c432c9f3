/* Frames, and the greetings, requests and replies in them. Nothing here knows how they are carried. */
#ifndef REMOTE_WIRE_MESSAGE_H
#define REMOTE_WIRE_MESSAGE_H

#include "remote/wire/calls.h"

#include <stdarg.h>

enum {
    WIRE_VERSION = 3,
    WIRE_HEADER_SIZE = 4,
    WIRE_ID_SIZE = 4, /* with which each frame after the greeting begins */
    WIRE_GOODBYE = 0, /* the id of a daemon's last frame. It has run no call that it has not answered */
    WIRE_MAX_GREETING = 1024, /* bytes in the first frame, either way */
    WIRE_TICKET_SIZE = 16,
    WIRE_MAX_CREDENTIAL = 768,
    WIRE_MAX_CONNECTIONS = 8, /* of one client */
    WIRE_REASON_SIZE = 512,
    WIRE_SMALL_FRAME =
        16384 - 16, /* fills a block of secret memory. A larger one's is not kept for the next */
};

/* ---- Frames */

/* Wipes the buffer's last frame. */
void wire_frame_reset(struct buffer *frame);

/* Write the body between these two. False if memory ran out, or the frame is too large. */
void wire_frame_begin(struct buffer *frame);
MUST_CHECK bool wire_frame_end(struct buffer *frame);

struct reader wire_frame_body(const struct buffer *frame);

/* ---- The first frame on a connection, and its answer */

enum wire_purpose { WIRE_CREATE, WIRE_JOIN, WIRE_PROBE, WIRE_PURPOSES };

struct wire_greeting {
    enum wire_purpose purpose;
    uint8_t ticket[WIRE_TICKET_SIZE]; /* to join one */
    struct reader credential;         /* in the daemon, it points into the frame */
};

struct wire_welcome {
    CK_RV rv;
    char reason[WIRE_REASON_SIZE];
    bool passing;         /* a refusal that is worth another try */
    bool denied;          /* one by the rules of access */
    uint32_t connections; /* the most that the client may have */
    uint8_t ticket[WIRE_TICKET_SIZE];
};

enum wire_verdict { WIRE_VALID, WIRE_INCOMPATIBLE /* another version, or an unknown call */, WIRE_MALFORMED };

void wire_put_greeting(struct buffer *out, const struct wire_greeting *greeting);
enum wire_verdict wire_get_greeting(struct reader in, struct wire_greeting *greeting);
void wire_put_welcome(struct buffer *out, const struct wire_welcome *welcome);
enum wire_verdict wire_get_welcome(struct reader in, struct wire_welcome *welcome);

/* ---- Requests and replies */

/* The Init that travels with a step, or with check_init. */
struct wire_init {
    bool present;
    struct reader encoded;   /* in the client: what wire_put_mechanism has written */
    CK_MECHANISM *mechanism; /* in the daemon */
    CK_OBJECT_HANDLE key;
    uint64_t login; /* from its approval; 0 if the key needs none */
};

/* What check_init says of an Init that would succeed. */
struct wire_approval {
    uint64_t login;     /* tells this login from all others; 0 if the key needs none */
    uint64_t needs_pin; /* 1 if the key wants a context-specific login */
    uint64_t room;      /* with which an asynchronous session defers the last step; 0 if it never does */
};

struct wire_call {
    enum wire_id id;
    const struct wire_row *row;
    struct wire_init init;
    struct wire_translator *translator;
    size_t count;
    struct wire_value values[WIRE_MAX_ARGUMENTS]; /* the last member, and set only up to the count */
};

/* Takes a function's own parameters, in their order. */
void wire_call_collect(struct wire_call *call, enum wire_id id, va_list parameters);
void wire_call_make(struct wire_call *call, enum wire_id id, ...);

/* The call's first argument of this kind, or NULL. */
struct wire_value *wire_call_find(struct wire_call *call, const struct wire_kind *kind);

/* Whether the operation outlives a step that has got this answer. */
bool wire_call_goes_on(struct wire_call *call, CK_RV rv);

/* These write and read what follows a frame's id. An arena that runs out gives WIRE_MALFORMED. */
void wire_put_request(struct buffer *out, const struct wire_call *call);
enum wire_verdict wire_get_request(struct reader in, struct arena *arena, struct wire_call *call);

struct wire_reply {
    CK_RV rv;
    bool ran;   /* if not, the reply has no results */
    bool spins; /* the daemon has cores to spare */
    char reason[WIRE_REASON_SIZE];
};

void wire_put_reply(struct buffer *out, const struct wire_call *call, const struct wire_reply *reply);

/* Writes the results to the caller's memory. False if the reply is malformed. */
MUST_CHECK bool wire_get_reply(struct reader in, const struct wire_call *call, struct wire_reply *reply);

#endif
