/* Numbers, and arrays of them. */
#include "remote/wire/kinds.h"
#include "token/limits.h"

/* Above the number of slots, of mechanisms, and of objects made at once. */
enum { LONGEST_LIST = 4096 };

void *wire_alloc(struct wire_decoder *in, size_t count, size_t size)
{
    void *memory = in->reader.failed ? NULL : arena_alloc(in->arena, count * size);
    in->reader.failed = !memory;
    return memory;
}

bool wire_get_flag(struct reader *in)
{
    uint8_t flag = reader_get_u8(in);
    in->failed |= flag > 1;
    return flag == 1;
}

void wire_put_number(struct buffer *out, CK_ULONG number)
{
    buffer_put_u64(out, number == CK_UNAVAILABLE_INFORMATION ? UINT64_MAX : number);
}

CK_ULONG wire_get_number(struct reader *in)
{
    uint64_t number = reader_get_u64(in);
    in->failed |= (CK_ULONG)number != number && number != UINT64_MAX;
    return (CK_ULONG)number;
}

static void put_number(struct buffer *out, const struct wire_value *value)
{
    wire_put_number(out, value->number);
}

static void get_number(struct wire_decoder *in, struct wire_value *value)
{
    value->number = wire_get_number(&in->reader);
}

static void put_session(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u64(out, value->translator ? value->translator->session : value->number);
}

static void put_object(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u64(out, wire_translate(value->translator, value->number));
}

const struct wire_kind wire_kind_NUMBER = { "n", put_number, get_number, NULL, NULL, NULL };
const struct wire_kind wire_kind_BOOLEAN = { "b", put_number, get_number, NULL, NULL, NULL };
const struct wire_kind wire_kind_SESSION = { "n", put_session, get_number, NULL, NULL, NULL };
const struct wire_kind wire_kind_OBJECT = { "n", put_object, get_number, NULL, NULL, NULL };
const struct wire_kind wire_kind_CALLBACK = { "dc", NULL, NULL, NULL, NULL, NULL };

/* ---- Numbers in results */

static bool holds_objects(const struct wire_value *value)
{
    return value->kind != &wire_kind_HANDLE && value->kind != &wire_kind_LIST;
}

static void put_item(struct buffer *out, const struct wire_value *value, CK_ULONG item)
{
    struct wire_object object = { .handle = item };
    if (!holds_objects(value)) {
        wire_put_number(out, item);
        return;
    }
    if (value->translator)
        value->translator->describe(value->translator, &object);
    wire_put_object(out, &object);
}

static CK_ULONG get_item(struct reader *in, const struct wire_value *value)
{
    struct wire_object object;
    if (!holds_objects(value))
        return wire_get_number(in);
    wire_get_object(in, &object);
    return value->translator && !in->failed ? value->translator->to_application(value->translator, &object)
                                            : (CK_ULONG)object.handle;
}

/* ---- HANDLE and NEW_OBJECT: a place for one */

static void put_handle_place(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->length != NULL);
}

static void get_handle_place(struct wire_decoder *in, struct wire_value *value)
{
    if (wire_get_flag(&in->reader))
        value->length = wire_alloc(in, 1, sizeof *value->length);
}

static void put_handle(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->length)
        put_item(out, value, *value->length);
}

static void get_handle(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->length)
        *value->length = get_item(in, value);
}

const struct wire_kind wire_kind_HANDLE = { "l",        put_handle_place, get_handle_place,
                                            put_handle, get_handle,       NULL };
const struct wire_kind wire_kind_NEW_OBJECT = { "l",        put_handle_place, get_handle_place,
                                                put_handle, get_handle,       NULL };

/* ---- LIST, NEW_OBJECTS and FOUND: room for several. The last has another parameter for the room. */

static void put_room(struct buffer *out, const struct wire_value *value, CK_ULONG room)
{
    buffer_put_u8(out, value->data != NULL);
    buffer_put_u8(out, value->length != NULL);
    wire_put_number(out, room);
}

static void get_room(struct wire_decoder *in, struct wire_value *value, CK_ULONG most)
{
    bool has_data = wire_get_flag(&in->reader);
    bool has_length = wire_get_flag(&in->reader);
    value->number = wire_at_most(wire_get_number(&in->reader), most);
    if (has_data)
        value->data = wire_alloc(in, value->number, sizeof(CK_ULONG));
    if (has_length && (value->length = wire_alloc(in, 1, sizeof *value->length)))
        *value->length = value->number;
}

static void put_numbers(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    if (!value->length || (rv != CKR_OK && rv != CKR_BUFFER_TOO_SMALL))
        return;
    wire_put_number(out, *value->length);
    for (size_t i = 0; rv == CKR_OK && value->data && i < *value->length; i++)
        put_item(out, value, ((const CK_ULONG *)value->data)[i]);
}

static void get_numbers(struct reader *in, const struct wire_value *value, CK_RV rv, CK_ULONG room)
{
    if (!value->length || (rv != CKR_OK && rv != CKR_BUFFER_TOO_SMALL))
        return;
    CK_ULONG count = wire_get_number(in);
    bool has_items = rv == CKR_OK && value->data;
    in->failed |= has_items && count > room;
    for (size_t i = 0; has_items && i < count && !in->failed; i++)
        ((CK_ULONG *)value->data)[i] = get_item(in, value);
    if (!in->failed)
        *value->length = count;
}

static CK_ULONG room_of_list(const struct wire_value *value)
{
    return value->data && value->length ? *value->length : 0;
}

static void put_list_room(struct buffer *out, const struct wire_value *value)
{
    put_room(out, value, room_of_list(value));
}

static void get_list_room(struct wire_decoder *in, struct wire_value *value)
{
    get_room(in, value, LONGEST_LIST);
}

static void get_list(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    get_numbers(in, value, rv, room_of_list(value));
}

const struct wire_kind wire_kind_LIST = { "dl", put_list_room, get_list_room, put_numbers, get_list, NULL };
const struct wire_kind wire_kind_NEW_OBJECTS = { "dl",        put_list_room, get_list_room,
                                                 put_numbers, get_list,      NULL };

static void put_found_room(struct buffer *out, const struct wire_value *value)
{
    put_room(out, value, value->number);
}

static void get_found_room(struct wire_decoder *in, struct wire_value *value)
{
    get_room(in, value, LIMIT_OBJECT_HANDLES);
}

static void get_found(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    get_numbers(in, value, rv, value->number);
}

const struct wire_kind wire_kind_FOUND = {
    "dnl", put_found_room, get_found_room, put_numbers, get_found, NULL
};
