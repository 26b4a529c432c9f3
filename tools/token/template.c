#include "tools/token/template.h"

#include "common/secret.h"
#include "tools/io/output.h"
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

bool key_usage_check(struct key_usage *usage, CK_KEY_TYPE type, const char *subject)
{
    const char *problem = NULL;

    if (usage->wrap && type != CKK_RSA && type != CKK_AES)
        problem = "--wrap is for RSA and AES keys";
    else if (usage->derive && type != CKK_EC && type != CKK_EC_MONTGOMERY)
        problem = "--derive is for EC, X25519 and X448 keys";
    usage->derive |= type == CKK_EC_MONTGOMERY;
    if (problem != NULL)
        output_error("%s: %s", subject, problem);
    return problem == NULL;
}

/* A key that also decrypted would give away whatever it wraps. */
void template_add_usage(struct template *template, const struct key_usage *usage, CK_OBJECT_CLASS class)
{
    if (class != CKO_PRIVATE_KEY && usage->wrap) {
        template_add_bool(template, CKA_WRAP, true);
        template_add_bool(template, CKA_ENCRYPT, false);
    }
    if (class == CKO_PUBLIC_KEY)
        return;
    template_add_bool(template, CKA_EXTRACTABLE, usage->extractable);
    if (usage->wrap)
        template_add_bool(template, CKA_DECRYPT, false);
    if (usage->derive)
        template_add_bool(template, CKA_DERIVE, true);
}

void template_clear(struct template *template)
{
    for (size_t i = 0; i < template->count; i++)
        secret_free(template->items[i].pValue);
    *template = (struct template){ 0 };
}
