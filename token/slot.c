#include "token/slot.h"

#include "common/log.h"
#include "common/memory.h"
#include "store/removals.h"
#include "token/backend.h"
#include "token/object/registry.h"
#include "token/supervisor.h"

#include <string.h>

CK_RV slot_count(struct application *application, size_t *count)
{
    uint32_t tokens = 0;
    CK_RV rv = store_token_count(application->backend->store, &tokens);
    *count = tokens < STORE_MAX_TOKENS ? tokens + 1 : STORE_MAX_TOKENS;
    return rv;
}

/* token is NULL for the blank one. */
static enum permission permission_for(const struct application *application, const struct store_token *token)
{
    const struct application_limits *limits = &application->limits;
    if (!limits->permission)
        return PERMIT_ALL;
    return token ? limits->permission(limits->context, token->label) : PERMIT_NOTHING;
}

bool slot_is_allowed(struct application *application, CK_SLOT_ID id)
{
    struct store_token token;
    return permission_for(application, NULL) != PERMIT_NOTHING ||
           (store_token_read(application->backend->store, (uint32_t)id, &token) == CKR_OK &&
            permission_for(application, &token) != PERMIT_NOTHING);
}

static CK_RV make_slot(struct application *application, CK_SLOT_ID id)
{
    struct slot *slot = memory_alloc_aligned(alignof(struct slot), sizeof *slot);
    struct slot *absent = NULL;
    if (!slot)
        return fail(CKR_HOST_MEMORY, "no memory for slot %lu", id);
    *slot = (struct slot){ .application = application,
                           .store = application->backend->store,
                           .id = id,
                           .login = ROLES + ROLE_PUBLIC,
                           .removals = REMOVALS_FROM_NOW,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .blank = true };
    CK_RV rv = slot_refresh(slot);
    if (rv != CKR_OK || !atomic_compare_exchange_strong(&application->slots[id], &absent, slot))
        slot_free(slot);
    return rv;
}

CK_RV slot_get_to_use(struct application *application, CK_SLOT_ID id, struct slot **slot)
{
    *slot = NULL;
    if (id >= STORE_MAX_TOKENS || !application->slots[id]) {
        size_t count = 0;
        CK_RV rv = slot_count(application, &count);
        if (rv != CKR_OK)
            return rv;
        if (id >= count)
            return fail(CKR_SLOT_ID_INVALID, "there is no slot %lu; the last is %zu", id, count - 1);
        rv = make_slot(application, id);
        if (rv != CKR_OK)
            return rv;
    }
    *slot = application->slots[id];
    return application->limits.permission ? slot_refresh(*slot) : CKR_OK;
}

CK_RV slot_check_permission(const struct slot *slot)
{
    if (slot->use_only)
        return fail(CKR_TOKEN_WRITE_PROTECTED,
                    "the daemon's settings let this user only use the token's keys");
    return CKR_OK;
}

CK_RV slot_get(struct application *application, CK_SLOT_ID id, struct slot **slot)
{
    CK_RV rv = slot_get_to_use(application, id, slot);
    return rv == CKR_OK && *slot ? slot_check_permission(*slot) : rv;
}

/* The new login is published first,
 * so that a thread which is loading a secret sees that it must not keep it. */
static void set_login_inlock(struct slot *slot, enum role role, struct store_key *key)
{
    uint64_t before = slot->login;
    slot->login = before - role_of(before) + ROLES + role;
    if (role_of(before) == ROLE_SO)
        slot->read_only_sessions = 0;
    store_key_release(slot->key);
    slot->key = store_key_hold(key);
    registry_drop_secrets_inlock(slot);
}

static bool log_out_inlock(struct slot *slot)
{
    if (role_of(slot->login) == ROLE_PUBLIC)
        return false;
    set_login_inlock(slot, ROLE_PUBLIC, NULL);
    return true;
}

static void forget_token_inlock(struct slot *slot)
{
    log_out_inlock(slot);
    registry_forget_all_inlock(slot);
}

void slot_free(struct slot *slot)
{
    if (!slot)
        return;
    forget_token_inlock(slot); /* no other thread is left */
    pthread_mutex_destroy(&slot->lock);
    memory_free_aligned(slot);
}

static void apply_limits_inlock(struct slot *slot, enum permission permission)
{
    const struct application_limits *limits = &slot->application->limits;
    slot->use_only = permission != PERMIT_ALL;
    slot->logs_each = limits->supervisor && limits->supervisor->logs_each(limits->context, slot->token.label);
    if (slot->use_only && role_of(slot->login) == ROLE_SO)
        log_out_inlock(slot);
}

