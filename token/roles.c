#include "token/roles.h"

#include "common/log.h"

static bool wraps(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_WRAP, false);
}

bool roles_has_both(const struct attrs *attrs)
{
    return attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_GENERIC_SECRET) == CKK_AES && wraps(attrs) &&
           attrs_get_bool(attrs, CKA_DECRYPT, false);
}

/*
 * An imported key may have both, as pkcs11-tool gives them: its importer could decrypt with it anyway. Other
 * keys lose CKA_WRAP and are not refused, since some libraries ask for every role on every key.
 */
CK_RV roles_settle(struct attrs *attrs, bool imported)
{
    if (wraps(attrs) && !attrs_find(attrs, CKA_DECRYPT))
        return attrs_set_bool(attrs, CKA_DECRYPT, false);
    if (imported || !roles_has_both(attrs) || attrs_get_bool(attrs, CKA_TRUSTED, false))
        return CKR_OK;
    log_info("the new key has CKA_DECRYPT, and so does not get CKA_WRAP");
    return attrs_set_bool(attrs, CKA_WRAP, false);
}

CK_RV roles_check(const struct attrs *attrs, bool had_both)
{
    bool has_both = roles_has_both(attrs);
    if (has_both && attrs_get_bool(attrs, CKA_TRUSTED, false))
        return fail(CKR_TEMPLATE_INCONSISTENT, "a trusted key cannot have both CKA_WRAP and CKA_DECRYPT");
    if (had_both && !has_both && wraps(attrs))
        return fail(CKR_TEMPLATE_INCONSISTENT,
                    "a copy may still decrypt, so CKA_WRAP must go with CKA_DECRYPT");
    return CKR_OK;
}
