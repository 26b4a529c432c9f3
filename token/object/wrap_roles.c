#include "token/object/wrap_roles.h"

#include "common/log.h"
#include "token/mechanism/rsa.h"

static bool wraps(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_WRAP, false);
}

bool wrap_roles_has_both(const struct attrs *attrs)
{
    return attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_GENERIC_SECRET) == CKK_AES && wraps(attrs) &&
           attrs_get_bool(attrs, CKA_DECRYPT, false);
}

static bool wraps_nothing_sensitive(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, false);
}

/*
 * Both roles are not refused, since some libraries ask for every role on every key. An imported key is not
 * marked: its importer could decrypt with it anyway.
 */
CK_RV wrap_roles_separate(struct attrs *attrs, bool imported)
{
    if (wraps(attrs) && !attrs_find(attrs, CKA_DECRYPT))
        return attrs_set_bool(attrs, CKA_DECRYPT, false);
    if (!imported && wrap_roles_has_both(attrs))
        return attrs_set_bool(attrs, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, true);
    return CKR_OK;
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

CK_RV wrap_roles_separate_pair(struct attrs *public_key, struct attrs *private_key,
                               struct template private_template)
{
    if (!wraps(public_key) || attrs_get_ulong(public_key, CKA_KEY_TYPE, CKK_EC) != CKK_RSA)
        return CKR_OK;
    CK_RV rv = CKR_OK;
    if (!template_has(private_template, CKA_DECRYPT))
        rv = attrs_set_bool(private_key, CKA_DECRYPT, false);
    bool decrypts = attrs_get_bool(private_key, CKA_DECRYPT, false);
    if (rv == CKR_OK && !decrypts && !template_has(private_template, CKA_ALLOWED_MECHANISMS))
        rv = forbid_raw_rsa(private_key);
    if (rv == CKR_OK && (decrypts || rules_allow_mechanism(private_key, CKM_RSA_X_509)))
        rv = attrs_set_bool(public_key, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, true);
    return rv;
}

CK_RV wrap_roles_check(const struct attrs *attrs, bool had_both)
{
    bool has_both = wrap_roles_has_both(attrs);
    if (has_both && attrs_get_bool(attrs, CKA_TRUSTED, false))
        return fail(CKR_TEMPLATE_INCONSISTENT, "a trusted key cannot have both CKA_WRAP and CKA_DECRYPT");
    if (had_both && !has_both && wraps(attrs) && !wraps_nothing_sensitive(attrs))
        return fail(CKR_TEMPLATE_INCONSISTENT,
                    "a copy may still decrypt, so CKA_WRAP must go with CKA_DECRYPT");
    return CKR_OK;
}

CK_RV wrap_roles_check_use(const struct attrs *wrapping_key, CK_FLAGS flags, const struct attrs *key)
{
    if (!attrs_get_bool(key, CKA_SENSITIVE, true))
        return CKR_OK;
    if (wraps_nothing_sensitive(wrapping_key))
        return fail(CKR_KEY_NOT_WRAPPABLE, "a key that was made able to decrypt wraps no sensitive key; "
                                           "make a wrapping key without CKA_DECRYPT");
    if ((flags & CKF_DECRYPT) && attrs_get_bool(wrapping_key, CKA_DECRYPT, false))
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED,
                    "a key that can decrypt with a mechanism wraps no sensitive key with it");
    return CKR_OK;
}

/*
 * Whoever alters a CBC wrapping learns the key from the errors in its padding, and CBC under a key that
 * encrypts confirms guesses at a key's last bytes. Without an unwrap template there is nothing to defend.
 */
CK_RV wrap_roles_check_mechanism(const struct attrs *key, const struct mechanism *mechanism)
{
    const struct attr *imposed = attrs_find(key, CKA_UNWRAP_TEMPLATE);
    if ((mechanism->flags & CKF_DECRYPT) && attrs_get_bool(key, CKA_TRUSTED, false) && imposed &&
        imposed->nested && imposed->nested->count > 0 && attr_bytes(key, CKA_ALLOWED_MECHANISMS).size == 0)
        return fail(CKR_MECHANISM_INVALID,
                    "a trusted key with CKA_UNWRAP_TEMPLATE takes %s only if CKA_ALLOWED_MECHANISMS names it",
                    mechanism->name);
    return CKR_OK;
}
