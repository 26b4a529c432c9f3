#include "token/object/registry.h"

#include "common/handles.h"
#include "common/log.h"
#include "include/gpuhsm.h"
#include "store/removals.h"
#include "token/object/key.h"

#include <string.h>

static void forget_inlock(struct object *object)
{
    struct slot *slot = object->slot;
    LIST_REMOVE(object, in_slot);
    if (object->id)
        index_remove(&slot->objects_by_id, object);
    else
        LIST_REMOVE(object, in_session);
    object->gone = true;
    object_unload(object);
    object_announce_revocation(object);
    handles_remove(slot->application->objects, object->handle);
}

static bool is_private(const struct attrs *attrs)
{
    return attrs_get_bool(attrs, CKA_PRIVATE, true);
}

/* A new object with a handle that is not valid yet. Pair with link_inlock or cancel. */
static CK_RV reserve(struct slot *slot, const struct attrs *attrs, struct object **reserved)
{
    const struct attr *unique_id = attrs_find(attrs, CKA_UNIQUE_ID);
    struct object *object = object_new(slot, is_private(attrs));
    if (!object)
        return fail(CKR_HOST_MEMORY, "no memory for an object");
    if (unique_id && unique_id->size == sizeof object->unique_id)
        memcpy(object->unique_id, unique_id->value, sizeof object->unique_id);
    CK_RV rv = handles_reserve(slot->application->objects, object, CKR_DEVICE_MEMORY, &object->handle);
    if (rv == CKR_OK)
        *reserved = object;
    else
        object_destroy(object);
    return rv;
}

static void cancel(struct object *object)
{
    handles_cancel(object->slot->application->objects, object->handle);
}

/* A session object has an owner, and a token object an id. */
static void link_inlock(struct object *object, uint64_t id, struct object_list *owner)
{
    struct slot *slot = object->slot;
    object->id = id;
    if (id) {
        LIST_INSERT_HEAD(&slot->token_objects, object, in_slot);
        index_add(&slot->objects_by_id, object);
    } else {
        LIST_INSERT_HEAD(&slot->session_objects, object, in_slot);
        LIST_INSERT_HEAD(owner, object, in_session);
    }
    handles_publish(slot->application->objects, object->handle);
    object_unpin(object); /* it stays while the slot is locked */
}

static bool is_for_token(const struct draft *draft)
{
    return attrs_get_bool(&draft->attrs, CKA_TOKEN, false);
}

static bool is_visible(struct slot *slot, const struct view *view, bool is_private)
{
    return !is_private || (role_of(view->login) == ROLE_USER && slot->login == view->login);
}

/* PKCS#11 lets anyone change a public object. Here that holds only for data, on which no key depends. */
CK_RV registry_may_write(struct session *session, const struct object_kind *kind)
{
    CK_RV rv = session_check_writable(session);
    if (rv == CKR_OK && kind->class != CKO_DATA && role_of(session->slot->login) == ROLE_PUBLIC)
        return fail(CKR_USER_NOT_LOGGED_IN, "adding, changing or destroying a token's %s needs a login",
                    kind->name);
    return rv;
}

CK_RV registry_may_add(struct session *session, const struct draft *draft)
{
    CK_RV rv = is_for_token(draft) ? registry_may_write(session, draft->kind) : CKR_OK;
    if (rv == CKR_OK && is_private(&draft->attrs) && role_of(session->slot->login) != ROLE_USER)
        return fail(CKR_USER_NOT_LOGGED_IN, "a private %s needs the user's login", draft->kind->name);
    return rv;
}

/* Stores the drafts that are for the token, and sets their ids. */
static CK_RV store_drafts(const struct session *session, const struct view *view, const struct draft *drafts,
                          size_t count, uint64_t *ids)
{
    const struct attrs *lists[REGISTRY_MAX_DRAFTS];
    uint64_t made[REGISTRY_MAX_DRAFTS];
    size_t stored = 0;
    for (size_t i = 0; i < count; i++)
        if (is_for_token(&drafts[i]))
            lists[stored++] = &drafts[i].attrs;
    if (stored == 0)
        return CKR_OK;
    if (view->blank)
        return fail(CKR_TOKEN_WRITE_PROTECTED, "a blank token holds no objects; initialise it first");
    CK_RV rv = store_object_create(&view->access, session->first_unseen, lists, stored, made);
    if (rv == STORE_STALE)
        return GPUHSM_NAME_TAKEN;
    for (size_t i = count; rv == CKR_OK && i-- > 0;)
        if (is_for_token(&drafts[i]))
            ids[i] = made[--stored];
    return rv;
}

/*
 * Cannot fail, since the store has committed. A logout or a close that has overtaken the call counts as
 * coming just after it: the handle is no longer valid.
 */
static CK_OBJECT_HANDLE link_draft_inlock(struct session *session, const struct view *view,
                                          struct draft *draft, uint64_t id, struct object *object)
{
    struct slot *slot = session->slot;
    struct object *found = id ? index_find(&slot->objects_by_id, id) : NULL; /* by another thread's search */
    CK_OBJECT_HANDLE handle = found ? found->handle : object->handle;
    if (!id)
        session->made_objects = true;
    if (found || !is_visible(slot, view, object->is_private) || (!id && session->closed)) {
        cancel(object);
        return handle;
    }
    if (!id)
        object_install_inlock(object, draft->kind, &draft->attrs, STORE_FIRST_REVISION);
    if (!id || view->key == slot->key) /* a stored key must not stay usable past a logout */
        object->key = key_share(slot->application, draft->key);
    link_inlock(object, id, &session->objects);
    return handle;
}

