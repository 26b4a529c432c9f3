#include "token/object/manage.h"

#include "common/log.h"
#include "token/mechanism/secret/keys.h"
#include "token/object/registry.h"
#include "token/object/wrap_roles.h"

static bool is_so(struct session *session)
{
    return role_of(session->slot->login) == ROLE_SO;
}

CK_RV manage_start_draft(struct session *session, struct template template, enum template_use use,
                         struct draft *draft)
{
    CK_RV rv = template_apply(template, use, is_so(session), draft->kind, &draft->attrs);
    return rv == CKR_OK ? registry_may_add(session, draft) : rv;
}

CK_RV manage_create(struct session *session, const struct template *templates, size_t count,
                    CK_OBJECT_HANDLE *made)
{
    struct draft drafts[REGISTRY_MAX_DRAFTS];
    size_t begun = 0;
    CK_RV rv = CKR_OK;
    for (; rv == CKR_OK && begun < count; begun++) {
        struct draft *draft = &drafts[begun];
        *draft = (struct draft){ 0 };
        rv = template_kind(templates[begun], &draft->kind);
        if (rv == CKR_OK)
            rv = manage_start_draft(session, templates[begun], TEMPLATE_CREATE, draft);
        if (rv == CKR_OK && draft->kind->complete)
            rv = draft->kind->complete(&draft->attrs);
    }
    if (rv == CKR_OK)
        rv = registry_add(session, drafts, count, made);
    while (begun > 0)
        attrs_clear(&drafts[--begun].attrs);
    return rv;
}

/*
 * PKCS#11 passes on a base's history outright, although the same key can be derived again with other
 * attributes. Only the base's template prevents that, and only if the base cannot be made again without it.
 * ECDH keeps to the standard, since its other party has the key in any case.
 */
static bool passes_on(const struct attrs *base, CK_ATTRIBUTE_TYPE history)
{
    if (attrs_get_ulong(base, CKA_CLASS, 0) == CKO_PRIVATE_KEY)
        return attrs_get_bool(base, history, false);
    const struct attrs *imposed = attr_template(base, CKA_DERIVE_TEMPLATE);
    bool binds = history == CKA_ALWAYS_SENSITIVE ? attr_template_hides(base, CKA_DERIVE_TEMPLATE)
                                                 : !attrs_get_bool(imposed, CKA_EXTRACTABLE, true);
    return binds && attrs_get_bool(base, CKA_LOCAL, false) && attrs_get_bool(base, history, false);
}

CK_RV manage_set_history(struct attrs *attrs, const struct attrs *base)
{
    bool always_sensitive =
        attrs_get_bool(attrs, CKA_SENSITIVE, false) && (!base || passes_on(base, CKA_ALWAYS_SENSITIVE));
    bool never_extractable =
        !attrs_get_bool(attrs, CKA_EXTRACTABLE, true) && (!base || passes_on(base, CKA_NEVER_EXTRACTABLE));
    CK_RV rv = attrs_set_bool(attrs, CKA_ALWAYS_SENSITIVE, always_sensitive);
    return rv == CKR_OK ? attrs_set_bool(attrs, CKA_NEVER_EXTRACTABLE, never_extractable) : rv;
}

static CK_RV start_generating(struct session *session, const struct mechanism *mechanism,
                              struct template template, struct draft *draft)
{
    CK_RV rv = manage_start_draft(session, template, TEMPLATE_GENERATE, draft);
    if (rv == CKR_OK)
        rv = attrs_set_bool(&draft->attrs, CKA_LOCAL, true);
    if (rv == CKR_OK)
        rv = attrs_set_ulong(&draft->attrs, CKA_KEY_GEN_MECHANISM, mechanism->type);
    return rv == CKR_OK && draft->kind->has_secrets ? manage_set_history(&draft->attrs, NULL) : rv;
}

