#include "store/attrs.h"

#include "common/log.h"
#include "common/quota.h"
#include "common/secret.h"

#include <stdlib.h>
#include <string.h>

/* The index of the first item whose type is not below this one. */
static size_t position_of(const struct attrs *list, CK_ATTRIBUTE_TYPE type)
{
    size_t low = 0, high = list->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->items[middle].type < type)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void release(struct attr *attr)
{
    if (attr->nested) {
        attrs_clear(attr->nested);
        free(attr->nested);
    }
    if (attr->secret) {
        secret_free(attr->value);
    } else if (attr->value) {
        secret_wipe(attr->value, attr->size);
        quota_free(attr->value);
    }
}

static CK_RV check_value(const struct attr *attr)
{
    if (attr->size > ATTRS_MAX_VALUE_SIZE)
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "attribute %#lx has %zu bytes; the limit is %d", attr->type,
                    attr->size, ATTRS_MAX_VALUE_SIZE);
    if (attr->kind == ATTR_ULONGS && attr->size % sizeof(CK_ULONG))
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "attribute %#lx is not whole CK_ULONGs", attr->type);
    for (size_t i = 0; attr->nested && i < attr->nested->count; i++) {
        const struct attr *inner = &attr->nested->items[i];
        if (inner->kind == ATTR_TEMPLATE || inner->secret)
            return fail(CKR_ATTRIBUTE_VALUE_INVALID, "template %#lx holds a template or a secret",
                        attr->type);
    }
    return CKR_OK;
}

static CK_RV no_memory(const struct attr *attr)
{
    return fail(CKR_HOST_MEMORY, "no memory for attribute %#lx", attr->type);
}

/* The copy must be released even on failure. */
static CK_RV duplicate(struct attr *copy, const struct attr *attr)
{
    *copy = *attr;
    copy->value = NULL;
    copy->nested = NULL;
    if (attr->nested) {
        copy->nested = malloc(sizeof *copy->nested);
        return copy->nested ? attrs_copy(copy->nested, attr->nested) : no_memory(attr);
    }
    if (attr->size) {
        copy->value = attr->secret ? secret_alloc(attr->size) : quota_alloc(attr->size);
        if (!copy->value)
            return no_memory(attr);
        memcpy(copy->value, attr->value, attr->size);
    }
    return CKR_OK;
}

/* A list grows by a few items at once. It counts against a quota, since it outweighs most values. */
static bool make_room(struct attrs *list)
{
    enum { STEP = 4 };

    if (list->count % STEP != 0)
        return true;
    struct attr *items = quota_alloc((list->count + STEP) * sizeof *items);
    if (!items)
        return false;
    if (list->count > 0)
        memcpy(items, list->items, list->count * sizeof *items);
    quota_free(list->items);
    list->items = items;
    return true;
}

/* On success the list owns the attribute's value. */
static CK_RV adopt(struct attrs *list, const struct attr *attr)
{
    size_t at = position_of(list, attr->type);

    if (at < list->count && list->items[at].type == attr->type) {
        release(&list->items[at]);
    } else {
        if (list->count == ATTRS_MAX_COUNT)
            return fail(CKR_TEMPLATE_INCONSISTENT, "more than %d attributes in one list", ATTRS_MAX_COUNT);
        if (!make_room(list))
            return no_memory(attr);
        memmove(list->items + at + 1, list->items + at, (list->count - at) * sizeof *list->items);
        list->count++;
    }
    list->items[at] = *attr;
    return CKR_OK;
}

CK_RV attrs_set(struct attrs *list, const struct attr *attr)
{
    struct attr copy;
    CK_RV rv = check_value(attr);

    if (rv != CKR_OK)
        return rv;
    if ((rv = duplicate(&copy, attr)) != CKR_OK || (rv = adopt(list, &copy)) != CKR_OK)
        release(&copy);
    return rv;
}

CK_RV attrs_set_bytes(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *value, size_t size)
{
    return attrs_set(list, &(struct attr){ .type = type, .size = size, .value = (void *)value });
}

CK_RV attrs_set_secret(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *value, size_t size)
{
    return attrs_set(list,
                     &(struct attr){ .type = type, .secret = true, .size = size, .value = (void *)value });
}

CK_RV attrs_set_bool(struct attrs *list, CK_ATTRIBUTE_TYPE type, bool value)
{
    CK_BBOOL byte = value ? CK_TRUE : CK_FALSE;

    return attrs_set_bytes(list, type, &byte, sizeof byte);
}

CK_RV attrs_set_ulong(struct attrs *list, CK_ATTRIBUTE_TYPE type, CK_ULONG value)
{
    return attrs_set_ulongs(list, type, &value, sizeof value);
}

CK_RV attrs_set_ulongs(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *values, size_t size)
{
    return attrs_set(
        list, &(struct attr){ .type = type, .kind = ATTR_ULONGS, .size = size, .value = (void *)values });
}

CK_RV attrs_set_template(struct attrs *list, CK_ATTRIBUTE_TYPE type, const struct attrs *nested)
{
    struct attrs borrowed = *nested;

    return attrs_set(list, &(struct attr){ .type = type, .kind = ATTR_TEMPLATE, .nested = &borrowed });
}

const struct attr *attrs_find(const struct attrs *list, CK_ATTRIBUTE_TYPE type)
{
    size_t at = position_of(list, type);

    return at < list->count && list->items[at].type == type ? &list->items[at] : NULL;
}

bool attrs_get_bool(const struct attrs *list, CK_ATTRIBUTE_TYPE type, bool fallback)
{
    const struct attr *attr = attrs_find(list, type);

    return attr && attr->size == sizeof(CK_BBOOL) ? attr->value[0] != CK_FALSE : fallback;
}

CK_ULONG attrs_get_ulong(const struct attrs *list, CK_ATTRIBUTE_TYPE type, CK_ULONG fallback)
{
    const struct attr *attr = attrs_find(list, type);
    CK_ULONG value = fallback;

    if (attr && attr->size == sizeof value)
        memcpy(&value, attr->value, sizeof value);
    return value;
}

void attrs_remove(struct attrs *list, CK_ATTRIBUTE_TYPE type)
{
    size_t at = position_of(list, type);

    if (at == list->count || list->items[at].type != type)
        return;
    release(&list->items[at]);
    list->count--;
    memmove(list->items + at, list->items + at + 1, (list->count - at) * sizeof *list->items);
}

CK_RV attrs_copy(struct attrs *copy, const struct attrs *list)
{
    CK_RV rv = CKR_OK;

    *copy = (struct attrs){ 0 };
    for (size_t i = 0; rv == CKR_OK && i < list->count; i++)
        rv = attrs_set(copy, &list->items[i]);
    if (rv != CKR_OK)
        attrs_clear(copy);
    return rv;
}

void attrs_clear(struct attrs *list)
{
    for (size_t i = 0; i < list->count; i++)
        release(&list->items[i]);
    quota_free(list->items);
    *list = (struct attrs){ 0 };
}
