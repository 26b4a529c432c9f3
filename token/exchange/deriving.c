#include "token/exchange/deriving.h"

#include "common/handles.h"
#include "common/log.h"
#include "common/secret.h"
#include "token/exchange/parent.h"
#include "token/limits.h"
#include "token/mechanism/secret/keys.h"
#include "token/object/derive_roles.h"
#include "token/operation/usage.h"

struct derivation {
    struct session *session;
    CK_MECHANISM given;
    CK_OBJECT_HANDLE base;
    struct parent parent;
    struct draft draft;
    size_t size; /* 0 for the mechanism's own */

    /* HKDF's. A salt key is handed to the scheme as data, in a copy of the parameter. */
    struct cryptoki_hkdf_params hkdf;
    const struct key *salt;       /* pinned */
    struct secret_material *data; /* the value of a base that is a data object */
};

/* ---- HKDF's other inputs */

static CK_RV read_if_data(struct derivation *derivation)
{
    struct object *object = NULL;
    CK_RV rv = object_open(derivation->session, derivation->base, &object);
    if (rv != CKR_OK)
        return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_KEY_HANDLE_INVALID : rv;
    if (object->kind->class == CKO_DATA)
        rv = derivation->hkdf.bExtract
                 ? secret_new_material(&object->attrs, &derivation->data)
                 : fail(CKR_MECHANISM_PARAM_INVALID, "HKDF takes a data object only with bExtract");
    object_close(object);
    return rv;
}

/* Extracting with a salt is a MAC under it, so it would give what that key derives, free of its template. */
static CK_RV check_salt_key(const struct derivation *derivation)
{
    struct parent salt = { 0 };
    CK_RV rv = parent_read(derivation->session, FUNCTION_DERIVE, &derivation->given,
                           derivation->hkdf.hSaltKey, &salt);
    if (rv == CKR_OK && attr_template(&salt.attrs, CKA_DERIVE_TEMPLATE)->count > 0)
        rv = fail(CKR_KEY_FUNCTION_NOT_PERMITTED, "a key with CKA_DERIVE_TEMPLATE cannot be a salt");
    attrs_clear(&salt.attrs);
    return rv;
}

static CK_RV pin_salt_key(struct derivation *derivation)
{
    const struct mechanism *mechanism = derivation->parent.mechanism;
    struct cryptoki_hkdf_params *hkdf = &derivation->hkdf;
    struct slot *slot = derivation->session->slot;
    struct grant grant;
    CK_RV rv = check_salt_key(derivation);
    if (rv != CKR_OK || (rv = object_grant(derivation->session, hkdf->hSaltKey, FUNCTION_DERIVE, mechanism,
                                           &grant)) != CKR_OK)
        return rv;
    if (!(derivation->salt = handles_pin(slot->application->keys, grant.key)))
        return grant_lost_key(slot, &grant);
    struct secret_material *salt = derivation->salt->material;
    hkdf->ulSaltType = CKF_HKDF_SALT_DATA;
    hkdf->pSalt = salt->value;
    hkdf->ulSaltLen = salt->size;
    return usage_log(slot, derivation->salt, mechanism, &(struct usage_state){ .use = CKF_DERIVE },
                     (struct bytes){ 0 });
}

static CK_RV read_inputs(struct derivation *derivation)
{
    struct parent *parent = &derivation->parent;
    CK_MECHANISM *given = &derivation->given;
    CK_RV rv = mechanism_find(given->mechanism, CKF_DERIVE, &parent->mechanism);
    if (rv == CKR_OK && parent->mechanism->scheme == &hkdf_scheme) {
        rv = mechanism_read_parameter(parent->mechanism, given, &derivation->hkdf, sizeof derivation->hkdf);
        given->pParameter = &derivation->hkdf;
        if (rv == CKR_OK)
            rv = read_if_data(derivation);
    }
    if (rv == CKR_OK && !derivation->data)
        rv = parent_read(derivation->session, FUNCTION_DERIVE, given, derivation->base, parent);
    return rv == CKR_OK && hkdf_has_salt_key(&derivation->hkdf) ? pin_salt_key(derivation) : rv;
}

/* ---- The new object */

/* Both would let one derived key be worked out from another: by deriving from it, or a byte at a time. */
static CK_RV check_confined(const struct derivation *derivation)
{
    const struct scheme *scheme = derivation->parent.mechanism->scheme;
    if (scheme == &hkdf_scheme && !derivation->hkdf.bExpand)
        return fail(CKR_MECHANISM_PARAM_INVALID, "a key that hides what it derives needs bExpand");
    if (scheme->family == &aes_family && derivation->size % AES_BLOCK_BYTES != 0)
        return fail(CKR_KEY_SIZE_RANGE, "an AES key that hides what it derives gives only whole blocks");
    return CKR_OK;
}

