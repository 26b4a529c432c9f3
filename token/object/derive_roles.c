#include "token/object/derive_roles.h"

#include "common/log.h"

static const CK_ATTRIBUTE_TYPE other_roles[] = { CKA_ENCRYPT, CKA_DECRYPT, CKA_SIGN,
                                                 CKA_VERIFY,  CKA_WRAP,    CKA_UNWRAP };
enum { OTHER_ROLES = sizeof other_roles / sizeof other_roles[0] };

static bool is_secret_key(const struct attrs *key)
{
    return attrs_get_ulong(key, CKA_CLASS, CKO_DATA) == CKO_SECRET_KEY;
}

bool derive_roles_is_confined(const struct attrs *key)
{
    return is_secret_key(key) && attr_template_hides(key, CKA_DERIVE_TEMPLATE);
}

/* An imported key is known outside, so its template has to say that it is not to encrypt. */
static bool asks_only_to_derive(const struct attrs *key, struct template template, bool imported)
{
    bool only = attrs_get_bool(key, CKA_DERIVE, false) && (!imported || template_has(template, CKA_ENCRYPT));
    for (size_t i = 0; i < OTHER_ROLES; i++)
        only &= !(template_has(template, other_roles[i]) && attrs_get_bool(key, other_roles[i], false));
    return only;
}

static CK_RV pass_on_protections(struct attrs *key)
{
    struct attrs imposed = { 0 };
    CK_RV rv = CKR_OK;
    if (attrs_get_bool(key, CKA_SENSITIVE, true))
        rv = attrs_set_bool(&imposed, CKA_SENSITIVE, true);
    if (rv == CKR_OK && !attrs_get_bool(key, CKA_EXTRACTABLE, false))
        rv = attrs_set_bool(&imposed, CKA_EXTRACTABLE, false);
    if (rv == CKR_OK && attrs_get_bool(key, CKA_WRAP_WITH_TRUSTED, false))
        rv = attrs_set_bool(&imposed, CKA_WRAP_WITH_TRUSTED, true);
    if (rv == CKR_OK)
        rv = attrs_set_template(key, CKA_DERIVE_TEMPLATE, &imposed);
    attrs_clear(&imposed);
    return rv;
}

/* HKDF is meant to give readable values from a hidden key, so only AES keys are confined unasked. */
CK_RV derive_roles_separate(struct attrs *key, struct template template, bool imported)
{
    if (!is_secret_key(key))
        return CKR_OK;
    CK_KEY_TYPE type = attrs_get_ulong(key, CKA_KEY_TYPE, CKK_GENERIC_SECRET);
    CK_RV rv = CKR_OK;
    if (type == CKK_HKDF && !template_has(template, CKA_DERIVE))
        rv = attrs_set_bool(key, CKA_DERIVE, true);
    if (type == CKK_AES && !template_has(template, CKA_DERIVE_TEMPLATE) &&
        asks_only_to_derive(key, template, imported))
        rv = pass_on_protections(key);
    bool only_derives = type == CKK_HKDF || derive_roles_is_confined(key);
    for (size_t i = 0; rv == CKR_OK && only_derives && i < OTHER_ROLES; i++)
        if (!template_has(template, other_roles[i]))
            rv = attrs_set_bool(key, other_roles[i], false);
    return rv;
}

CK_RV derive_roles_check_function(const struct attrs *key, enum function function)
{
    if (function != FUNCTION_DERIVE && derive_roles_is_confined(key))
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED,
                    "a key whose CKA_DERIVE_TEMPLATE hides what it derives does nothing but derive");
    return CKR_OK;
}
