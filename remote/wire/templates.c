/* Arrays of attributes. A nested array travels as one, one level deep, and never as its bytes. */
#include "remote/wire/kinds.h"
#include "token/limits.h"

#include "include/gpuhsm.h"

typedef void put_item_function(struct buffer *out, const CK_ATTRIBUTE *item);
typedef void get_item_function(struct wire_decoder *in, CK_ATTRIBUTE *item);

bool wire_is_nested(CK_ATTRIBUTE_TYPE type)
{
    return type == CKA_WRAP_TEMPLATE || type == CKA_UNWRAP_TEMPLATE || type == CKA_DERIVE_TEMPLATE;
}

/* Whether an array travels, and its length. */
static bool put_array_head(struct buffer *out, const void *items, CK_ULONG count, CK_ULONG limit)
{
    bool travels = items && count <= limit;
    buffer_put_u8(out, travels);
    buffer_put_u64(out, count);
    return travels;
}

static void *get_array_head(struct wire_decoder *in, CK_ULONG *count, CK_ULONG limit, size_t item_size)
{
    bool travels = wire_get_flag(&in->reader);
    *count = wire_get_number(&in->reader);
    in->reader.failed |= travels && *count > limit;
    return travels ? wire_alloc(in, *count, item_size) : NULL;
}

static void put_items(struct buffer *out, const CK_ATTRIBUTE *items, CK_ULONG count, put_item_function *put)
{
    bool travels = put_array_head(out, items, count, LIMIT_TEMPLATE_LENGTH);
    for (size_t i = 0; travels && i < count; i++)
        put(out, &items[i]);
}

static CK_ATTRIBUTE *get_items(struct wire_decoder *in, CK_ULONG *count, get_item_function *get)
{
    CK_ATTRIBUTE *items = get_array_head(in, count, LIMIT_TEMPLATE_LENGTH, sizeof *items);
    for (size_t i = 0; items && i < *count; i++)
        get(in, &items[i]);
    return items;
}

static void get_nested(struct wire_decoder *in, CK_ATTRIBUTE *item, get_item_function *get)
{
    CK_ULONG count = 0;
    item->pValue = get_items(in, &count, get);
    item->ulValueLen = wire_at_most(count, LIMIT_TEMPLATE_LENGTH + 1) * sizeof *item;
}

/* ---- TEMPLATE and TEMPLATES: attributes with their values */

static void put_leaf(struct buffer *out, const CK_ATTRIBUTE *item)
{
    buffer_put_u64(out, item->type);
    wire_put_bytes(out, wire_is_nested(item->type) ? NULL : item->pValue, item->ulValueLen,
                   LIMIT_ATTRIBUTE_SIZE);
}

static void get_value(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->pValue = wire_get_bytes(&in->reader, &item->ulValueLen);
    in->reader.failed |= item->pValue && wire_is_nested(item->type);
}

static void get_leaf(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    get_value(in, item);
}

static void put_item(struct buffer *out, const CK_ATTRIBUTE *item)
{
    if (!wire_is_nested(item->type)) {
        put_leaf(out, item);
        return;
    }
    bool whole = item->ulValueLen % sizeof *item == 0;
    buffer_put_u64(out, item->type);
    put_items(out, whole ? item->pValue : NULL, item->ulValueLen / sizeof *item + !whole, put_leaf);
}

static void get_item(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    if (wire_is_nested(item->type))
        get_nested(in, item, get_leaf);
    else
        get_value(in, item);
}

static void put_template(struct buffer *out, const struct wire_value *value)
{
    put_items(out, value->data, value->number, put_item);
}

static void get_template(struct wire_decoder *in, struct wire_value *value)
{
    value->data = get_items(in, &value->number, get_item);
}

const struct wire_kind wire_kind_TEMPLATE = { "dn", put_template, get_template, NULL, NULL, NULL };

static void put_templates(struct buffer *out, const struct wire_value *value)
{
    const struct gpuhsm_template *templates = value->data;
    bool travels = put_array_head(out, templates, value->number, GPUHSM_MAX_CREATE);
    for (size_t i = 0; travels && i < value->number; i++)
        put_items(out, templates[i].attributes, templates[i].count, put_item);
}

static void get_templates(struct wire_decoder *in, struct wire_value *value)
{
    struct gpuhsm_template *templates =
        get_array_head(in, &value->number, GPUHSM_MAX_CREATE, sizeof *templates);
    for (size_t i = 0; templates && i < value->number; i++)
        templates[i].attributes = get_items(in, &templates[i].count, get_item);
    value->data = templates;
}