static CK_RV reserve_draft(struct session *session, const struct view *view, const struct draft *draft,
                           struct object **object)
{
    CK_RV rv = registry_may_add(session, draft);
    if (rv == CKR_OK && !is_visible(session->slot, view, is_private(&draft->attrs)))
        rv = fail(CKR_USER_NOT_LOGGED_IN, "the user logged out while a private object was being made");
    return rv == CKR_OK ? reserve(session->slot, &draft->attrs, object) : rv;
}

CK_RV registry_add(struct session *session, struct draft *drafts, size_t count, CK_OBJECT_HANDLE *handles)
{
    uint64_t ids[REGISTRY_MAX_DRAFTS] = { 0 };
    struct object *objects[REGISTRY_MAX_DRAFTS] = { 0 };
    struct view view;
    CK_RV rv = view_begin(session->slot, &view);
    for (size_t i = 0; rv == CKR_OK && i < count; i++)
        rv = reserve_draft(session, &view, &drafts[i], &objects[i]);
    if (rv == CKR_OK && (rv = session_check_open(session)) == CKR_OK)
        rv = store_drafts(session, &view, drafts, count, ids);

    pthread_mutex_lock(&session->slot->lock);
    for (size_t i = 0; i < count && objects[i]; i++) {
        if (rv == CKR_OK)
            handles[i] = link_draft_inlock(session, &view, &drafts[i], ids[i], objects[i]);
        else
            cancel(objects[i]);
    }
    pthread_mutex_unlock(&session->slot->lock);
    view_end(&view);
    return rv;
}

CK_RV registry_add_profile_inlock(struct slot *slot, struct draft *draft)
{
    struct object *object = NULL;
    CK_RV rv = reserve(slot, &draft->attrs, &object);
    if (object) {
        object_install_inlock(object, draft->kind, &draft->attrs, STORE_FIRST_REVISION);
        link_inlock(object, 0, &slot->profiles);
    }
    return rv;
}

CK_OBJECT_HANDLE registry_find(struct slot *slot, uint64_t id)
{
    pthread_mutex_lock(&slot->lock);
    struct object *object = index_find(&slot->objects_by_id, id);
    CK_OBJECT_HANDLE handle = object ? object->handle : CK_INVALID_HANDLE;
    pthread_mutex_unlock(&slot->lock);
    return handle;
}

CK_RV registry_adopt(struct slot *slot, const struct view *view, uint64_t id, const struct attrs *attrs,
                     CK_OBJECT_HANDLE *handle)
{
    pthread_mutex_lock(&slot->lock);
    CK_RV rv = is_visible(slot, view, is_private(attrs)) ? CKR_OK : CKR_USER_NOT_LOGGED_IN;
    struct object *object = index_find(&slot->objects_by_id, id);
    if (rv == CKR_OK && !object) {
        rv = reserve(slot, attrs, &object);
        if (object)
            link_inlock(object, id, NULL);
    }
    if (rv == CKR_OK && object)
        *handle = object->handle;
    pthread_mutex_unlock(&slot->lock);
    return rv;
}

bool registry_forget(struct object *object)
{
    pthread_mutex_lock(&object->slot->lock);
    bool present = !object->gone;
    if (present)
        forget_inlock(object);
    pthread_mutex_unlock(&object->slot->lock);
    return present;
}

static void forget_if_gone(struct slot *slot, const struct store_token_id *token, uint64_t id)
{
    struct store_access access = { .store = slot->store, .token = *token };
    struct object *object = handles_pin(slot->application->objects, registry_find(slot, id));
    uint64_t revision = 0;
    if (!object)
        return;
    if (store_object_revision(&access, id, &revision) == CKR_OBJECT_HANDLE_INVALID)
        registry_forget(object);
    object_unpin(object);
}

/* Threads that are here at once only repeat each other's work. */
void registry_forget_removed(struct slot *slot, const struct store_token_id *token)
{
    uint64_t position = slot->removals, ids[REMOVALS_AT_ONCE];
    size_t count = REMOVALS_AT_ONCE;
    while (count == REMOVALS_AT_ONCE && store_removals(slot->store, &position, ids, &count) == CKR_OK) {
        for (size_t i = 0; i < count; i++)
            forget_if_gone(slot, token, ids[i]);
        slot->removals = position;
    }
}

void registry_forget_owned(struct session *session)
{
    pthread_mutex_lock(&session->slot->lock);
    while (!LIST_EMPTY(&session->objects))
        forget_inlock(LIST_FIRST(&session->objects));
    pthread_mutex_unlock(&session->slot->lock);
}

/* The visitor may forget the object that it is given. */
static void visit_all_inlock(struct slot *slot, void (*visit)(struct object *object))
{
    struct object *firsts[] = { LIST_FIRST(&slot->session_objects), LIST_FIRST(&slot->token_objects) };
    for (size_t i = 0; i < sizeof firsts / sizeof firsts[0]; i++) {
        for (struct object *object = firsts[i], *next = NULL; object; object = next) {
            next = LIST_NEXT(object, in_slot);
            visit(object);
        }
    }
}

void registry_forget_all_inlock(struct slot *slot)
{
    visit_all_inlock(slot, forget_inlock);
}

static void drop_secrets_inlock(struct object *object)
{
    const struct object_kind *kind = object->kind;
    if (object->is_private)
        forget_inlock(object);
    else if (object->id && (!kind || kind->has_secrets))
        object_unload(object);
}

void registry_drop_secrets_inlock(struct slot *slot)
{
    visit_all_inlock(slot, drop_secrets_inlock);
    slot->application->wipes_due++;
}
