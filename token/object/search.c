#include "token/object/search.h"

#include "common/handles.h"
#include "common/log.h"
#include "common/memory.h"
#include "token/object/profile.h"
#include "token/object/registry.h"

#include <stdlib.h>

struct search {
    struct attrs wanted;
    uint64_t *ids; /* candidates in the store */
    size_t id_count;
    CK_OBJECT_HANDLE *handles; /* session objects that matched at the start, oldest last */
    size_t handle_count;
    size_t next_id;
    bool certificates_are_public; /* known only in a search for profiles */
};

void search_free(struct search *search)
{
    if (!search)
        return;
    attrs_clear(&search->wanted);
    free(search->ids);
    free(search->handles);
    free(search);
}

/* A hidden value matches nothing: otherwise a search could test guesses at it. */
static bool matches(const struct attrs *attrs, const struct attrs *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        const struct attr *attr = attrs_find(attrs, wanted->items[i].type);
        struct bytes value = { wanted->items[i].value, wanted->items[i].size };
        if (!attr_holds(attr, value) || !rules_reveal(attrs, attr))
            return false;
    }
    return true;
}

/* A template that asks two values of one attribute is not an error, but no object can match it. */
static CK_RV read_wanted(struct template template, struct attrs *wanted, bool *possible)
{
    CK_RV rv = template_check(template);
    *possible = true;
    for (size_t i = 0; rv == CKR_OK && *possible && i < template.length; i++) {
        struct bytes value = template_value(&template.items[i]);
        const struct attr *earlier = attrs_find(wanted, template.items[i].type);
        if (earlier)
            *possible = attr_holds(earlier, value);
        else
            rv = attrs_set_bytes(wanted, template.items[i].type, value.data, value.size);
    }
    return rv;
}

static CK_RV list_stored(struct slot *slot, struct template template, struct search *search)
{
    struct view view;
    CK_RV rv = view_begin(slot, &view);
    if (role_of(view.login) != ROLE_USER)
        view.access.key = NULL; /* the SO holds the key too, but sees no private object */
    if (rv == CKR_OK && !view.blank && attrs_get_bool(&search->wanted, CKA_TOKEN, true))
        rv =
            store_object_find(&view.access, template.items, template.length, &search->ids, &search->id_count);
    view_end(&view);
    return rv;
}

/* Clients that list a token, or empty it, expect only what they could have put there. */
static bool wants_profiles(const struct search *search)
{
    return attrs_get_ulong(&search->wanted, CKA_CLASS, CKO_DATA) == CKO_PROFILE;
}

static bool is_left_out(const struct search *search, const struct object *object)
{
    return object->kind->class == CKO_PROFILE &&
           (!wants_profiles(search) ||
            (attrs_get_ulong(&object->attrs, CKA_PROFILE_ID, 0) == CKP_PUBLIC_CERTIFICATES_TOKEN &&
             !search->certificates_are_public));
}

static CK_RV list_session_objects_inlock(struct slot *slot, struct search *search)
{
    size_t room = 0;
    struct object *object = NULL;
    CK_RV rv = wants_profiles(search) ? profile_add_all_inlock(slot) : CKR_OK;
    if (rv != CKR_OK)
        return rv;
    LIST_FOREACH(object, &slot->session_objects, in_slot)
    {
        pthread_rwlock_rdlock(&object->lock);
        bool match = matches(&object->attrs, &search->wanted) && !is_left_out(search, object);
        pthread_rwlock_unlock(&object->lock);
        if (!match)
            continue;
        if (search->handle_count == room) {
            room = 2 * room + 4;
            CK_OBJECT_HANDLE *larger = memory_resize_array(search->handles, room, sizeof *larger);
            if (!larger)
                return fail(CKR_HOST_MEMORY, "no memory for the results of a search");
            search->handles = larger;
        }
        search->handles[search->handle_count++] = object->handle;
    }
    return CKR_OK;
}

static CK_RV begin_inlock(struct session *session, struct template template)
{
    if (session->search)
        return fail(CKR_OPERATION_ACTIVE, "a search is already running in this session");
    struct search *search = calloc(1, sizeof *search);
    if (!search)
        return fail(CKR_HOST_MEMORY, "no memory for a search");
    bool possible = false;
    CK_RV rv = read_wanted(template, &search->wanted, &possible);
    if (rv == CKR_OK && possible)
        rv = wants_profiles(search)
                 ? profile_check_certificates(session->slot, &search->certificates_are_public)
                 : list_stored(session->slot, template, search);
    if (rv == CKR_OK && possible) {
        pthread_mutex_lock(&session->slot->lock);
        rv = list_session_objects_inlock(session->slot, search);
        pthread_mutex_unlock(&session->slot->lock);
    }
    if (rv == CKR_OK)
        session->search = search;
    else
        search_free(search);
    return rv;
}

CK_RV search_begin(struct session *session, struct template template)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = begin_inlock(session, template);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

