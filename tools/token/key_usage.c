#include "tools/token/key_usage.h"

#include "tools/io/output.h"

bool key_usage_check(const struct key_usage *usage, CK_KEY_TYPE type, const char *subject)
{
    const char *problem = NULL;

    if (usage->wrap && type != CKK_RSA && type != CKK_AES)
        problem = "--wrap is for RSA and AES keys";
    else if (usage->derive && type != CKK_EC)
        problem = "--derive is for keys on P-256, P-384 and P-521";
    if (problem != NULL)
        output_error("%s: %s", subject, problem);
    return problem == NULL;
}

/* A key that also decrypted would give away whatever it wraps. */
void key_usage_add(const struct key_usage *usage, struct template *template, CK_OBJECT_CLASS class)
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
