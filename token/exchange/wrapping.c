#include "token/exchange/wrapping.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/key_wrap.h"
#include "token/exchange/parent.h"
#include "token/limits.h"
#include "token/mechanism/pkcs8.h"
#include "token/mechanism/secret/keys.h"
#include "token/object/wrap_roles.h"

#include <openssl/crypto.h>

/* Wrapping and unwrapping have codes of their own for the key that does the work. */
static CK_RV key_error(CK_RV rv, enum function use)
{
    if (rv == CKR_KEY_HANDLE_INVALID)
        return use == FUNCTION_WRAP ? CKR_WRAPPING_KEY_HANDLE_INVALID : CKR_UNWRAPPING_KEY_HANDLE_INVALID;
    if (rv == CKR_KEY_TYPE_INCONSISTENT)
        return use == FUNCTION_WRAP ? CKR_WRAPPING_KEY_TYPE_INCONSISTENT
                                    : CKR_UNWRAPPING_KEY_TYPE_INCONSISTENT;
    return rv;
}

/* Wrapping */

static CK_RV check_may_wrap(const struct parent *parent, const struct object *key)
{
    const struct attrs *demands = attr_template(&parent->attrs, CKA_WRAP_TEMPLATE);
    if (!key->kind->family)
        return fail(CKR_KEY_HANDLE_INVALID, "object %#lx is a %s, not a key", key->handle, key->kind->name);
    if (!key->kind->has_secrets ||
        (key->kind->class == CKO_PRIVATE_KEY && parent->mechanism->scheme->padding))
        return fail(CKR_KEY_NOT_WRAPPABLE, "%s does not wrap a %s", parent->mechanism->name, key->kind->name);
    if (!attrs_get_bool(&key->attrs, CKA_EXTRACTABLE, false))
        return fail(CKR_KEY_UNEXTRACTABLE, "CKA_EXTRACTABLE is false for key %#lx", key->handle);
    if (attrs_get_bool(&key->attrs, CKA_WRAP_WITH_TRUSTED, false) &&
        !attrs_get_bool(&parent->attrs, CKA_TRUSTED, false))
        return fail(CKR_KEY_NOT_WRAPPABLE, "only a trusted key may wrap key %#lx", key->handle);
    for (size_t i = 0; i < demands->count; i++) {
        const struct attr *demand = &demands->items[i];
        if (!attr_equals(attrs_find(&key->attrs, demand->type), demand)) /* PKCS#11, 4.10 sets the code */
            return fail(CKR_KEY_HANDLE_INVALID, "%s of the key does not meet CKA_WRAP_TEMPLATE",
                        rules_name(demand->type));
    }
    if (key->withheld)
        return fail(CKR_USER_NOT_LOGGED_IN, "key %#lx is sealed in the store until a login", key->handle);
    return wrap_roles_check_use(&parent->attrs, parent->mechanism, &key->attrs);
}

static CK_RV encode(const struct mechanism *mechanism, const struct object *key, struct buffer *plain)
{
    size_t unit = mechanism->scheme->wrap_unit;
    struct bytes value = attr_bytes(&key->attrs, CKA_VALUE);
    CK_RV rv = CKR_OK;
    if (key->kind->class == CKO_PRIVATE_KEY)
        rv = pkcs8_encode(&key->attrs, plain);
    else
        buffer_put(plain, value.data, value.size);
    if (unit) /* PKCS#11 fills the last one with zeros */
        buffer_extend(plain, (unit - plain->size % unit) % unit);
    return rv == CKR_OK && plain->failed ? fail(CKR_HOST_MEMORY, "no memory to wrap a key") : rv;
}

static CK_RV read_key(struct session *session, const struct parent *parent, CK_OBJECT_HANDLE handle,
                      struct buffer *plain)
{
    struct object *key = NULL;
    CK_RV rv = object_open(session, handle, &key);
    if (rv != CKR_OK)
        return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_KEY_HANDLE_INVALID : rv;
    /* Unwrapped, it would be a copy with any roles, and would open what the original wraps. */
    if (key->kind->has_secrets && attrs_get_bool(&key->attrs, CKA_TRUSTED, false) &&
        role_of(session->slot->login) != ROLE_SO)
        rv = fail(CKR_KEY_NOT_WRAPPABLE, "only the SO can wrap a trusted key");
    else if ((rv = check_may_wrap(parent, key)) == CKR_OK)
        rv = encode(parent->mechanism, key, plain);
    object_close(key);
    return rv;
}

/* Through secret memory, because a cipher may work in place in its output. */
static CK_RV encrypt(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE wrapping_key,
                     struct bytes plain, struct output wrapped)
{
    CK_ULONG size = plain.size + LIMIT_WRAPPING_OVERHEAD;
    uint8_t *out = secret_alloc(size);
    CK_RV rv = out ? operation_run_once(session, FUNCTION_WRAP, given, wrapping_key, plain,
                                        (struct output){ out, &size })
                   : fail(CKR_HOST_MEMORY, "no memory to wrap a key");
    if (rv == CKR_OK)
        rv = output_put(wrapped, out, size);
    secret_free(out);
    return key_error(rv, FUNCTION_WRAP);
}

