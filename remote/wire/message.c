#include "remote/wire/message.h"

#include <string.h>

#define KIND(kind, index) &wire_kind_##kind
#define ROW(id, name, traits, operation, ...)                                                                \
    [id] = { #name, traits, operation, { WIRE_EACH(KIND, __VA_ARGS__) } },

const struct wire_row wire_rows[WIRE_IDS] = { WIRE_STANDARD_CALLS(ROW) WIRE_ADAPTED_CALLS(ROW) };

static const uint8_t magic[6] = { 'g', 'p', 'u', 'h', 's', 'm' };

/* Attribute values and flat parameters hold CK_ULONGs as they lie in memory,
 * so both ends must agree on that. */
static const CK_ULONG sample = 0x01020304;

void wire_frame_reset(struct buffer *frame)
{
    if (frame->capacity > WIRE_SMALL_FRAME)
        buffer_clear(frame);
    else
        buffer_rewind(frame);
}

void wire_frame_begin(struct buffer *frame)
{
    wire_frame_reset(frame);
    buffer_put_u32(frame, 0);
}

bool wire_frame_end(struct buffer *frame)
{
    if (frame->failed || frame->size > WIRE_MAX_FRAME)
        return false;
    buffer_set_u32(frame, 0, (uint32_t)(frame->size - WIRE_HEADER_SIZE));
    return true;
}

size_t wire_frame_size(const struct buffer *frame)
{
    uint32_t body = reader_get_u32(&(struct reader){ .data = frame->data, .size = frame->size });
    return WIRE_HEADER_SIZE + (size_t)wire_at_most(body, WIRE_MAX_FRAME);
}

struct reader wire_frame_body(const struct buffer *frame)
{
    return (struct reader){ .data = frame->data + WIRE_HEADER_SIZE, .size = frame->size - WIRE_HEADER_SIZE };
}

/* ---- Greetings. Every version begins them so. */

static void put_preamble(struct buffer *out)
{
    buffer_put(out, magic, sizeof magic);
    buffer_put_u32(out, WIRE_VERSION);
    buffer_put_field(out, &sample, sizeof sample);
}

static enum wire_verdict get_preamble(struct reader *in)
{
    size_t size = 0;
    const uint8_t *start = reader_get(in, sizeof magic);
    uint32_t version = reader_get_u32(in);
    const uint8_t *theirs = reader_get_field(in, &size);
    if (in->failed || memcmp(start, magic, sizeof magic) != 0)
        return WIRE_MALFORMED;
    bool same = version == WIRE_VERSION && size == sizeof sample && memcmp(theirs, &sample, size) == 0;
    return same ? WIRE_VALID : WIRE_INCOMPATIBLE;
}

void wire_put_greeting(struct buffer *out, const struct wire_greeting *greeting)
{
    put_preamble(out);
    buffer_put_u8(out, (uint8_t)greeting->purpose);
    buffer_put_u32(out, greeting->generation);
    buffer_put(out, greeting->ticket, sizeof greeting->ticket);
}

enum wire_verdict wire_get_greeting(struct reader in, struct wire_greeting *greeting)
{
    enum wire_verdict verdict = get_preamble(&in);
    if (verdict != WIRE_VALID)
        return verdict;
    uint8_t purpose = reader_get_u8(&in);
    greeting->purpose = (enum wire_purpose)(purpose % WIRE_PURPOSES);
    greeting->generation = reader_get_u32(&in);
    reader_copy(&in, greeting->ticket, sizeof greeting->ticket);
    return reader_done(&in) && purpose < WIRE_PURPOSES ? WIRE_VALID : WIRE_MALFORMED;
}

void wire_put_welcome(struct buffer *out, const struct wire_welcome *welcome)
{
    put_preamble(out);
    buffer_put_u64(out, welcome->rv);
    wire_put_reason(out, welcome->reason);
    buffer_put_u32(out, welcome->connections);
    buffer_put(out, welcome->ticket, sizeof welcome->ticket);
}

enum wire_verdict wire_get_welcome(struct reader in, struct wire_welcome *welcome)
{
    enum wire_verdict verdict = get_preamble(&in);
    if (verdict != WIRE_VALID)
        return verdict;
    welcome->rv = wire_get_number(&in);
    wire_get_reason(&in, welcome->reason);
    welcome->connections = reader_get_u32(&in);
    reader_copy(&in, welcome->ticket, sizeof welcome->ticket);
    return reader_done(&in) ? WIRE_VALID : WIRE_MALFORMED;
}

/* ---- Requests */

static void start_call(struct wire_call *call, enum wire_id id)
{
    *call = (struct wire_call){ .id = id, .row = &wire_rows[id] };
    for (; call->row->kinds[call->count]; call->count++)
        call->values[call->count].kind = call->row->kinds[call->count];
}

void wire_call_collect(struct wire_call *call, enum wire_id id, va_list parameters)
{
    start_call(call, id);
    for (struct wire_value *value = call->values; value < call->values + call->count; value++) {
        for (const char *letter = value->kind->parameters; *letter; letter++) {
            if (*letter == 'n')
                value->number = va_arg(parameters, CK_ULONG);
            else if (*letter == 'b')
                value->number = (CK_BBOOL)va_arg(parameters, int);
            else if (*letter == 'd')
                value->data = va_arg(parameters, void *);
            else if (*letter == 'l')
                value->length = va_arg(parameters, CK_ULONG *);
            else
                (void)va_arg(parameters, CK_NOTIFY);
        }
    }
}

struct wire_value *wire_call_find(struct wire_call *call, const struct wire_kind *kind)
{
    for (size_t i = 0; i < call->count; i++)
        if (call->values[i].kind == kind)
            return &call->values[i];
    return NULL;
}

void wire_put_call(struct buffer *out, const struct wire_call *call)
{
    buffer_put_u8(out, (uint8_t)call->id);
    for (const struct wire_value *value = call->values; value < call->values + call->count; value++)
        if (value->kind->put_argument)
            value->kind->put_argument(out, value);
}

size_t wire_get_request(struct reader in, struct arena *arena, struct wire_call calls[WIRE_MAX_CALLS])
{
    struct wire_decoder decoder = { .reader = in, .arena = arena, .frame_size = in.size };
    size_t count = 0;
    while (decoder.reader.size > 0 && !decoder.reader.failed && count < WIRE_MAX_CALLS) {
        uint8_t id = reader_get_u8(&decoder.reader);
        if (id >= WIRE_IDS || !wire_rows[id].name)
            return 0;
        struct wire_call *call = &calls[count++];
        start_call(call, id);
        for (struct wire_value *value = call->values; value < call->values + call->count; value++)
            if (value->kind->get_argument)
                value->kind->get_argument(&decoder, value);
    }
    return reader_done(&decoder.reader) ? count : 0;
}

/* ---- Replies */

void wire_put_answer(struct buffer *out, const struct wire_call *call, CK_RV rv)
{
    buffer_put_u64(out, rv);
    buffer_put_u8(out, call != NULL);
    for (size_t i = 0; call && i < call->count; i++)
        if (call->values[i].kind->put_result)
            call->values[i].kind->put_result(out, &call->values[i], rv);
}

CK_RV wire_get_answer(struct reader *in, const struct wire_call *call, bool *ran)
{
    CK_RV rv = wire_get_number(in);
    *ran = wire_get_flag(in);
    in->failed |= !*ran && rv == CKR_OK;
    for (size_t i = 0; call && *ran && !in->failed && i < call->count; i++)
        if (call->values[i].kind->get_result)
            call->values[i].kind->get_result(in, &call->values[i], rv);
    return in->failed ? CKR_DEVICE_ERROR : rv;
}

void wire_put_reason(struct buffer *out, const char *reason)
{
    buffer_put_field(out, reason, strnlen(reason, WIRE_REASON_SIZE - 1));
}

void wire_get_reason(struct reader *in, char reason[WIRE_REASON_SIZE])
{
    size_t size = reader_get_u32(in);
    wire_get_into(in, reason, size, WIRE_REASON_SIZE - 1);
    reason[in->failed ? 0 : size] = '\0';
}