/* Compares with the copy in memory, if there is a current one. Otherwise returns false. */
static bool match_cached(struct slot *slot, const struct attrs *wanted, uint64_t id, CK_OBJECT_HANDLE *found)
{
    struct object *object = handles_pin(slot->application->objects, registry_find(slot, id));
    if (!object)
        return false;
    uint64_t generation = store_generation(slot->store);
    pthread_rwlock_rdlock(&object->lock);
    bool current = object->revision && object->checked >= generation;
    if (current && matches(&object->attrs, wanted))
        *found = object->handle;
    object_close(object);
    return current;
}

/* Keeps nothing but a handle for what it reads, so that listing a large token takes little memory. */
static CK_RV match_stored(struct slot *slot, const struct view *view, const struct attrs *wanted, uint64_t id,
                          CK_OBJECT_HANDLE *found)
{
    struct store_object stored = { 0 };
    CK_RV rv = store_object_read(&view->access, id, &stored);
    if (rv == CKR_OK && matches(&stored.attrs, wanted))
        rv = registry_adopt(slot, view, id, &stored.attrs, found);
    attrs_clear(&stored.attrs);
    bool out_of_reach =
        rv == CKR_OBJECT_HANDLE_INVALID || rv == CKR_USER_NOT_LOGGED_IN || rv == CKR_DEVICE_REMOVED;
    return out_of_reach ? CKR_OK : rv;
}

/*
 * An object that cannot be read fails the call, because a short count would pass for the end of the search.
 * The handles found before it are valid, and the next call goes on after it.
 */
static CK_RV next_stored(struct slot *slot, struct search *search, CK_OBJECT_HANDLE *found, size_t room,
                         CK_ULONG *length)
{
    struct view view;
    CK_RV rv = view_begin(slot, &view);
    while (rv == CKR_OK && !view.blank && *length < room && search->next_id < search->id_count) {
        CK_OBJECT_HANDLE handle = CK_INVALID_HANDLE;
        uint64_t id = search->ids[search->next_id++];
        if (!match_cached(slot, &search->wanted, id, &handle))
            rv = match_stored(slot, &view, &search->wanted, id, &handle);
        if (handle)
            found[(*length)++] = handle;
    }
    view_end(&view);
    return rv;
}

CK_RV search_unique(struct slot *slot, uint64_t last_id, const uint8_t *unique_id, CK_OBJECT_HANDLE *found)
{
    CK_ATTRIBUTE item = { CKA_UNIQUE_ID, (void *)unique_id, OBJECT_UNIQUE_ID_SIZE };
    struct search search = { .ids = &last_id, .id_count = 1 };
    CK_ULONG length = 0;
    *found = CK_INVALID_HANDLE;
    CK_RV rv = attrs_set_bytes(&search.wanted, item.type, item.pValue, item.ulValueLen);
    if (rv == CKR_OK)
        rv = next_stored(slot, &search, found, 1, &length);
    if (rv == CKR_OK && length == 0) {
        search = (struct search){ .wanted = search.wanted };
        rv = list_stored(slot, (struct template){ &item, 1 }, &search);
        /* Another object's damage is reported only if this one is not found. */
        while (length == 0 && search.next_id < search.id_count && rv != CKR_HOST_MEMORY) {
            size_t before = search.next_id;
            CK_RV step = next_stored(slot, &search, found, 1, &length);
            rv = step != CKR_OK || length ? step : rv;
            if (search.next_id == before)
                break;
        }
        free(search.ids);
    }
    attrs_clear(&search.wanted);
    return rv;
}

static CK_RV no_search(void)
{
    return fail(CKR_OPERATION_NOT_INITIALIZED, "no search is running in this session");
}

static CK_RV next_inlock(struct session *session, CK_OBJECT_HANDLE *found, size_t room, CK_ULONG *length)
{
    struct search *search = session->search;
    struct handles *objects = session->slot->application->objects;
    struct search before = *search;
    *length = 0;
    while (*length < room && search->handle_count > 0) {
        CK_OBJECT_HANDLE handle = search->handles[--search->handle_count];
        if (handles_pin(objects, handle)) {
            handles_unpin(objects, handle);
            found[(*length)++] = handle;
        }
    }
    CK_RV rv =
        search->next_id < search->id_count ? next_stored(session->slot, search, found, room, length) : CKR_OK;
    if (rv == CKR_HOST_MEMORY) { /* a caller that tries again must miss nothing */
        *search = before;
        *length = 0;
    }
    return rv;
}

CK_RV search_next(struct session *session, CK_OBJECT_HANDLE *found, size_t room, CK_ULONG *length)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = session->search ? next_inlock(session, found, room, length) : no_search();
    pthread_mutex_unlock(&session->lock);
    return rv;
}

CK_RV search_end(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = session->search ? CKR_OK : no_search();
    search_free(session->search);
    session->search = NULL;
    pthread_mutex_unlock(&session->lock);
    return rv;
}
