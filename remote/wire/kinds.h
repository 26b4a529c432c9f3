/*
 * The kinds of argument, and how each travels to the daemon and back.
 *
 * The daemon rebuilds a caller's arguments, wrong ones too, so that the entry points decide every return
 * code. A pointer whose data cannot travel arrives as a null pointer with its length, which they all refuse.
 * No address ever travels.
 */
#ifndef REMOTE_WIRE_KINDS_H
#define REMOTE_WIRE_KINDS_H

#include "common/buffer.h"
#include "common/cryptoki.h"
#include "remote/wire/arena.h"
#include "remote/wire/objects.h"

enum {
    WIRE_MAX_DATA = 256 << 20, /* bytes in one input, output or backup */
    WIRE_MAX_FRAME = WIRE_MAX_DATA + (1 << 20),
    WIRE_OUTPUT_GROWTH =
        1024, /* only ML-DSA, ML-KEM and held-back input make a step's output outgrow its input by more */
};

/* One argument, which stands for up to four parameters of a function. */
struct wire_value {
    const struct wire_kind *kind;
    void *data;
    CK_ULONG number; /* the value itself, or how many items data has or has room for */
    CK_ULONG *length;
    struct wire_translator *translator; /* the call's, while the value is written or its result read */
};

struct wire_decoder {
    struct reader reader; /* also fails if the arena does */
    struct arena *arena;
    size_t frame_size;
};

struct wire_kind {
    /* The parameters in order: n is number, d data, l length, b a CK_BBOOL in number, and c a callback. */
    const char *parameters;
    /* Any may be NULL, for nothing. The client runs the first and the last. */
    void (*put_argument)(struct buffer *out, const struct wire_value *value);
    void (*get_argument)(struct wire_decoder *in, struct wire_value *value);
    void (*put_result)(struct buffer *out, const struct wire_value *value, CK_RV rv);
    void (*get_result)(struct reader *in, const struct wire_value *value, CK_RV rv);
    const struct wire_layout *layout; /* of a record */
};

/* scalars.c */
extern const struct wire_kind wire_kind_NUMBER, wire_kind_BOOLEAN, wire_kind_SESSION, wire_kind_CALLBACK,
    wire_kind_OBJECT, wire_kind_HANDLE, wire_kind_NEW_OBJECT, wire_kind_LIST, wire_kind_NEW_OBJECTS,
    wire_kind_FOUND;
/* strings.c */
extern const struct wire_kind wire_kind_BYTES, wire_kind_PIN, wire_kind_LABEL, wire_kind_OUTPUT,
    wire_kind_FILL, wire_kind_FILE;
/* records.c */
extern const struct wire_kind wire_kind_SLOT_INFO, wire_kind_TOKEN_INFO, wire_kind_MECHANISM_INFO,
    wire_kind_SESSION_INFO, wire_kind_BACKUP, wire_kind_LOSSES, wire_kind_CHECK, wire_kind_STATUS,
    wire_kind_APPROVAL, wire_kind_DAEMON_STATUS;
/* templates.c, mechanism.c and batch.c */
extern const struct wire_kind wire_kind_TEMPLATE, wire_kind_TEMPLATES, wire_kind_QUERY, wire_kind_MECHANISM,
    wire_kind_BATCH;

/* ---- What the kinds are made of */

/* Zeroed memory for count items, or NULL with the decoder failed. */
void *wire_alloc(struct wire_decoder *in, size_t count, size_t size);

bool wire_get_flag(struct reader *in);

/* CK_UNAVAILABLE_INFORMATION stays so, whatever the size of a CK_ULONG at each end. */
void wire_put_number(struct buffer *out, CK_ULONG number);
CK_ULONG wire_get_number(struct reader *in);

/* Whether there is data, its size, and the data. With more than limit bytes, there is none. */
void wire_put_bytes(struct buffer *out, const void *data, CK_ULONG size, size_t limit);
void *wire_get_bytes(struct reader *in, CK_ULONG *size);

/* Reads size bytes into data, and fails if it has less room than that. */
void wire_get_into(struct reader *in, void *data, CK_ULONG size, CK_ULONG room);

/* A mechanism that exists. */
void wire_put_mechanism(struct buffer *out, const CK_MECHANISM *mechanism,
                        struct wire_translator *translator);
CK_MECHANISM *wire_get_mechanism(struct wire_decoder *in);

/*
 * The daemon first lends an OUTPUT only the room that it usually needs. After CKR_BUFFER_TOO_SMALL this gives
 * it more, if the client has that much. True means that the call is to be made again.
 */
bool wire_widen_output(struct wire_value *value, struct arena *arena);

static inline CK_ULONG wire_at_most(CK_ULONG number, CK_ULONG limit)
{
    return number < limit ? number : limit;
}

#endif