const struct wire_kind wire_kind_TEMPLATES = { "dn", put_templates, get_templates, NULL, NULL, NULL };

/* ---- QUERY: room for values, for C_GetAttributeValue */

static void put_leaf_room(struct buffer *out, const CK_ATTRIBUTE *item)
{
    buffer_put_u8(out, item->pValue != NULL);
    buffer_put_u64(out, item->pValue ? item->ulValueLen : 0);
}

static void get_leaf_room(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    bool has_value = wire_get_flag(&in->reader);
    item->ulValueLen = wire_at_most(wire_get_number(&in->reader), LIMIT_ATTRIBUTE_SIZE);
    if (has_value)
        item->pValue = wire_alloc(in, 1, item->ulValueLen);
}

static CK_ULONG nested_room(const CK_ATTRIBUTE *item)
{
    return item->pValue ? wire_at_most(item->ulValueLen / sizeof *item, LIMIT_TEMPLATE_LENGTH) : 0;
}

static void put_item_room(struct buffer *out, const CK_ATTRIBUTE *item)
{
    buffer_put_u64(out, item->type);
    if (wire_is_nested(item->type))
        put_items(out, item->pValue, nested_room(item), put_leaf_room);
    else
        put_leaf_room(out, item);
}

static void get_item_room(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    if (wire_is_nested(item->type))
        get_nested(in, item, get_leaf_room);
    else
        get_leaf_room(in, item);
}

static void put_query(struct buffer *out, const struct wire_value *value)
{
    put_items(out, value->data, value->number, put_item_room);
}

static void get_query(struct wire_decoder *in, struct wire_value *value)
{
    value->data = get_items(in, &value->number, get_item_room);
}

/* With these codes every attribute has been answered, and with the others none. */
static bool is_answered(const struct wire_value *value, CK_RV rv)
{
    return value->data && value->number <= LIMIT_TEMPLATE_LENGTH &&
           (rv == CKR_OK || rv == CKR_ATTRIBUTE_SENSITIVE || rv == CKR_ATTRIBUTE_TYPE_INVALID ||
            rv == CKR_BUFFER_TOO_SMALL);
}

static bool is_filled(const CK_ATTRIBUTE *item, CK_ULONG size)
{
    return item->pValue && size != CK_UNAVAILABLE_INFORMATION;
}

static void put_leaf_answer(struct buffer *out, const CK_ATTRIBUTE *item)
{
    buffer_put_u64(out, item->ulValueLen);
    if (is_filled(item, item->ulValueLen))
        buffer_put(out, item->pValue, item->ulValueLen);
}

static void get_leaf_answer(struct reader *in, CK_ATTRIBUTE *item)
{
    CK_ULONG size = wire_get_number(in);
    if (is_filled(item, size))
        wire_get_into(in, item->pValue, size, item->ulValueLen);
    if (!in->failed)
        item->ulValueLen = size;
}

static void put_nested_answer(struct buffer *out, const CK_ATTRIBUTE *item)
{
    const CK_ATTRIBUTE *items = item->pValue;
    buffer_put_u64(out, item->ulValueLen);
    for (size_t i = 0; is_filled(item, item->ulValueLen) && i < item->ulValueLen / sizeof *item; i++) {
        buffer_put_u64(out, items[i].type);
        put_leaf_answer(out, &items[i]);
    }
}

static void get_nested_answer(struct reader *in, CK_ATTRIBUTE *item)
{
    CK_ATTRIBUTE *items = item->pValue;
    CK_ULONG size = wire_get_number(in);
    size_t count = is_filled(item, size) ? size / sizeof *item : 0;
    in->failed |= count > nested_room(item);
    for (size_t i = 0; i < count && !in->failed; i++) {
        items[i].type = wire_get_number(in);
        get_leaf_answer(in, &items[i]);
    }
    if (!in->failed)
        item->ulValueLen = size;
}

static void put_answers(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    const CK_ATTRIBUTE *items = value->data;
    for (size_t i = 0; is_answered(value, rv) && i < value->number; i++)
        (wire_is_nested(items[i].type) ? put_nested_answer : put_leaf_answer)(out, &items[i]);
}

static void get_answers(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    CK_ATTRIBUTE *items = value->data;
    for (size_t i = 0; is_answered(value, rv) && i < value->number; i++)
        (wire_is_nested(items[i].type) ? get_nested_answer : get_leaf_answer)(in, &items[i]);
}

const struct wire_kind wire_kind_QUERY = { "dn", put_query, get_query, put_answers, get_answers, NULL };