CK_RV wrapping_wrap(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE wrapping_key,
                    CK_OBJECT_HANDLE key, struct output wrapped)
{
    struct parent parent = { 0 };
    struct buffer plain = { 0 };
    CK_RV rv = key_error(parent_read(session, FUNCTION_WRAP, given, wrapping_key, &parent), FUNCTION_WRAP);
    if (rv == CKR_OK)
        rv = read_key(session, &parent, key, &plain);
    if (rv == CKR_OK)
        rv = encrypt(session, given, wrapping_key, (struct bytes){ plain.data, plain.size }, wrapped);
    buffer_clear(&plain);
    attrs_clear(&parent.attrs);
    return rv;
}

/* Unwrapping */

/*
 * Whether what follows a key is only the zeros that filled its last unit. The answer is kept to RFC 3394,
 * which refuses altered input: with CBC, a caller who varies the IV would learn the key from it. Secret: the
 * bytes.
 */
static bool is_filling(const struct mechanism *mechanism, struct reader rest)
{
    static const uint8_t zeros[KEY_WRAP_UNIT];
    return mechanism->scheme == &aes_wrap_scheme && rest.size < sizeof zeros &&
           CRYPTO_memcmp(rest.data, zeros, rest.size) == 0;
}

/* Less than a unit may be left over, from a mechanism that takes only whole ones. */
static CK_RV check_rest(struct reader rest, size_t unit)
{
    if (rest.failed || (rest.size > 0 && rest.size >= unit))
        return fail(CKR_WRAPPED_KEY_LEN_RANGE, "the wrapped key is not as long as it should be");
    return CKR_OK;
}

/*
 * The length is checked before anything looks at the value. A template's CKA_CHECK_VALUE would otherwise test
 * guesses at each longer cut. Nor may a guarded key lose its last bytes, which its public half would then
 * show.
 */
static CK_RV decode_secret(struct reader plain, const struct parent *parent, struct attrs *attrs)
{
    const struct scheme *scheme = parent->mechanism->scheme;
    size_t size = 0;
    CK_RV rv = secret_wanted_size(attrs, &size);
    if (rv != CKR_OK)
        return rv;
    size = size ? size : plain.size;
    const uint8_t *value = reader_get(&plain, size);
    rv = check_rest(plain, scheme->wrap_unit);
    if (rv == CKR_OK && plain.size > 0 && !is_filling(parent->mechanism, plain))
        rv = scheme == &aes_wrap_scheme && attr_template_hides(&parent->attrs, CKA_UNWRAP_TEMPLATE)
                 ? check_rest(plain, 0)
                 : parent_check_cut(attrs, size);
    return rv == CKR_OK ? secret_set_value(attrs, value, size) : rv;
}

static CK_RV decode_private(struct reader plain, size_t unit, struct attrs *attrs)
{
    CK_RV rv = pkcs8_decode(&plain, attrs);
    /* SoftHSM fills its PKCS#8 even for a mechanism that pads. */
    return rv == CKR_OK ? check_rest(plain, unit ? unit : KEY_WRAP_UNIT) : rv;
}

static CK_RV decode(struct reader plain, const struct parent *parent, struct draft *draft)
{
    CK_RV rv = draft->kind->class == CKO_PRIVATE_KEY
                   ? decode_private(plain, parent->mechanism->scheme->wrap_unit, &draft->attrs)
                   : decode_secret(plain, parent, &draft->attrs);
    return rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_WRAPPED_KEY_INVALID : rv;
}

/* Bad PKCS#1 v1.5 padding gives a substitute message here, as it does to C_Decrypt's caller. */
static CK_RV unwrap_into(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE unwrapping_key,
                         struct bytes wrapped, const struct parent *parent, struct draft *draft)
{
    if (wrapped.size > LIMIT_SECRET_SIZE + LIMIT_WRAPPING_OVERHEAD)
        return fail(CKR_WRAPPED_KEY_LEN_RANGE, "no wrapped key has %zu bytes", wrapped.size);
    CK_ULONG size = wrapped.size;
    uint8_t *plain = secret_alloc(size);
    CK_RV rv = plain ? operation_run_once(session, FUNCTION_UNWRAP, given, unwrapping_key, wrapped,
                                          (struct output){ plain, &size })
                     : fail(CKR_HOST_MEMORY, "no memory to unwrap a key");
    if (rv == CKR_OK)
        rv = decode((struct reader){ .data = plain, .size = size }, parent, draft);
    secret_free(plain);
    return rv == CKR_ENCRYPTED_DATA_INVALID ? CKR_WRAPPED_KEY_INVALID : rv;
}

CK_RV wrapping_unwrap(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE unwrapping_key,
                      struct bytes wrapped, struct template template, CK_OBJECT_HANDLE *made)
{
    struct parent parent = { 0 };
    struct draft draft = { 0 };
    CK_RV rv = parent_read(session, FUNCTION_UNWRAP, given, unwrapping_key, &parent);
    if (rv == CKR_OK)
        rv = parent_start_child(session, attr_template(&parent.attrs, CKA_UNWRAP_TEMPLATE), template,
                                TEMPLATE_UNWRAP, &draft);
    if (rv == CKR_OK)
        rv = unwrap_into(session, given, unwrapping_key, wrapped, &parent, &draft);
    if (rv == CKR_OK)
        rv = registry_add(session, &draft, 1, made);
    attrs_clear(&draft.attrs);
    attrs_clear(&parent.attrs);
    return key_error(rv, FUNCTION_UNWRAP);
}