CK_RV slot_refresh(struct slot *slot)
{
    uint64_t generation = store_generation(slot->store);
    if (generation <= slot->checked)
        return CKR_OK;

    struct store_token token = { 0 };
    CK_RV rv = store_token_read(slot->store, (uint32_t)slot->id, &token);
    bool blank = rv == CKR_TOKEN_NOT_PRESENT;
    if (rv != CKR_OK && !blank)
        return rv;

    pthread_mutex_lock(&slot->lock);
    enum permission permission = permission_for(slot->application, blank ? NULL : &token);
    if (permission == PERMIT_NOTHING) {
        slot->use_only = true;
        forget_token_inlock(slot);
        pthread_mutex_unlock(&slot->lock);
        return fail(CKR_SLOT_ID_INVALID, "the daemon's settings do not allow this user slot %lu", slot->id);
    }
    if (generation > slot->checked) { /* or else another thread has read something newer */
        if (!slot->blank &&
            (blank || memcmp(token.id.instance, slot->token.id.instance, STORE_INSTANCE_SIZE) != 0)) {
            log_info("the token in slot %lu has been replaced: its login and handles end here", slot->id);
            forget_token_inlock(slot);
        }
        if (slot->key && store_key_was_reset(slot->key, &token)) {
            log_info("the SO has reset the user's PIN in slot %lu: the login ends here", slot->id);
            log_out_inlock(slot);
        }
        slot->blank = blank;
        slot->token = token;
        apply_limits_inlock(slot, permission);
        slot->checked = generation;
    }
    pthread_mutex_unlock(&slot->lock);
    registry_forget_removed(slot, &token.id);
    return CKR_OK;
}

CK_RV view_begin(struct slot *slot, struct view *view)
{
    CK_RV rv = slot_refresh(slot);
    pthread_mutex_lock(&slot->lock);
    *view = (struct view){ .access = { .store = slot->store, .token = slot->token.id, .key = slot->key },
                           .key = store_key_hold(slot->key),
                           .login = slot->login,
                           .blank = slot->blank };
    pthread_mutex_unlock(&slot->lock);
    return rv;
}

void view_end(struct view *view)
{
    store_key_release(view->key);
    *view = (struct view){ 0 };
}

/* Adds change to a counter unless that is below least. */
static bool add_unless_below(atomic_long *counter, long change, long least)
{
    long seen = *counter;
    while (seen >= least)
        if (atomic_compare_exchange_weak(counter, &seen, seen + change))
            return true;
    return false;
}

CK_RV slot_add_session(struct slot *slot, bool read_only)
{
    if (read_only && !add_unless_below(&slot->read_only_sessions, 1, 0))
        return fail(CKR_SESSION_READ_WRITE_SO_EXISTS, "no read-only session opens while the SO is logged in");
    if (!add_unless_below(&slot->sessions, 1, 1)) {
        pthread_mutex_lock(&slot->lock);
        slot->sessions++;
        pthread_mutex_unlock(&slot->lock);
    }
    return CKR_OK;
}

void slot_remove_session(struct slot *slot, bool read_only)
{
    if (read_only)
        slot->read_only_sessions--;
    if (!add_unless_below(&slot->sessions, -1, 2)) {
        pthread_mutex_lock(&slot->lock);
        if (--slot->sessions == 0)
            log_out_inlock(slot);
        pthread_mutex_unlock(&slot->lock);
    }
}

static CK_RV refuse_so(void)
{
    return fail(CKR_SESSION_READ_ONLY_EXISTS, "the SO cannot log in while a read-only session is open");
}

CK_RV slot_may_log_in(struct slot *slot, enum role role)
{
    enum role present = role_of(slot->login);
    if (role == ROLE_SO && slot->use_only)
        return slot_check_permission(slot);
    if (present != ROLE_PUBLIC)
        return fail(present == role ? CKR_USER_ALREADY_LOGGED_IN : CKR_USER_ANOTHER_ALREADY_LOGGED_IN,
                    "the %s is already logged in", present == ROLE_SO ? "SO" : "user");
    return role == ROLE_SO && slot->read_only_sessions > 0 ? refuse_so() : CKR_OK;
}

CK_RV slot_log_in_inlock(struct slot *slot, enum role role, struct store_key *key)
{
    long none = 0;
    CK_RV rv = slot_may_log_in(slot, role);
    if (rv != CKR_OK)
        return rv;
    if (role == ROLE_SO && !atomic_compare_exchange_strong(&slot->read_only_sessions, &none, -1))
        return refuse_so();
    /* A reset may have come since the PIN was checked. A reading from before the login must not end it. */
    slot->checked = store_generation(slot->store) - 1;
    set_login_inlock(slot, role, key);
    return CKR_OK;
}

void slot_renew_login(struct slot *slot)
{
    pthread_mutex_lock(&slot->lock);
    for (struct object *object = LIST_FIRST(&slot->token_objects); object;
         object = LIST_NEXT(object, in_slot)) {
        pthread_rwlock_rdlock(&object->lock);
        bool withheld = object->withheld;
        pthread_rwlock_unlock(&object->lock);
        if (withheld)
            object_unload(object);
    }
    pthread_mutex_unlock(&slot->lock);
}

bool slot_log_out(struct slot *slot)
{
    pthread_mutex_lock(&slot->lock);
    bool was_logged_in = log_out_inlock(slot);
    pthread_mutex_unlock(&slot->lock);
    return was_logged_in;
}

CK_RV slot_check(struct application *application, CK_SLOT_ID id, struct store_check *check)
{
    struct slot *slot = NULL;
    struct view view;
    CK_RV rv = (check->repair ? slot_get : slot_get_to_use)(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    if ((rv = view_begin(slot, &view)) == CKR_OK && !view.blank)
        rv = store_check_token(&view.access, check);
    view_end(&view);
    return rv;
}