CK_RV manage_generate_secret(struct session *session, const CK_MECHANISM *given, struct template template,
                             CK_OBJECT_HANDLE *made)
{
    const struct mechanism *mechanism = NULL;
    struct draft draft = { 0 };
    CK_RV rv = mechanism_find(given->mechanism, CKF_GENERATE, &mechanism);
    if (rv == CKR_OK)
        rv = mechanism_read_parameter(mechanism, given, NULL, 0);
    if (rv == CKR_OK)
        rv = template_secret_kind(template, mechanism->scheme->family->type, &draft.kind);
    if (rv == CKR_OK && draft.kind->family->type != mechanism->scheme->family->type &&
        draft.kind->subtype != mechanism->scheme->family->type)
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "%s does not make a %s", mechanism->name, draft.kind->name);
    if (rv == CKR_OK)
        rv = start_generating(session, mechanism, template, &draft);
    if (rv == CKR_OK)
        rv = secret_generate(&draft.attrs);
    if (rv == CKR_OK)
        rv = registry_add(session, &draft, 1, made);
    attrs_clear(&draft.attrs);
    return rv;
}

CK_RV manage_generate_pair(struct session *session, const CK_MECHANISM *given,
                           struct template public_template, struct template private_template,
                           CK_OBJECT_HANDLE *public_key, CK_OBJECT_HANDLE *private_key)
{
    enum { PUBLIC, PRIVATE, HALVES };
    const struct mechanism *mechanism = NULL;
    CK_RV rv = mechanism_find(given->mechanism, CKF_GENERATE_KEY_PAIR, &mechanism);
    if (rv == CKR_OK)
        rv = mechanism_read_parameter(mechanism, given, NULL, 0);
    if (rv != CKR_OK)
        return rv;

    CK_KEY_TYPE type = mechanism->scheme->family->type;
    struct template templates[HALVES] = { public_template, private_template };
    struct draft drafts[HALVES] = { { .kind = rules_kind(CKO_PUBLIC_KEY, type) },
                                    { .kind = rules_kind(CKO_PRIVATE_KEY, type) } };
    CK_OBJECT_HANDLE handles[HALVES];
    for (size_t i = 0; rv == CKR_OK && i < HALVES; i++)
        rv = start_generating(session, mechanism, templates[i], &drafts[i]);
    if (rv == CKR_OK)
        rv = wrap_roles_separate_pair(&drafts[PUBLIC].attrs, &drafts[PRIVATE].attrs, private_template);
    if (rv == CKR_OK)
        rv = mechanism->scheme->generate_pair(&drafts[PUBLIC].attrs, &drafts[PRIVATE].attrs);
    if (rv == CKR_OK)
        rv = registry_add(session, drafts, HALVES, handles);
    if (rv == CKR_OK) {
        *public_key = handles[PUBLIC];
        *private_key = handles[PRIVATE];
    }
    for (size_t i = 0; i < HALVES; i++)
        attrs_clear(&drafts[i].attrs);
    return rv;
}

/* permit is CKA_COPYABLE, CKA_MODIFIABLE or CKA_DESTROYABLE. The object is open. */
static CK_RV check_action(struct session *session, const struct object *object, CK_ATTRIBUTE_TYPE permit)
{
    CK_RV rv = permit != CKA_COPYABLE && object->id ? registry_may_write(session, object->kind) : CKR_OK;
    if (rv != CKR_OK)
        return rv;
    if (permit == CKA_MODIFIABLE && object->masked) /* its attributes are not those to write back */
        return fail(CKR_TOKEN_WRITE_PROTECTED, "the daemon's rules have just changed; try again");
    if (!attrs_get_bool(&object->attrs, permit, true))
        return fail(CKR_ACTION_PROHIBITED, "%s is false for object %#lx", rules_name(permit), object->handle);
    bool guarded = attrs_get_bool(&object->attrs, CKA_TRUSTED, false) && !is_so(session);
    if (permit == CKA_MODIFIABLE && guarded)
        return fail(CKR_ACTION_PROHIBITED, "only the SO can change a trusted %s", object->kind->name);
    /* A copy could be given CKA_UNWRAP, and would then open what the original wraps. */
    if (permit == CKA_COPYABLE && object->kind->has_secrets && guarded)
        return fail(CKR_ACTION_PROHIBITED, "only the SO can copy a trusted %s", object->kind->name);
    if (object->withheld)
        return fail(CKR_USER_NOT_LOGGED_IN, "a %s is stored sealed, which needs a login", object->kind->name);
    return CKR_OK;
}

