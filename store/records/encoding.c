#include "store/records/encoding.h"

#include "common/log.h"

#include <string.h>

enum { FORM_BYTES = 0, FORM_ULONGS = 1, FORM_TEMPLATE = 2, FORM_SECRET = 3 };

void encoding_put_ulongs(struct buffer *out, const void *values, size_t size)
{
    for (size_t at = 0; at + sizeof(CK_ULONG) <= size; at += sizeof(CK_ULONG)) {
        CK_ULONG value;
        memcpy(&value, (const uint8_t *)values + at, sizeof value);
        buffer_put_u64(out, value == CK_UNAVAILABLE_INFORMATION ? UINT64_MAX : value);
    }
}

static void put_attr(struct buffer *out, const struct attr *attr, enum encoding_part part)
{
    struct buffer value = { 0 };

    buffer_put_u64(out, attr->type);
    if (attr->secret) {
        buffer_put_u8(out, FORM_SECRET);
        buffer_put_field(out, attr->value, part == ENCODING_PUBLIC ? 0 : attr->size);
    } else if (attr->kind == ATTR_ULONGS) {
        buffer_put_u8(out, FORM_ULONGS);
        buffer_put_u32(out, (uint32_t)(attr->size / sizeof(CK_ULONG) * sizeof(uint64_t)));
        encoding_put_ulongs(out, attr->value, attr->size);
    } else if (attr->kind == ATTR_TEMPLATE) {
        encoding_put_attrs(&value, attr->nested, ENCODING_WHOLE);
        buffer_put_u8(out, FORM_TEMPLATE);
        buffer_put_field(out, value.data, value.size);
        out->failed |= value.failed;
        buffer_clear(&value);
    } else {
        buffer_put_u8(out, FORM_BYTES);
        buffer_put_field(out, attr->value, attr->size);
    }
}

void encoding_put_attrs(struct buffer *out, const struct attrs *list, enum encoding_part part)
{
    for (size_t i = 0; i < list->count; i++)
        if (part != ENCODING_SECRETS || list->items[i].secret)
            put_attr(out, &list->items[i], part);
}

static bool fits_ulong(uint64_t number)
{
    return (CK_ULONG)number == number;
}

static CK_RV get_ulongs(struct attrs *list, CK_ATTRIBUTE_TYPE type, struct reader value)
{
    struct buffer native = { 0 };
    CK_RV rv;

    while (value.size && !value.failed) {
        uint64_t number = reader_get_u64(&value);
        CK_ULONG narrowed = (CK_ULONG)number;
        if (number != UINT64_MAX && !fits_ulong(number))
            value.failed = true;
        buffer_put(&native, &narrowed, sizeof narrowed);
    }
    if (value.failed)
        rv = CKR_DATA_INVALID;
    else if (native.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to decode attribute %#lx", type);
    else
        rv = attrs_set_ulongs(list, type, native.data, native.size);
    buffer_clear(&native);
    return rv;
}

static CK_RV get_list(struct attrs *list, struct reader in, enum encoding_part part, bool nested);

static CK_RV get_template(struct attrs *list, CK_ATTRIBUTE_TYPE type, struct reader value)
{
    struct attrs inner = { 0 };
    CK_RV rv = get_list(&inner, value, ENCODING_WHOLE, true);

    if (rv == CKR_OK)
        rv = attrs_set_template(list, type, &inner);
    attrs_clear(&inner);
    return rv;
}

static CK_RV get_attr(struct attrs *list, CK_ATTRIBUTE_TYPE type, uint8_t form, struct reader value,
                      enum encoding_part part)
{
    if (form == FORM_SECRET && part != ENCODING_PUBLIC)
        return attrs_set_secret(list, type, value.data, value.size);
    if (form == FORM_SECRET && value.size == 0)
        return attrs_set(list, &(struct attr){ .type = type, .secret = true, .withheld = true });
    if (part == ENCODING_SECRETS)
        return CKR_DATA_INVALID;

    switch (form) {
    case FORM_BYTES:
        return attrs_set_bytes(list, type, value.data, value.size);
    case FORM_ULONGS:
        return get_ulongs(list, type, value);
    case FORM_TEMPLATE:
        return get_template(list, type, value);
    default:
        return CKR_DATA_INVALID;
    }
}

static CK_RV get_list(struct attrs *list, struct reader in, enum encoding_part part, bool nested)
{
    uint64_t previous = 0;

    for (bool first = true; in.size; first = false) {
        struct reader value = { 0 };
        uint64_t type = reader_get_u64(&in);
        uint8_t form = reader_get_u8(&in);

        value.data = reader_get_field(&in, &value.size);
        if (in.failed || !fits_ulong(type) || (!first && type <= previous) ||
            (nested && form == FORM_TEMPLATE))
            return CKR_DATA_INVALID;
        CK_RV rv = get_attr(list, (CK_ATTRIBUTE_TYPE)type, form, value, part);
        if (rv != CKR_OK)
            return rv == CKR_HOST_MEMORY ? rv : CKR_DATA_INVALID;
        previous = type;
    }
    return CKR_OK;
}

CK_RV encoding_get(struct attrs *list, const uint8_t *data, size_t size, enum encoding_part part)
{
    return get_list(list, (struct reader){ .data = data, .size = size }, part, false);
}
