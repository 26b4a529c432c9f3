#include "token/object/object.h"

#include "common/handles.h"
#include "common/log.h"
#include "token/object/derive_roles.h"
#include "token/object/key.h"
#include "token/object/registry.h"
#include "token/object/wrap_roles.h"

#include <stdlib.h>

struct object *object_new(struct slot *slot, bool is_private)
{
    struct object *object = malloc(sizeof *object);
    if (object)
        *object = (struct object){ .slot = slot,
                                   .is_private = is_private,
                                   .loading = PTHREAD_MUTEX_INITIALIZER,
                                   /* Many readers must not keep a logout waiting. */
                                   .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP };
    return object;
}

void object_destroy(void *item)
{
    struct object *object = item;
    attrs_clear(&object->attrs);
    pthread_mutex_destroy(&object->loading);
    pthread_rwlock_destroy(&object->lock);
    free(object);
}

static CK_RV no_such_object(CK_OBJECT_HANDLE handle)
{
    return fail(CKR_OBJECT_HANDLE_INVALID,
                "there is no object %#lx in this token; it may be destroyed, or from before a logout",
                handle);
}

/* Finds an object that the session may see. */
static CK_RV object_pin(struct session *session, CK_OBJECT_HANDLE handle, struct object **object)
{
    struct slot *slot = session->slot;
    struct object *found = handles_pin(slot->application->objects, handle);
    if (found && (found->slot != slot || (found->is_private && role_of(slot->login) != ROLE_USER))) {
        object_unpin(found);
        found = NULL;
    }
    *object = found;
    return found ? CKR_OK : no_such_object(handle);
}

void object_unpin(struct object *object)
{
    handles_unpin(object->slot->application->objects, object->handle);
}

static CK_FLAGS policy_of(const struct attrs *attrs)
{
    const struct attr *allowed = attrs_find(attrs, CKA_ALLOWED_MECHANISMS);
    bool limited =
        (allowed && allowed->size > 0) || wrap_roles_is_limited(attrs) || derive_roles_is_confined(attrs);
    CK_FLAGS policy = limited ? POLICY_SOME_MECHANISMS : 0;
    if (attrs_get_bool(attrs, CKA_ALWAYS_AUTHENTICATE, false))
        policy |= POLICY_ALWAYS_AUTHENTICATE;
    for (const struct function_rule *rule = function_rules; rule < function_rules + FUNCTION_RULES; rule++)
        if (rule->permit && attrs_get_bool(attrs, rule->permit, false))
            policy |= rule->flag;
    return policy;
}

void object_announce_revocation(const struct object *object)
{
    struct application *application = object->slot->application;
    const struct object_kind *kind = object->kind;
    if (kind && kind->family)
        application->revocations++;
    if (object->kept_grants > 0)
        application->wipes_due++;
}

void object_install_inlock(struct object *object, const struct object_kind *kind, struct attrs *attrs,
                           uint64_t revision)
{
    struct attrs former = object->attrs;
    object->attrs = *attrs;
    *attrs = former;
    object->kind = kind;
    CK_FLAGS before = atomic_exchange(&object->policy, policy_of(&object->attrs));
    if (before && before != object->policy)
        object_announce_revocation(object);
    object->revision = revision;
}

void object_unload(struct object *object)
{
    pthread_rwlock_wrlock(&object->lock);
    object->revision = 0;
    attrs_clear(&object->attrs);
    CK_ULONG key = atomic_exchange(&object->key, 0);
    pthread_rwlock_unlock(&object->lock);
    key_disown(object->slot->application, key);
}

/* A client that lists a large token reads every object once. Keys that it has used stay. */
static void make_room_for(const struct object *loaded)
{
    struct application *application = loaded->slot->application;
    CK_OBJECT_HANDLE oldest =
        atomic_exchange(&application->last_loaded[application->loads++ % LIMIT_IDLE_OBJECTS], loaded->handle);
    struct object *object = oldest != loaded->handle ? handles_pin(application->objects, oldest) : NULL;
    if (!object)
        return;
    if (pthread_rwlock_trywrlock(&object->lock) == 0) { /* this very thread may have it open */
        if (!object->key) {
            object->revision = 0;
            attrs_clear(&object->attrs);
        }
        pthread_rwlock_unlock(&object->lock);
    }
    object_unpin(object);
}