static CK_RV start_key(struct derivation *derivation, struct template template)
{
    const struct attrs *base = &derivation->parent.attrs;
    struct draft *draft = &derivation->draft;
    CK_RV rv = parent_start_child(derivation->session, attr_template(base, CKA_DERIVE_TEMPLATE), template,
                                  TEMPLATE_GENERATE, draft);
    if (rv != CKR_OK || (rv = secret_wanted_size(&draft->attrs, &derivation->size)) != CKR_OK)
        return rv;
    if (derivation->size == 0 && draft->kind->family == &aes_family)
        derivation->size = aes_family.max_size;
    if (attrs_get_bool(&draft->attrs, CKA_TRUSTED, false) &&
        attrs_get_ulong(base, CKA_CLASS, 0) != CKO_PRIVATE_KEY)
        return fail(CKR_TEMPLATE_INCONSISTENT, "this key could be derived again, so it cannot be trusted");
    if (derivation->size > 0)
        rv = parent_check_cut(&draft->attrs, derivation->size);
    if (rv == CKR_OK && derive_roles_is_confined(base))
        rv = check_confined(derivation);
    return rv == CKR_OK ? manage_set_history(&draft->attrs, base) : rv;
}

/* Clients describe the output of CKM_HKDF_DATA as they would a readable key. */
static bool describes_readable_key(const CK_ATTRIBUTE *item)
{
    struct bytes value = template_value(item);
    bool is_flag = item->type == CKA_SENSITIVE || item->type == CKA_EXTRACTABLE;
    return item->type == CKA_KEY_TYPE ||
           (is_flag && value.size == 1 && value.data[0] == (item->type == CKA_EXTRACTABLE));
}

static CK_RV start_data(struct derivation *derivation, struct template template)
{
    CK_ATTRIBUTE items[LIMIT_TEMPLATE_LENGTH];
    struct template kept = { items, 0 };
    CK_ULONG size = 0;
    if (attr_template(&derivation->parent.attrs, CKA_DERIVE_TEMPLATE)->count > 0)
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED, "a key with CKA_DERIVE_TEMPLATE derives only keys");
    CK_RV rv = template_check(template);
    for (size_t i = 0; rv == CKR_OK && i < template.length; i++) {
        const CK_ATTRIBUTE *item = &template.items[i];
        if (item->type == CKA_VALUE)
            rv = fail(CKR_TEMPLATE_INCONSISTENT,
                      "CKA_VALUE cannot be given for data that the mechanism makes");
        else if (item->type == CKA_VALUE_LEN)
            rv = template_read_ulong(template, CKA_VALUE_LEN, &size);
        else if (!describes_readable_key(item))
            items[kept.length++] = *item;
    }
    derivation->size = size;
    derivation->draft.kind = rules_kind_in_class(CKO_DATA);
    return rv == CKR_OK ? manage_start_draft(derivation->session, kept, TEMPLATE_GENERATE, &derivation->draft)
                        : rv;
}

static CK_RV add_value(struct derivation *derivation)
{
    const struct mechanism *mechanism = derivation->parent.mechanism;
    struct draft *draft = &derivation->draft;
    struct buffer secret = { 0 };
    CK_RV rv = derivation->data ? mechanism->scheme->derive(mechanism, &derivation->given, derivation->data,
                                                            derivation->size, &secret)
                                : operation_derive(derivation->session, &derivation->given, derivation->base,
                                                   derivation->size, &secret);
    if (rv == CKR_OK)
        rv = draft->kind->has_secrets ? secret_set_value(&draft->attrs, secret.data, secret.size)
                                      : attrs_set_bytes(&draft->attrs, CKA_VALUE, secret.data, secret.size);
    buffer_clear(&secret);
    return rv;
}

CK_RV deriving_derive(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE base,
                      struct template template, CK_OBJECT_HANDLE *made)
{
    struct derivation derivation = { .session = session, .given = *given, .base = base };
    CK_RV rv = read_inputs(&derivation);
    if (rv == CKR_OK)
        rv = (derivation.given.mechanism == CKM_HKDF_DATA ? start_data : start_key)(&derivation, template);
    if (rv == CKR_OK)
        rv = add_value(&derivation);
    if (rv == CKR_OK)
        rv = registry_add(session, &derivation.draft, 1, made);
    if (derivation.salt) {
        usage_count(derivation.salt, CKF_DERIVE, rv == CKR_OK, rv != CKR_OK);
        handles_unpin(session->slot->application->keys, derivation.salt->handle);
    }
    secret_free(derivation.data);
    attrs_clear(&derivation.draft.attrs);
    attrs_clear(&derivation.parent.attrs);
    return rv;
}
