#include "token/object/wrap_roles.h"

#include "common/log.h"
#include "token/mechanism/rsa.h"
#include "token/mechanism/secret/keys.h"

static bool wraps(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_WRAP, false);
}

static bool is_aes(const struct attrs *attrs)
{
    return attrs_get_ulong(attrs, CKA_KEY_TYPE, CKK_GENERIC_SECRET) == CKK_AES;
}

static bool hides_what_it_unwraps(const struct attrs *attrs)
{
    return attr_template_hides(attrs, CKA_UNWRAP_TEMPLATE);
}

static bool names_mechanisms(const struct attrs *attrs)
{
    return attr_bytes(attrs, CKA_ALLOWED_MECHANISMS).size > 0;
}

bool wrap_roles_has_both(const struct attrs *attrs)
{
    return is_aes(attrs) && wraps(attrs) && attrs_get_bool(attrs, CKA_DECRYPT, false);
}

bool wrap_roles_can_decrypt(const struct attrs *private_key)
{
    return attrs_get_bool(private_key, CKA_DECRYPT, false) ||
           rules_allow_mechanism(private_key, CKM_RSA_X_509);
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
    static const CK_ATTRIBUTE_TYPE roles[] = { CKA_DECRYPT, CKA_SIGN, CKA_VERIFY };
    CK_RV rv = CKR_OK;
    for (size_t i = 0; rv == CKR_OK && i < sizeof roles / sizeof roles[0]; i++)
        if (wrap_roles_is_limited(attrs) && !attrs_find(attrs, roles[i]))
            rv = attrs_set_bool(attrs, roles[i], false);
    if (rv == CKR_OK && !imported && wrap_roles_has_both(attrs))
        rv = attrs_set_bool(attrs, CKA_GPUHSM_WRAPS_NOTHING_SENSITIVE, true);
    return rv;
}

/* A raw signature is a decryption. A list of mechanisms can never change, as CKA_SIGN can. */
static CK_RV forbid_raw_rsa(struct attrs *attrs)
{
    struct buffer list = { 0 };
    for (const struct mechanism *row = mechanisms; row < mechanisms + mechanism_count; row++)
        if ((row->scheme->padding && row->scheme != &rsa_raw_scheme) || row->scheme == &rsa_aes_wrap_scheme)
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
    if (rv == CKR_OK && wrap_roles_can_decrypt(private_key))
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

/*
 * Wrapping with CBC confirms guesses at a block, and the last block of a key may hold few unknown bytes. The
 * temporary key of RSA-AES can be unwrapped by OAEP alone, and then unwraps the rest free of any template.
 */
static bool may_leak(const struct mechanism *mechanism, const struct attrs *key)
{
    if (mechanism->scheme->family != &aes_family)
        return mechanism->scheme == &rsa_aes_wrap_scheme;
    return !aes_is_key_wrap(mechanism) &&
           (attrs_get_ulong(key, CKA_CLASS, CKO_PRIVATE_KEY) != CKO_SECRET_KEY ||
            attr_bytes(key, CKA_VALUE).size % AES_BLOCK_BYTES != 0);
}

CK_RV wrap_roles_check_use(const struct attrs *wrapping_key, const struct mechanism *mechanism,
                           const struct attrs *key)
{
    if (!attrs_get_bool(key, CKA_SENSITIVE, true))
        return CKR_OK;
    if (wraps_nothing_sensitive(wrapping_key))
        return fail(CKR_KEY_NOT_WRAPPABLE, "a key that was made able to decrypt wraps no sensitive key; "
                                           "make a wrapping key without CKA_DECRYPT");
    if (!aes_is_key_wrap(mechanism) && attrs_get_bool(wrapping_key, CKA_DECRYPT, false))
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED,
                    "a key that can decrypt with a mechanism wraps no sensitive key with it");
    if (attrs_get_bool(key, CKA_WRAP_WITH_TRUSTED, false) && may_leak(mechanism, key) &&
        !names_mechanisms(wrapping_key))
        return fail(CKR_MECHANISM_INVALID,
                    "a trusted key wraps this key with %s only if its CKA_ALLOWED_MECHANISMS names that",
                    mechanism->name);
    return CKR_OK;
}

bool wrap_roles_is_limited(const struct attrs *key)
{
    return is_aes(key) && (wraps(key) || hides_what_it_unwraps(key));
}

/*
 * Whoever can run a trusted key's cipher, by any function, can open or forge its wrappings. Whoever alters a
 * CBC wrapping learns the key from the errors in its padding.
 */
CK_RV wrap_roles_check_function(const struct attrs *key, enum function function,
                                const struct mechanism *mechanism)
{
    if (!wrap_roles_is_limited(key))
        return CKR_OK;
    bool trusted = attrs_get_bool(key, CKA_TRUSTED, false);
    if (trusted && function != FUNCTION_WRAP && function != FUNCTION_UNWRAP)
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED,
                    "a trusted wrapping key does nothing but wrap and unwrap");
    if (trusted && hides_what_it_unwraps(key) && !aes_is_key_wrap(mechanism) && !names_mechanisms(key))
        return fail(CKR_MECHANISM_INVALID,
                    "a trusted key with CKA_UNWRAP_TEMPLATE takes %s only if CKA_ALLOWED_MECHANISMS names it",
                    mechanism->name);
    if (function == FUNCTION_DECRYPT && aes_is_key_wrap(mechanism) &&
        (hides_what_it_unwraps(key) || !wraps_nothing_sensitive(key)))
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED,
                    "%s would reveal wrapped keys; decrypt with a key that has no CKA_WRAP and no "
                    "CKA_UNWRAP_TEMPLATE",
                    mechanism->name);
    return CKR_OK;
}