/* All that keeps a key in, through copies, wrapping and deriving, then holds for this one. */
static CK_RV mask(const struct object_kind *kind, struct attrs *attrs)
{
    CK_RV rv = kind->has_secrets ? attrs_set_bool(attrs, CKA_SENSITIVE, true) : CKR_OK;
    return rv == CKR_OK && kind->has_secrets ? attrs_set_bool(attrs, CKA_EXTRACTABLE, false) : rv;
}

/* Leaves the object unloaded if the login has changed since the view was taken. */
static CK_RV load(struct object *object, const struct view *view)
{
    struct store_object stored = { 0 };
    const struct object_kind *kind = NULL;
    bool masked = object->slot->use_only;
    CK_RV rv = store_object_read(&view->access, object->id, &stored);
    if (rv == CKR_OK && !(kind = rules_kind_of(&stored.attrs)))
        rv = fail(CKR_DEVICE_ERROR, "object %#lx is of a kind that this version does not know",
                  object->handle);
    if (rv == CKR_OK && (rv = rules_check_stored(kind, &stored.attrs)) == CKR_OK &&
        (!masked || (rv = mask(kind, &stored.attrs)) == CKR_OK)) {
        pthread_rwlock_wrlock(&object->lock);
        if (object->slot->login == view->login && !object->gone) {
            object->withheld = stored.withheld;
            object->masked = masked;
            object_install_inlock(object, kind, &stored.attrs, stored.revision);
            key_rename(object->slot->application, object->key, kind, &object->attrs);
        } else {
            object->revision = 0;
        }
        pthread_rwlock_unlock(&object->lock);
        make_room_for(object);
    }
    attrs_clear(&stored.attrs);
    return rv;
}

/* A session object is not in the store, but may end with its token or its login. */
static CK_RV check_against_store(struct object *object, uint64_t generation)
{
    struct view view;
    uint64_t cached = object->revision;
    uint64_t stored = 0;
    CK_RV rv = view_begin(object->slot, &view);
    if (rv == CKR_OK && object->gone)
        rv = CKR_OBJECT_HANDLE_INVALID;
    if (rv == CKR_OK && object->id && cached)
        rv = store_object_revision(&view.access, object->id, &stored);
    if (rv == CKR_OK && object->id &&
        (!cached || stored != cached || object->masked != object->slot->use_only))
        rv = load(object, &view);
    view_end(&view);

    if (rv == CKR_OK)
        object->checked = generation;
    if (rv == CKR_OBJECT_HANDLE_INVALID || rv == CKR_DEVICE_REMOVED) {
        registry_forget(object);
        return no_such_object(object->handle);
    }
    return rv;
}

static bool is_current(struct object *object, uint64_t generation)
{
    return object->checked >= generation && object->revision != 0;
}

/* On success the object has been loaded, though a login or logout may unload it again at any time. */
static CK_RV refresh(struct object *object)
{
    uint64_t generation = store_generation(object->slot->store);
    CK_RV rv = CKR_OK;
    while (rv == CKR_OK && !is_current(object, generation)) {
        if (object->gone)
            return no_such_object(object->handle);
        pthread_mutex_lock(&object->loading);
        if (!is_current(object, generation)) /* the newest generation also serves the threads that wait */
            rv = check_against_store(object, store_generation(object->slot->store));
        pthread_mutex_unlock(&object->loading);
    }
    return rv;
}

static CK_RV lock_current(struct object *object)
{
    for (;;) {
        CK_RV rv = refresh(object);
        if (rv != CKR_OK)
            return rv;
        pthread_rwlock_rdlock(&object->lock);
        if (object->revision)
            return CKR_OK;
        pthread_rwlock_unlock(&object->lock);
    }
}

CK_RV object_open(struct session *session, CK_OBJECT_HANDLE handle, struct object **object)
{
    CK_RV rv = object_pin(session, handle, object);
    if (rv == CKR_OK && (rv = lock_current(*object)) != CKR_OK) {
        object_unpin(*object);
        *object = NULL;
    }
    return rv;
}

void object_close(struct object *object)
{
    pthread_rwlock_unlock(&object->lock);
    object_unpin(object);
}