/* Copies an object's attributes, if it allows the action. On success the object is left pinned. */
static CK_RV take_snapshot(struct session *session, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_TYPE permit,
                           struct object **object, struct draft *draft, uint64_t *revision)
{
    CK_RV rv = object_open(session, handle, object);
    if (rv != CKR_OK)
        return rv;
    draft->kind = (*object)->kind;
    *revision = (*object)->revision;
    rv = check_action(session, *object, permit);
    if (rv == CKR_OK)
        rv = attrs_copy(&draft->attrs, &(*object)->attrs);
    pthread_rwlock_unlock(&(*object)->lock);
    if (rv != CKR_OK)
        object_unpin(*object);
    return rv;
}

CK_RV manage_copy(struct session *session, CK_OBJECT_HANDLE handle, struct template template,
                  CK_OBJECT_HANDLE *made)
{
    struct object *source = NULL;
    struct draft draft = { 0 };
    uint64_t revision = 0;
    CK_RV rv = take_snapshot(session, handle, CKA_COPYABLE, &source, &draft, &revision);
    if (rv != CKR_OK)
        return rv;
    /* The SO vouched for the original, not for a copy with other attributes. */
    if (!is_so(session) && attrs_get_bool(&draft.attrs, CKA_TRUSTED, false))
        rv = attrs_set_bool(&draft.attrs, CKA_TRUSTED, false);
    if (rv == CKR_OK)
        rv = manage_start_draft(session, template, TEMPLATE_COPY, &draft);
    if (rv == CKR_OK && draft.kind->has_secrets && source->is_private &&
        !attrs_get_bool(&draft.attrs, CKA_PRIVATE, false))
        rv = fail(CKR_TEMPLATE_INCONSISTENT, "the copy of a %s cannot shed CKA_PRIVATE", draft.kind->name);
    /* The uses of a shared key are logged as the original's, which suits only a session's copy. */
    bool logged_apart =
        session->slot->application->limits.supervisor && attrs_get_bool(&draft.attrs, CKA_TOKEN, false);
    if (rv == CKR_OK && draft.kind->family && !logged_apart)
        rv = object_prepare_key(source, &draft.key);
    if (rv == CKR_OK)
        rv = registry_add(session, &draft, 1, made);
    object_unpin(source);
    attrs_clear(&draft.attrs);
    return rv;
}

/* Both of these give STORE_STALE if the object is no longer at the revision. */
static CK_RV replace_in_memory(struct object *object, struct draft *draft, uint64_t revision)
{
    pthread_rwlock_wrlock(&object->lock);
    bool current = object->revision == revision;
    if (current)
        object_install_inlock(object, draft->kind, &draft->attrs, revision + 1);
    pthread_rwlock_unlock(&object->lock);
    return current ? CKR_OK : STORE_STALE;
}

static CK_RV replace_in_store(struct object *object, const struct draft *draft, uint64_t revision)
{
    struct view view;
    CK_RV rv = view_begin(object->slot, &view);
    if (rv == CKR_OK)
        rv = store_object_update(&view.access, object->id, revision, &draft->attrs);
    view_end(&view);
    object->checked = 0; /* the writer who came first may not have announced its change yet */
    return rv;
}

CK_RV manage_set(struct session *session, CK_OBJECT_HANDLE handle, struct template template)
{
    CK_RV rv = STORE_STALE;
    while (rv == STORE_STALE) {
        struct object *object = NULL;
        struct draft draft = { 0 };
        uint64_t revision = 0;
        rv = take_snapshot(session, handle, CKA_MODIFIABLE, &object, &draft, &revision);
        if (rv != CKR_OK)
            return rv;
        rv = template_apply(template, TEMPLATE_MODIFY, is_so(session), draft.kind, &draft.attrs);
        if (rv == CKR_OK && template.length > 0)
            rv = object->id ? replace_in_store(object, &draft, revision)
                            : replace_in_memory(object, &draft, revision);
        object_unpin(object);
        attrs_clear(&draft.attrs);
    }
    return rv;
}

