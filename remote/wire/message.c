#include "remote/wire/message.h"

#include "include/gpuhsm.h"

#include <string.h>

#define KIND(kind, index) &wire_kind_##kind
#define ROW(id, name, traits, operation, ...)                                                                \
    [id] = { #name, traits, operation, { WIRE_EACH(KIND, __VA_ARGS__) } },

const struct wire_row wire_rows[WIRE_IDS] = { WIRE_STANDARD_CALLS(ROW) WIRE_ADAPTED_CALLS(ROW) };

static const uint8_t magic[6] = { 'g', 'p', 'u', 'h', 's', 'm' };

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

struct reader wire_frame_body(const struct buffer *frame)
{
    return (struct reader){ .data = frame->data + WIRE_HEADER_SIZE, .size = frame->size - WIRE_HEADER_SIZE };
}

/* ---- Greetings. In every version they are the magic, the version and a field, whose end may be unknown. */

static void put_reason(struct buffer *out, const char *reason)
{
    buffer_put_field(out, reason, strnlen(reason, WIRE_REASON_SIZE - 1));
}

static void get_reason(struct reader *in, char reason[WIRE_REASON_SIZE])
{
    size_t size = reader_get_u32(in);
    wire_get_into(in, reason, size, WIRE_REASON_SIZE - 1);
    reason[in->failed ? 0 : size] = '\0';
}

/* Returns where the field begins. */
static size_t begin_greeting(struct buffer *out)
{
    buffer_put(out, magic, sizeof magic);
    buffer_put_u32(out, WIRE_VERSION);
    buffer_put_u32(out, 0);
    return out->size;
}

static void end_greeting(struct buffer *out, size_t start)
{
    buffer_set_u32(out, start - sizeof(uint32_t), (uint32_t)(out->size - start));
}

/* Leaves the reader with the field. */
static enum wire_verdict open_greeting(struct reader *in)
{
    size_t size = 0;
    const uint8_t *start = reader_get(in, sizeof magic);
    uint32_t version = reader_get_u32(in);
    const uint8_t *field = reader_get_field(in, &size);
    if (in->failed || memcmp(start, magic, sizeof magic) != 0)
        return WIRE_MALFORMED;
    *in = (struct reader){ .data = field, .size = size };
    return version == WIRE_VERSION ? WIRE_VALID : WIRE_INCOMPATIBLE;
}

void wire_put_greeting(struct buffer *out, const struct wire_greeting *greeting)
{
    size_t start = begin_greeting(out);
    buffer_put_u8(out, (uint8_t)greeting->purpose);
    buffer_put(out, greeting->ticket, sizeof greeting->ticket);
    buffer_put_field(out, greeting->credential.data, greeting->credential.size);
    end_greeting(out, start);
}

enum wire_verdict wire_get_greeting(struct reader in, struct wire_greeting *greeting)
{
    enum wire_verdict verdict = open_greeting(&in);
    if (verdict != WIRE_VALID)
        return verdict;
    uint8_t purpose = reader_get_u8(&in);
    greeting->purpose = (enum wire_purpose)(purpose % WIRE_PURPOSES);
    reader_copy(&in, greeting->ticket, sizeof greeting->ticket);
    greeting->credential.data = reader_get_field(&in, &greeting->credential.size);
    bool valid = !in.failed && purpose < WIRE_PURPOSES && greeting->credential.size <= WIRE_MAX_CREDENTIAL;
    return valid ? WIRE_VALID : WIRE_MALFORMED;
}

void wire_put_welcome(struct buffer *out, const struct wire_welcome *welcome)
{
    size_t start = begin_greeting(out);
    wire_put_number(out, welcome->rv);
    put_reason(out, welcome->reason);
    buffer_put_u8(out, welcome->passing);
    buffer_put_u8(out, welcome->denied);
    buffer_put_u32(out, welcome->connections);
    buffer_put(out, welcome->ticket, sizeof welcome->ticket);
    end_greeting(out, start);
}

enum wire_verdict wire_get_welcome(struct reader in, struct wire_welcome *welcome)
{
    enum wire_verdict verdict = open_greeting(&in);
    if (verdict != WIRE_VALID)
        return verdict;
    welcome->rv = wire_get_number(&in);
    get_reason(&in, welcome->reason);
    welcome->passing = wire_get_flag(&in);
    welcome->denied = wire_get_flag(&in);
    welcome->connections = reader_get_u32(&in);
    reader_copy(&in, welcome->ticket, sizeof welcome->ticket);
    return in.failed ? WIRE_MALFORMED : WIRE_VALID;
}

/* ---- Requests */

static void start_call(struct wire_call *call, enum wire_id id)
{
    const struct wire_row *row = call->row = &wire_rows[id];
    size_t count = 0;
    for (; row->kinds[count]; count++)
        call->values[count] = (struct wire_value){ .kind = row->kinds[count] };
    call->id = id;
    call->count = count;
    call->translator = NULL;
    call->init = (struct wire_init){ 0 };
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

void wire_call_make(struct wire_call *call, enum wire_id id, ...)
{
    va_list parameters;
    va_start(parameters, id);
    wire_call_collect(call, id, parameters);
    va_end(parameters);
}

struct wire_value *wire_call_find(struct wire_call *call, const struct wire_kind *kind)
{
    for (size_t i = 0; i < call->count; i++)
        if (call->values[i].kind == kind)
            return &call->values[i];
    return NULL;
}

bool wire_call_goes_on(struct wire_call *call, CK_RV rv)
{
    const struct wire_value *output = wire_call_find(call, &wire_kind_OUTPUT);
    bool ends = (call->row->traits & WIRE_ENDS) && (!output || output->data);
    return rv == CKR_BUFFER_TOO_SMALL || (rv == CKR_OK && !ends);
}

static struct wire_value value_at(const struct wire_call *call, size_t index)
{
    struct wire_value value = call->values[index];
    value.translator = call->translator;
    return value;
}

void wire_put_request(struct buffer *out, const struct wire_call *call)
{
    buffer_put_u8(out, (uint8_t)call->id);
    buffer_put_u8(out, call->init.present);
    if (call->init.present) {
        buffer_put(out, call->init.encoded.data, call->init.encoded.size);
        buffer_put_u64(out, wire_translate(call->translator, call->init.key));
        buffer_put_u64(out, call->init.login);
    }
    for (size_t i = 0; i < call->count; i++) {
        const struct wire_value value = value_at(call, i);
        if (value.kind->put_argument)
            value.kind->put_argument(out, &value);
    }
}

static bool may_carry_init(const struct wire_row *row)
{
    return (row->traits & WIRE_ADVANCES) && (row->operation & (CKF_SIGN | CKF_VERIFY | CKF_DECRYPT));
}

enum wire_verdict wire_get_request(struct reader in, struct arena *arena, struct wire_call *call)
{
    struct wire_decoder decoder = { .reader = in, .arena = arena, .frame_size = in.size };
    uint8_t id = reader_get_u8(&decoder.reader);
    if (id >= WIRE_IDS || !wire_rows[id].name)
        return decoder.reader.failed ? WIRE_MALFORMED : WIRE_INCOMPATIBLE;
    start_call(call, id);
    if ((call->init.present = wire_get_flag(&decoder.reader))) {
        call->init.mechanism = wire_get_mechanism(&decoder);
        call->init.key = wire_get_number(&decoder.reader);
        call->init.login = reader_get_u64(&decoder.reader);
    }
    if (call->init.present != (id == WIRE_check_init) && !may_carry_init(call->row))
        return WIRE_MALFORMED;
    for (struct wire_value *value = call->values; value < call->values + call->count; value++)
        if (value->kind->get_argument)
            value->kind->get_argument(&decoder, value);
    return reader_done(&decoder.reader) ? WIRE_VALID : WIRE_MALFORMED;
}

/* ---- Replies */

void wire_put_reply(struct buffer *out, const struct wire_call *call, const struct wire_reply *reply)
{
    wire_put_number(out, reply->rv);
    buffer_put_u8(out, reply->ran);
    buffer_put_u8(out, reply->spins);
    put_reason(out, reply->rv == CKR_OK ? "" : reply->reason);
    for (size_t i = 0; reply->ran && i < call->count; i++) {
        const struct wire_value value = value_at(call, i);
        if (value.kind->put_result)
            value.kind->put_result(out, &value, reply->rv);
    }
}

bool wire_get_reply(struct reader in, const struct wire_call *call, struct wire_reply *reply)
{
    reply->rv = wire_get_number(&in);
    reply->ran = wire_get_flag(&in);
    reply->spins = wire_get_flag(&in);
    get_reason(&in, reply->reason);
    in.failed |= reply->rv == CKR_PENDING ||
                 (!reply->ran && (reply->rv == CKR_OK || reply->rv == GPUHSM_REQUEST_FAILED));
    for (size_t i = 0; reply->ran && !in.failed && i < call->count; i++) {
        const struct wire_value value = value_at(call, i);
        if (value.kind->get_result)
            value.kind->get_result(&in, &value, reply->rv);
    }
    return reader_done(&in);
}