/* Does nothing to an object that was unloaded meanwhile. */
static CK_RV prepare_once(struct object *object)
{
    CK_RV rv = CKR_OK;
    CK_ULONG key = 0;
    pthread_mutex_lock(&object->loading);
    pthread_mutex_lock(&object->slot->lock);
    struct store_token token = object->slot->token;
    pthread_mutex_unlock(&object->slot->lock);
    pthread_rwlock_rdlock(&object->lock);
    if (object->revision && !object->key) {
        if (object->withheld)
            rv =
                fail(CKR_USER_NOT_LOGGED_IN, "key %#lx is sealed in the store until a login", object->handle);
        else if ((rv = key_new(object->slot->application, &token, object->kind, &object->attrs, &key)) ==
                 CKR_OK)
            object->key = key;
    }
    pthread_rwlock_unlock(&object->lock);
    pthread_mutex_unlock(&object->loading);
    return rv;
}

CK_RV object_prepare_key(struct object *object, CK_ULONG *key)
{
    CK_RV rv = CKR_OK;
    while (rv == CKR_OK && (*key = object->key) == 0)
        if ((rv = refresh(object)) == CKR_OK)
            rv = prepare_once(object);
    return rv;
}

static CK_RV check_allowed(struct object *object, enum function function, const struct mechanism *mechanism)
{
    CK_RV rv = lock_current(object);
    if (rv != CKR_OK)
        return rv;
    if (!rules_allow_mechanism(&object->attrs, mechanism->type))
        rv = fail(CKR_MECHANISM_INVALID, "%s is not in the key's CKA_ALLOWED_MECHANISMS", mechanism->name);
    else if ((rv = wrap_roles_check_function(&object->attrs, function, mechanism)) == CKR_OK)
        rv = derive_roles_check_function(&object->attrs, function);
    pthread_rwlock_unlock(&object->lock);
    return rv;
}

static CK_RV grant_use(struct object *object, enum function function, const struct mechanism *mechanism,
                       struct grant *grant)
{
    const struct object_kind *kind = object->kind;
    CK_FLAGS policy = object->policy;
    if (!kind->family)
        return fail(CKR_KEY_HANDLE_INVALID, "object %#lx is a %s, not a key", object->handle, kind->name);
    if (!mechanism_takes(mechanism, kind->family))
        return fail(CKR_KEY_TYPE_INCONSISTENT, "%s does not take a %s", mechanism->name, kind->name);
    if (!(policy & function_rules[function].flag))
        return fail(CKR_KEY_FUNCTION_NOT_PERMITTED, "this %s does not have %s set", kind->name,
                    rules_name(function_rules[function].permit));
    CK_RV rv = policy & POLICY_SOME_MECHANISMS ? check_allowed(object, function, mechanism) : CKR_OK;
    if (rv != CKR_OK)
        return rv;
    grant->object = object->handle;
    grant->use = function_rules[function].flag;
    grant->needs_pin = grant->pin_for_each_use = policy & POLICY_ALWAYS_AUTHENTICATE;
    grant->is_expanded = kind->class == CKO_SECRET_KEY;
    grant->needs_login = object->is_private || (object->id && kind->has_secrets);
    return object_prepare_key(object, &grant->key);
}

CK_RV object_grant(struct session *session, CK_OBJECT_HANDLE handle, enum function function,
                   const struct mechanism *mechanism, struct grant *grant)
{
    struct object *object = NULL;
    uint64_t generation = store_generation(session->slot->store);
    grant_start(session->slot, grant, generation);
    CK_RV rv = object_pin(session, handle, &object);
    if (rv == CKR_OK) {
        rv = is_current(object, generation) ? CKR_OK : refresh(object);
        if (rv == CKR_OK)
            rv = grant_use(object, function, mechanism, grant);
        object_unpin(object);
    }
    return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_KEY_HANDLE_INVALID : rv;
}

CK_RV object_refresh_key(struct slot *slot, CK_OBJECT_HANDLE handle)
{
    struct object *object = handles_pin(slot->application->objects, handle);
    if (!object)
        return CKR_OK;
    CK_RV rv = refresh(object);
    object_unpin(object);
    return rv == CKR_OBJECT_HANDLE_INVALID ? CKR_OK : rv;
}

bool object_get_policy(struct slot *slot, CK_OBJECT_HANDLE handle, CK_FLAGS *policy)
{
    struct object *object = handles_pin(slot->application->objects, handle);
    if (!object)
        return false;
    *policy = object->policy;
    bool present = !object->gone;
    object_unpin(object);
    return present;
}
