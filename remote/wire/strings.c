/* Bytes, in both directions. */
#include "remote/wire/kinds.h"
#include "store/token.h"
#include "token/limits.h"

#include <string.h>

void wire_put_bytes(struct buffer *out, const void *data, CK_ULONG size, size_t limit)
{
    bool travels = data && size <= limit;
    buffer_put_u8(out, travels);
    wire_put_number(out, size);
    if (travels && out->size + size > WIRE_MAX_FRAME)
        out->failed = true;
    else if (travels)
        buffer_put(out, data, size);
}

/* The entry points take their inputs without const, and do not write to them. */
void *wire_get_bytes(struct reader *in, CK_ULONG *size)
{
    bool travels = wire_get_flag(in);
    *size = wire_get_number(in);
    return travels ? (void *)reader_get(in, *size) : NULL;
}

void wire_get_into(struct reader *in, void *data, CK_ULONG size, CK_ULONG room)
{
    in->failed |= size > room;
    reader_copy(in, data, size);
}

/* ---- BYTES and PIN */

static void put_input(struct buffer *out, const struct wire_value *value)
{
    wire_put_bytes(out, value->data, value->number, WIRE_MAX_DATA);
}

static void get_input(struct wire_decoder *in, struct wire_value *value)
{
    value->data = wire_get_bytes(&in->reader, &value->number);
}

/* One that is too long stays so. */
static void put_pin(struct buffer *out, const struct wire_value *value)
{
    wire_put_bytes(out, value->data, wire_at_most(value->number, LIMIT_PASSPHRASE_MAX + 1), SIZE_MAX);
}

const struct wire_kind wire_kind_BYTES = { "dn", put_input, get_input, NULL, NULL, NULL };
const struct wire_kind wire_kind_PIN = { "dn", put_pin, get_input, NULL, NULL, NULL };

/* ---- LABEL: text with no length, which ends at a zero or at the most that is read */

static void put_label(struct buffer *out, const struct wire_value *value)
{
    wire_put_bytes(out, value->data, value->data ? strnlen(value->data, STORE_LABEL_SIZE) : 0, SIZE_MAX);
}

static void get_label(struct wire_decoder *in, struct wire_value *value)
{
    const void *text = wire_get_bytes(&in->reader, &value->number);
    in->reader.failed |= value->number > STORE_LABEL_SIZE;
    if (text && (value->data = wire_alloc(in, 1, STORE_LABEL_SIZE + 1)))
        memcpy(value->data, text, value->number);
}

const struct wire_kind wire_kind_LABEL = { "d", put_label, get_label, NULL, NULL, NULL };

/* ---- OUTPUT: as in PKCS#11, section 5.2. In the daemon, number is the client's room. */

static void put_output_room(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->data != NULL);
    buffer_put_u8(out, value->length != NULL);
    wire_put_number(out, value->data && value->length ? *value->length : 0);
}

static void get_output_room(struct wire_decoder *in, struct wire_value *value)
{
    bool has_data = wire_get_flag(&in->reader);
    bool has_length = wire_get_flag(&in->reader);
    value->number = wire_at_most(wire_get_number(&in->reader), WIRE_MAX_DATA + WIRE_OUTPUT_GROWTH);
    CK_ULONG room = wire_at_most(value->number, in->frame_size + WIRE_OUTPUT_GROWTH);
    if (has_data)
        value->data = wire_alloc(in, 1, room);
    if (has_length && (value->length = wire_alloc(in, 1, sizeof *value->length)))
        *value->length = room;
}

bool wire_widen_output(struct wire_value *value, struct arena *arena)
{
    if (!value->data || !value->length || *value->length > value->number)
        return false;
    void *wider = arena_alloc(arena, *value->length);
    if (wider)
        value->data = wider;
    return wider != NULL;
}

static void put_output(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    if (!value->length || (rv != CKR_OK && rv != CKR_BUFFER_TOO_SMALL))
        return;
    wire_put_number(out, *value->length);
    if (rv == CKR_OK && value->data)
        buffer_put(out, value->data, *value->length);
}

static void get_output(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    if (!value->length || (rv != CKR_OK && rv != CKR_BUFFER_TOO_SMALL))
        return;
    CK_ULONG size = wire_get_number(in);
    if (rv == CKR_OK && value->data)
        wire_get_into(in, value->data, size, *value->length);
    if (!in->failed)
        *value->length = size;
}

const struct wire_kind wire_kind_OUTPUT = { "dl",       put_output_room, get_output_room,
                                            put_output, get_output,      NULL };

/* ---- FILL: room that comes back full */

static void put_fill_room(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->data && value->number <= WIRE_MAX_DATA);
    wire_put_number(out, value->number);
}

static void get_fill_room(struct wire_decoder *in, struct wire_value *value)
{
    bool has_data = wire_get_flag(&in->reader);
    value->number = wire_get_number(&in->reader);
    in->reader.failed |= has_data && value->number > WIRE_MAX_DATA;
    if (has_data)
        value->data = wire_alloc(in, 1, value->number);
}

static void put_fill(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->data)
        buffer_put(out, value->data, value->number);
}

static void get_fill(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->data)
        reader_copy(in, value->data, value->number);
}

const struct wire_kind wire_kind_FILL = { "dn", put_fill_room, get_fill_room, put_fill, get_fill, NULL };

/*
 * ---- FILE: a result of any size, in a struct buffer. The client's grows, and its owner clears it. The
 * daemon's only points into the arena.
 */

static void get_file_place(struct wire_decoder *in, struct wire_value *value)
{
    value->data = wire_alloc(in, 1, sizeof(struct buffer));
}

static void put_file(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    const struct buffer *file = value->data;
    if (rv == CKR_OK)
        buffer_put_field(out, file->data, file->size);
}

static void get_file(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    size_t size = 0;
    const uint8_t *contents = rv == CKR_OK ? reader_get_field(in, &size) : NULL;
    if (contents)
        buffer_put(value->data, contents, size);
}

const struct wire_kind wire_kind_FILE = { "d", NULL, get_file_place, put_file, get_file, NULL };
