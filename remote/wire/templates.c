/*
 * Arrays of attributes. A nested array travels as one, one level deep, and never as its bytes. Nor does a
 * value that is made of CK_ULONGs, whose size and byte order may differ between the two ends.
 */
#include "remote/wire/kinds.h"
#include "token/limits.h"
#include "token/object/rules.h"

#include "include/gpuhsm.h"

#include <string.h>

typedef void put_item_function(struct buffer *out, const CK_ATTRIBUTE *item);
typedef void get_item_function(struct wire_decoder *in, CK_ATTRIBUTE *item);

static bool is_nested(CK_ATTRIBUTE_TYPE type)
{
    const struct attribute_rule *rule = rules_find(NULL, type);
    return rule && rule->form == FORM_TEMPLATE;
}

static bool holds_numbers(CK_ATTRIBUTE_TYPE type)
{
    const struct attribute_rule *rule = rules_find(NULL, type);
    return rule && (rule->form == FORM_ULONG || rule->form == FORM_ULONGS);
}

/* The size of a value, or of the room for one. That of numbers is their count, and the bytes left over. */
static void put_size(struct buffer *out, CK_ULONG size, bool numbers)
{
    buffer_put_u8(out, numbers);
    wire_put_number(out, numbers ? size / sizeof size : size);
    if (numbers)
        buffer_put_u8(out, size % sizeof size);
}

static CK_ULONG get_size(struct reader *in, bool *numbers)
{
    *numbers = wire_get_flag(in);
    CK_ULONG size = wire_get_number(in);
    if (!*numbers)
        return size;
    return wire_at_most(size, LIMIT_ATTRIBUTE_SIZE) * sizeof size +
           wire_at_most(reader_get_u8(in), sizeof size - 1);
}

/* The value need not be aligned. Bytes that are left over do not travel, since the token refuses them. */
static void put_data(struct buffer *out, const uint8_t *data, CK_ULONG size, bool numbers)
{
    if (!numbers)
        buffer_put(out, data, size);
    for (CK_ULONG number, at = 0; numbers && at + sizeof number <= size; at += sizeof number) {
        memcpy(&number, data + at, sizeof number);
        wire_put_number(out, number);
    }
}

static void get_numbers(struct reader *in, uint8_t *data, CK_ULONG size)
{
    for (CK_ULONG number, at = 0; !in->failed && at + sizeof number <= size; at += sizeof number) {
        number = wire_get_number(in);
        memcpy(data + at, &number, sizeof number);
    }
}

/* Whether an array travels, and its length. */
static bool put_array_head(struct buffer *out, const void *items, CK_ULONG count, CK_ULONG limit)
{
    bool travels = items && count <= limit;
    buffer_put_u8(out, travels);
    wire_put_number(out, count);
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
    bool travels = item->pValue && !is_nested(item->type) && item->ulValueLen <= LIMIT_ATTRIBUTE_SIZE;
    bool numbers = travels && holds_numbers(item->type);
    wire_put_number(out, item->type);
    buffer_put_u8(out, travels);
    put_size(out, item->ulValueLen, numbers);
    out->failed |= out->size > WIRE_MAX_FRAME;
    if (travels)
        put_data(out, item->pValue, item->ulValueLen, numbers);
}

static void get_value(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    bool travels = wire_get_flag(&in->reader), numbers;
    item->ulValueLen = get_size(&in->reader, &numbers);
    in->reader.failed |= travels && (is_nested(item->type) || item->ulValueLen > LIMIT_ATTRIBUTE_SIZE);
    if (travels && !numbers)
        item->pValue = (void *)reader_get(&in->reader, item->ulValueLen);
    else if (travels && (item->pValue = wire_alloc(in, 1, item->ulValueLen)))
        get_numbers(&in->reader, item->pValue, item->ulValueLen);
}

static void get_leaf(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    get_value(in, item);
}

static void put_item(struct buffer *out, const CK_ATTRIBUTE *item)
{
    if (!is_nested(item->type)) {
        put_leaf(out, item);
        return;
    }
    bool whole = item->ulValueLen % sizeof *item == 0;
    wire_put_number(out, item->type);
    put_items(out, whole ? item->pValue : NULL, item->ulValueLen / sizeof *item + !whole, put_leaf);
}