static CK_RV delete_from_store(struct object *object)
{
    struct view view;
    CK_RV rv = view_begin(object->slot, &view);
    if (rv == CKR_OK)
        rv = store_object_delete(&view.access, object->id);
    view_end(&view);
    return rv;
}

CK_RV manage_destroy(struct session *session, CK_OBJECT_HANDLE handle)
{
    struct object *object = NULL;
    CK_RV rv = object_open(session, handle, &object);
    if (rv != CKR_OK)
        return rv;
    rv = check_action(session, object, CKA_DESTROYABLE);
    pthread_rwlock_unlock(&object->lock);
    if (rv == CKR_OK && object->id)
        rv = delete_from_store(object);
    if (rv == CKR_OK && !registry_forget(object) && !object->id)
        rv = CKR_OBJECT_HANDLE_INVALID;
    object_unpin(object);
    return rv == CKR_OBJECT_HANDLE_INVALID ? fail(rv, "object %#lx was destroyed meanwhile", handle) : rv;
}

/* Clients probe for attributes as a matter of course, so these refusals are not errors in the log. */
static CK_RV withhold(CK_ATTRIBUTE *item, CK_RV rv, const char *reason)
{
    log_info("%s (%#lx) %s", rules_name(item->type), item->type, reason);
    item->ulValueLen = CK_UNAVAILABLE_INFORMATION;
    return rv;
}

static CK_RV no_room(CK_ATTRIBUTE *item)
{
    item->ulValueLen = CK_UNAVAILABLE_INFORMATION;
    return CKR_BUFFER_TOO_SMALL;
}

/* For a template: the size of the array, or else the types and then the values of its items. */
static CK_RV get_nested(const struct attrs *nested, CK_ATTRIBUTE *item)
{
    CK_ATTRIBUTE *items = item->pValue;
    if (output_reserve((struct output){ items, &item->ulValueLen }, nested->count * sizeof *items) != CKR_OK)
        return no_room(item);
    CK_RV rv = CKR_OK;
    for (size_t i = 0; items && i < nested->count; i++) {
        const struct attr *attr = &nested->items[i];
        items[i].type = attr->type;
        if (output_put((struct output){ items[i].pValue, &items[i].ulValueLen }, attr->value, attr->size) !=
            CKR_OK)
            rv = no_room(&items[i]);
    }
    return rv;
}

static CK_RV get_one(const struct attrs *attrs, CK_ATTRIBUTE *item)
{
    const struct attr *attr = attrs_find(attrs, item->type);
    if (!attr)
        return withhold(item, CKR_ATTRIBUTE_TYPE_INVALID, "is not an attribute of this object");
    if (!rules_reveal(attrs, attr))
        return withhold(item, CKR_ATTRIBUTE_SENSITIVE, "is secret");
    if (attr->nested)
        return get_nested(attr->nested, item);
    if (item->pValue && item->ulValueLen < attr->size)
        return withhold(item, CKR_BUFFER_TOO_SMALL, "does not fit its buffer");
    return output_put((struct output){ item->pValue, &item->ulValueLen }, attr->value, attr->size);
}

CK_RV manage_get(struct session *session, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE *items, size_t length)
{
    struct object *object = NULL;
    CK_RV rv = template_check_length(length);
    if (rv == CKR_OK)
        rv = object_open(session, handle, &object);
    if (rv != CKR_OK)
        return rv;
    for (size_t i = 0; i < length; i++) {
        CK_RV one = get_one(&object->attrs, &items[i]);
        rv = rv == CKR_OK ? one : rv;
    }
    object_close(object);
    return rv;
}

CK_RV manage_get_size(struct session *session, CK_OBJECT_HANDLE handle, CK_ULONG *size)
{
    struct object *object = NULL;
    CK_RV rv = object_open(session, handle, &object);
    if (rv != CKR_OK)
        return rv;
    *size = 0;
    for (size_t i = 0; i < object->attrs.count; i++) /* not even the length of a hidden value shows */
        if (rules_reveal(&object->attrs, &object->attrs.items[i]))
            *size += object->attrs.items[i].size;
    object_close(object);
    return CKR_OK;
}
