#include "tools/token/key_usage.h"

#include "tools/io/output.h"

bool uses_check(const struct uses *uses, CK_KEY_TYPE type, const char *subject)
{
    const char *problem = NULL;

    if (uses->wrap && type != CKK_RSA && type != CKK_AES)
        problem = "--wrap is for RSA and AES keys";
    else if (uses->derive && type != CKK_EC)
        problem = "--derive is for keys on P-256, P-384 and P-521";
    if (problem != NULL)
        output_error("%s: %s", subject, problem);
    return problem == NULL;
}

/* A key that also decrypted would give away whatever it wraps. */
void uses_add(const struct uses *uses, struct blueprint *blueprint, CK_OBJECT_CLASS class)
{
    if (class != CKO_PRIVATE_KEY && uses->wrap) {
        blueprint_add_bool(blueprint, CKA_WRAP, true);
        blueprint_add_bool(blueprint, CKA_ENCRYPT, false);
    }
    if (class == CKO_PUBLIC_KEY)
        return;
    blueprint_add_bool(blueprint, CKA_EXTRACTABLE, uses->extractable);
    if (uses->wrap)
        blueprint_add_bool(blueprint, CKA_DECRYPT, false);
    if (uses->derive)
        blueprint_add_bool(blueprint, CKA_DERIVE, true);
}