static void get_item(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    if (is_nested(item->type))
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

/* In a nested array the type is the token's to fill in, but a caller that gives room has learnt it before. */
static void put_leaf_room(struct buffer *out, const CK_ATTRIBUTE *item)
{
    buffer_put_u8(out, item->pValue != NULL);
    put_size(out, item->pValue ? item->ulValueLen : 0, item->pValue && holds_numbers(item->type));
}

static void get_leaf_room(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    bool has_value = wire_get_flag(&in->reader), numbers;
    item->ulValueLen = wire_at_most(get_size(&in->reader, &numbers), LIMIT_ATTRIBUTE_SIZE);
    if (has_value)
        item->pValue = wire_alloc(in, 1, item->ulValueLen);
}

static CK_ULONG nested_room(const CK_ATTRIBUTE *item)
{
    return item->pValue ? wire_at_most(item->ulValueLen / sizeof *item, LIMIT_TEMPLATE_LENGTH) : 0;
}

static void put_item_room(struct buffer *out, const CK_ATTRIBUTE *item)
{
    wire_put_number(out, item->type);
    if (is_nested(item->type))
        put_items(out, item->pValue, nested_room(item), put_leaf_room);
    else
        put_leaf_room(out, item);
}

static void get_item_room(struct wire_decoder *in, CK_ATTRIBUTE *item)
{
    item->type = wire_get_number(&in->reader);
    if (is_nested(item->type))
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
    bool numbers = item->ulValueLen != CK_UNAVAILABLE_INFORMATION && holds_numbers(item->type);
    put_size(out, item->ulValueLen, numbers);
    if (is_filled(item, item->ulValueLen))
        put_data(out, item->pValue, item->ulValueLen, numbers);
}

static void get_leaf_answer(struct reader *in, CK_ATTRIBUTE *item)
{
    bool numbers;
    CK_ULONG size = get_size(in, &numbers);
    in->failed |= is_filled(item, size) && size > item->ulValueLen;
    if (is_filled(item, size) && numbers)
        get_numbers(in, item->pValue, size);
    else if (is_filled(item, size))
        reader_copy(in, item->pValue, size);
    if (!in->failed)
        item->ulValueLen = size;
}

static void put_nested_answer(struct buffer *out, const CK_ATTRIBUTE *item)
{
    const CK_ATTRIBUTE *items = item->pValue;
    CK_ULONG size = item->ulValueLen, count = size == CK_UNAVAILABLE_INFORMATION ? size : size / sizeof *item;
    wire_put_number(out, count);
    for (size_t i = 0; is_filled(item, size) && i < count; i++) {
        wire_put_number(out, items[i].type);
        put_leaf_answer(out, &items[i]);
    }
}

static void get_nested_answer(struct reader *in, CK_ATTRIBUTE *item)
{
    CK_ATTRIBUTE *items = item->pValue;
    CK_ULONG count = wire_get_number(in);
    in->failed |= is_filled(item, count) && count > nested_room(item);
    for (size_t i = 0; is_filled(item, count) && i < count && !in->failed; i++) {
        items[i].type = wire_get_number(in);
        get_leaf_answer(in, &items[i]);
    }
    if (!in->failed)
        item->ulValueLen = count == CK_UNAVAILABLE_INFORMATION ? count : count * sizeof *item;
}

static void put_answers(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    const CK_ATTRIBUTE *items = value->data;
    for (size_t i = 0; is_answered(value, rv) && i < value->number; i++)
        (is_nested(items[i].type) ? put_nested_answer : put_leaf_answer)(out, &items[i]);
}

static void get_answers(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    CK_ATTRIBUTE *items = value->data;
    for (size_t i = 0; is_answered(value, rv) && i < value->number; i++)
        (is_nested(items[i].type) ? get_nested_answer : get_leaf_answer)(in, &items[i]);
}

const struct wire_kind wire_kind_QUERY = { "dn", put_query, get_query, put_answers, get_answers, NULL };
