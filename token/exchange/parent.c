#include "token/exchange/parent.h"

#include "common/log.h"
#include "token/limits.h"

/*
 * A check value tells much about a short key, and each longer cut of the same secret would then give away one
 * byte more. So a hidden key is never cut shorter than this.
 */
enum { SHORTEST_HIDDEN_CUT = 16 };

CK_RV parent_read(struct session *session, enum function use, const CK_MECHANISM *given,
                  CK_OBJECT_HANDLE handle, struct parent *parent)
{
    struct object *object = NULL;
    struct grant grant;
    CK_RV rv = mechanism_find(given->mechanism, function_rules[use].flag, &parent->mechanism);
    if (rv == CKR_OK)
        rv = object_grant(session, handle, use, parent->mechanism, &grant);
    if (rv == CKR_OK)
        rv = object_open(session, handle, &object);
    if (rv != CKR_OK)
        return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_KEY_HANDLE_INVALID : rv;
    if (use == FUNCTION_DERIVE && !object->kind->has_secrets)
        rv = fail(CKR_KEY_TYPE_INCONSISTENT, "nothing can be derived from a %s", object->kind->name);
    for (size_t i = 0; rv == CKR_OK && i < object->attrs.count; i++)
        if (!object->attrs.items[i].secret)
            rv = attrs_set(&parent->attrs, &object->attrs.items[i]);
    object_close(object);
    return rv;
}

CK_RV parent_start_child(struct session *session, const struct attrs *imposed, struct template template,
                         enum template_use use, struct draft *draft)
{
    CK_ATTRIBUTE items[LIMIT_TEMPLATE_LENGTH];
    CK_RV rv = template_check_length(template.length);
    if (rv != CKR_OK || (rv = template_check_length(template.length + imposed->count)) != CKR_OK)
        return rv;
    struct template joined = { items, 0 };
    for (size_t i = 0; i < template.length; i++)
        items[joined.length++] = template.items[i];
    for (size_t i = 0; i < imposed->count; i++)
        items[joined.length++] =
            (CK_ATTRIBUTE){ imposed->items[i].type, imposed->items[i].value, imposed->items[i].size };

    rv = use == TEMPLATE_UNWRAP ? template_kind(joined, &draft->kind)
                                : template_secret_kind(joined, CKK_GENERIC_SECRET, &draft->kind);
    if (rv == CKR_OK && !draft->kind->has_secrets)
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "a %s cannot be unwrapped", draft->kind->name);
    return rv == CKR_OK ? manage_start_draft(session, joined, use, draft) : rv;
}

CK_RV parent_check_cut(const struct attrs *child, size_t size)
{
    if (size < SHORTEST_HIDDEN_CUT && !rules_reveal(child, &(struct attr){ .secret = true }))
        return fail(CKR_KEY_SIZE_RANGE, "a hidden key cannot be cut to fewer than %d bytes",
                    SHORTEST_HIDDEN_CUT);
    return CKR_OK;
}
