#include "tools/token/template.h"

#include "common/secret.h"
#include "tools/token/labels.h"

#include <string.h>

void *blueprint_reserve(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, size_t size)
{
    void *value = blueprint->count < BLUEPRINT_MAX_ITEMS ? secret_alloc(size) : NULL;

    if (value == NULL)
        blueprint->failed = true;
    else
        blueprint->items[blueprint->count++] = (CK_ATTRIBUTE){ type, value, size };
    return value;
}

void blueprint_add(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, const void *value, size_t size)
{
    void *copy = blueprint_reserve(blueprint, type, size);

    if (copy != NULL && size > 0)
        memcpy(copy, value, size);
}

void blueprint_add_bool(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, bool value)
{
    blueprint_add(blueprint, type, &(CK_BBOOL){ value }, sizeof(CK_BBOOL));
}

void blueprint_add_number(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, CK_ULONG value)
{
    blueprint_add(blueprint, type, &value, sizeof(value));
}

void blueprint_begin(struct blueprint *blueprint, CK_OBJECT_CLASS class)
{
    bool secret = class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;

    blueprint_add_number(blueprint, CKA_CLASS, class);
    blueprint_add_bool(blueprint, CKA_TOKEN, true);
    blueprint_add_bool(blueprint, CKA_PRIVATE, secret);
    if (secret)
        blueprint_add_bool(blueprint, CKA_SENSITIVE, true);
}

void blueprint_add_names(struct blueprint *blueprint, const struct names *names)
{
    blueprint_add(blueprint, CKA_LABEL, names->label, strlen(names->label));
    blueprint_add(blueprint, CKA_ID, names->id, names->id_size);
}

void blueprint_clear(struct blueprint *blueprint)
{
    for (size_t i = 0; i < blueprint->count; i++)
        secret_free(blueprint->items[i].pValue);
    *blueprint = (struct blueprint){ 0 };
}
