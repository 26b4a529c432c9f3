#include "token/registry.h"

#include "common/log.h"
#include "store/removals.h"
#include "token/handles.h"
#include "token/key.h"

#include <search.h>

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = ((const struct object *)left)->id;
    uint64_t b = ((const struct object *)right)->id;
    return (a > b) - (a < b);
}

static struct object *find_inlock(struct slot *slot, uint64_t id)
{
    struct object **node = tfind(&(struct object){ .id = id }, &slot->objects_by_id, compare_ids);
    return node ? *node : NULL;
}

static void forget_inlock(struct object *object)
{
    struct slot *slot = object->slot;
    LIST_REMOVE(object, in_slot);
    if (object->id)
        tdelete(object, &slot->objects_by_id, compare_ids);
    else
        LIST_REMOVE(object, in_session);
    object->gone = true;
    object_unload(object);
    handles_remove(slot->application->objects, object->handle);
}

/* Gives a new object its handle and its places in the lists, or destroys it. A session object needs an owner.
 */
static CK_RV link_inlock(struct object *object, struct session *owner)
{
    struct slot *slot = object->slot;
    CK_RV rv = CKR_OK;
    if (object->id && !tsearch(object, &slot->objects_by_id, compare_ids))
        rv = fail(CKR_HOST_MEMORY, "no memory to index an object");
    if (rv == CKR_OK)
        rv = handles_add(slot->application->objects, object, CKR_DEVICE_MEMORY, &object->handle);
    if (rv != CKR_OK) {
        tdelete(object, &slot->objects_by_id, compare_ids);
        key_disown(slot->application, object->key);
        object_destroy(object);
        return rv;
    }
    if (object->id) {
        LIST_INSERT_HEAD(&slot->token_objects, object, in_slot);
    } else {
        LIST_INSERT_HEAD(&slot->session_objects, object, in_slot);
        LIST_INSERT_HEAD(&owner->objects, object, in_session);
    }
    object_unpin(object); /* it stays while the slot is locked */
    return CKR_OK;
}

static bool is_private(const struct draft *draft)
{
    return attrs_get_bool(&draft->attrs, CKA_PRIVATE, true);
}

static bool is_for_token(const struct draft *draft)
{
    return attrs_get_bool(&draft->attrs, CKA_TOKEN, false);
}

static CK_RV check_in_sight(struct slot *slot, const struct view *view, bool is_private)
{
    if (is_private && (role_of(view->login) != ROLE_USER || slot->login != view->login))
        return CKR_USER_NOT_LOGGED_IN;
    return CKR_OK;
}

CK_RV registry_may_add(struct session *session, const struct draft *draft)
{
    enum role role = role_of(session->slot->login);
    if (is_for_token(draft) && session->read_only)
        return session_check_writable(session);
    if (is_private(draft) && role != ROLE_USER)
        return fail(CKR_USER_NOT_LOGGED_IN, "a private %s needs the user's login", draft->kind->name);
    if (is_for_token(draft) && draft->kind->has_secrets && role == ROLE_PUBLIC)
        return fail(CKR_USER_NOT_LOGGED_IN, "a %s is stored sealed, which needs a login", draft->kind->name);
    return CKR_OK;
}

/* Stores the drafts that are for the token, and sets their ids. */
static CK_RV store_drafts(const struct view *view, const struct draft *drafts, size_t count, uint64_t *ids)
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
    CK_RV rv = store_object_create(&view->access, lists, stored, made);
    for (size_t i = count; rv == CKR_OK && i-- > 0;)
        if (is_for_token(&drafts[i]))
            ids[i] = made[--stored];
    return rv;
}

static CK_RV link_draft_inlock(struct session *session, const struct view *view, struct draft *draft,
                               uint64_t id, struct object **linked)
{
    struct slot *slot = session->slot;
    if (check_in_sight(slot, view, is_private(draft)) != CKR_OK)
        return fail(CKR_USER_NOT_LOGGED_IN, "the user logged out while a private object was being made");
    if (id && (*linked = find_inlock(slot, id))) /* another thread's search has found it already */
        return CKR_OK;
    if (!id) {
        session->made_objects = true;
        if (session->closed)
            return session_check_open(session);
    }
    struct object *object = object_new(slot, id, is_private(draft));
    if (!object)
        return fail(CKR_HOST_MEMORY, "no memory for an object");
    if (!id)
        object_install_inlock(object, draft->kind, &draft->attrs, STORE_FIRST_REVISION);
    if (!id || view->key == slot->key) /* a stored key must not stay usable past a logout */
        object->key = key_share(slot->application, draft->key);
    CK_RV rv = link_inlock(object, session);
    *linked = rv == CKR_OK ? object : NULL;
    return rv;
}

static CK_RV link_drafts(struct session *session, const struct view *view, struct draft *drafts, size_t count,
                         const uint64_t *ids, CK_OBJECT_HANDLE *handles)
{
    struct object *linked[REGISTRY_MAX_DRAFTS] = { 0 };
    CK_RV rv = CKR_OK;
    pthread_mutex_lock(&session->slot->lock);
    for (size_t i = 0; rv == CKR_OK && i < count; i++)
        rv = link_draft_inlock(session, view, &drafts[i], ids[i], &linked[i]);
    for (size_t i = 0; i < count && linked[i]; i++) {
        if (rv == CKR_OK)
            handles[i] = linked[i]->handle;
        else
            forget_inlock(linked[i]);
    }
    pthread_mutex_unlock(&session->slot->lock);
    return rv;
}

CK_RV registry_add(struct session *session, struct draft *drafts, size_t count, CK_OBJECT_HANDLE *handles)
{
    uint64_t ids[REGISTRY_MAX_DRAFTS] = { 0 };
    struct view view;
    CK_RV rv = view_begin(session->slot, &view);
    for (size_t i = 0; rv == CKR_OK && i < count; i++)
        rv = registry_may_add(session, &drafts[i]);
    if (rv == CKR_OK)
        rv = store_drafts(&view, drafts, count, ids);
    if (rv == CKR_OK)
        rv = link_drafts(session, &view, drafts, count, ids, handles);
    for (size_t i = 0; rv != CKR_OK && i < count; i++)
        if (ids[i] && store_object_delete(&view.access, ids[i]) != CKR_OK)
            log_error("an object that got no handle could not be taken back, and stays in the token");
    view_end(&view);
    return rv;
}

CK_OBJECT_HANDLE registry_find(struct slot *slot, uint64_t id)
{
    pthread_mutex_lock(&slot->lock);
    struct object *object = find_inlock(slot, id);
    CK_OBJECT_HANDLE handle = object ? object->handle : CK_INVALID_HANDLE;
    pthread_mutex_unlock(&slot->lock);
    return handle;
}

CK_RV registry_adopt(struct slot *slot, const struct view *view, uint64_t id, bool is_private,
                     CK_OBJECT_HANDLE *handle)
{
    pthread_mutex_lock(&slot->lock);
    CK_RV rv = check_in_sight(slot, view, is_private);
    struct object *object = find_inlock(slot, id);
    if (rv == CKR_OK && !object) {
        object = object_new(slot, id, is_private);
        rv = object ? link_inlock(object, NULL) : fail(CKR_HOST_MEMORY, "no memory for an object");
    }
    if (rv == CKR_OK)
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
}
