#include "token/object/wrap_roles.h"

#include "common/log.h"
#include "token/mechanism/rsa.h"
#include "token/mechanism/table.h"
#include "token/object/template.h"

static bool wraps(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_WRAP, false);
}

bool wrap_roles_has_both(const struct attrs *attrs)
{
    return attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_GENERIC_SECRET) == CKK_AES && wraps(attrs) &&
           attrs_get_bool(attrs, CKA_DECRYPT, false);
}

/*
 * An imported key may have both, as pkcs11-tool gives them: its importer could decrypt with it anyway. Other
 * keys lose CKA_WRAP and are not refused, since some libraries ask for every role on every key.
 */
CK_RV wrap_roles_restrict(struct attrs *attrs, bool imported)
{
    if (wraps(attrs) && !attrs_find(attrs, CKA_DECRYPT))
        return attrs_set_bool(attrs, CKA_DECRYPT, false);
    if (imported || !wrap_roles_has_both(attrs) || attrs_get_bool(attrs, CKA_TRUSTED, false))
        return CKR_OK;
    log_info("the new key has CKA_DECRYPT, and so does not get CKA_WRAP");
    return attrs_set_bool(attrs, CKA_WRAP, false);
}

/* A raw signature is a decryption. A list of mechanisms can never change, as CKA_SIGN can. */
static CK_RV forbid_raw_rsa(struct attrs *attrs)
{
    struct buffer list = { 0 };
    for (const struct mechanism *row = mechanisms; row < mechanisms + mechanism_count; row++)
        if (row->scheme->padding && row->scheme != &rsa_raw_scheme)
            buffer_put(&list, &row->type, sizeof row->type);
    struct attr allowed = {
        .type = CKA_ALLOWED_MECHANISMS, .kind = ATTR_ULONGS, .size = list.size, .value = list.data
    };
    CK_RV rv = list.failed ? fail(CKR_HOST_MEMORY, "no memory for a list of mechanisms")
                           : attrs_set(attrs, &allowed);
    buffer_clear(&list);
    return rv;
}

CK_RV wrap_roles_restrict_pair(const struct attrs *public_key, struct attrs *private_key, bool asked)
{
    if (!wraps(public_key) || attrs_get_ulong(public_key, CKA_KEY_TYPE, CKK_EC) != CKK_RSA ||
        (asked && attrs_get_bool(private_key, CKA_DECRYPT, false)))
        return CKR_OK;
    CK_RV rv = attrs_set_bool(private_key, CKA_DECRYPT, false);
    return rv == CKR_OK && attr_bytes(private_key, CKA_ALLOWED_MECHANISMS).size == 0
               ? forbid_raw_rsa(private_key)
               : rv;
}

CK_RV wrap_roles_check(const struct attrs *attrs, bool had_both)
{
    bool has_both = wrap_roles_has_both(attrs);
    if (has_both && attrs_get_bool(attrs, CKA_TRUSTED, false))
        return fail(CKR_TEMPLATE_INCONSISTENT, "a trusted key cannot have both CKA_WRAP and CKA_DECRYPT");
    if (had_both && !has_both && wraps(attrs))
        return fail(CKR_TEMPLATE_INCONSISTENT,
                    "a copy may still decrypt, so CKA_WRAP must go with CKA_DECRYPT");
    return CKR_OK;
}
