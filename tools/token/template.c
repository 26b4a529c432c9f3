#include "tools/token/template.h"

#include "common/secret.h"
#include "tools/token/labels.h"

#include <string.h>

void *template_reserve(struct template *template, CK_ATTRIBUTE_TYPE type, size_t size)
{
    void *value = template->count < TEMPLATE_MAX_ITEMS ? secret_alloc(size) : NULL;

    if (value == NULL)
        template->failed = true;
    else
        template->items[template->count++] = (CK_ATTRIBUTE){ type, value, size };
    return value;
}

void template_add(struct template *template, CK_ATTRIBUTE_TYPE type, const void *value, size_t size)
{
    void *copy = template_reserve(template, type, size);

    if (copy != NULL && size > 0)
        memcpy(copy, value, size);
}

void template_add_bool(struct template *template, CK_ATTRIBUTE_TYPE type, bool value)
{
    template_add(template, type, &(CK_BBOOL){ value }, sizeof(CK_BBOOL));
}

void template_add_number(struct template *template, CK_ATTRIBUTE_TYPE type, CK_ULONG value)
{
    template_add(template, type, &value, sizeof(value));
}

void template_begin(struct template *template, CK_OBJECT_CLASS class)
{
    bool secret = class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;

    template_add_number(template, CKA_CLASS, class);
    template_add_bool(template, CKA_TOKEN, true);
    template_add_bool(template, CKA_PRIVATE, secret);
    if (secret)
        template_add_bool(template, CKA_SENSITIVE, true);
}

void template_add_labels(struct template *template, const struct labels *labels)
{
    template_add(template, CKA_LABEL, labels->label, strlen(labels->label));
    template_add(template, CKA_ID, labels->id, labels->id_size);
}

void template_clear(struct template *template)
{
    for (size_t i = 0; i < template->count; i++)
        secret_free(template->items[i].pValue);
    *template = (struct template){ 0 };
}
