#include "token/login.h"

#include "common/log.h"
#include "token/limits.h"
#include "token/supervisor.h"

#include <string.h>

CK_RV login_check_new_pin(struct bytes pin)
{
    if (pin.size < LIMIT_PIN_MIN || pin.size > LIMIT_PIN_MAX)
        return fail(CKR_PIN_LEN_RANGE, "a PIN has %d to %d bytes", LIMIT_PIN_MIN, LIMIT_PIN_MAX);
    return CKR_OK;
}

/* Refuses, without counting it, an attempt that is too long to be worth stretching. */
static CK_RV check_attempt(struct bytes pin)
{
    return pin.size > LIMIT_PIN_MAX ? fail(CKR_PIN_INCORRECT, "no PIN has more than %d bytes", LIMIT_PIN_MAX)
                                    : CKR_OK;
}

static CK_RV begin_attempt(struct slot *slot, struct bytes pin, struct view *view)
{
    CK_RV rv = view_begin(slot, view);
    if (rv == CKR_OK && view->blank)
        return fail(CKR_USER_PIN_NOT_INITIALIZED, "the token in slot %lu is blank and has no PINs", slot->id);
    return rv == CKR_OK ? check_attempt(pin) : rv;
}

CK_RV login_answer(struct application *application, CK_RV rv)
{
    if (rv != STORE_FORMER_PIN)
        return rv;
    application->former_pins++;
    return CKR_PIN_INCORRECT;
}

static enum store_role store_role_of(enum role role)
{
    return role == ROLE_SO ? STORE_SO : STORE_USER;
}

/* Some applications pass a C string, which may be shorter than the padded label that is due. */
static void pad_label(const uint8_t *label, uint8_t padded[STORE_LABEL_SIZE])
{
    memset(padded, ' ', STORE_LABEL_SIZE);
    memcpy(padded, label, strnlen((const char *)label, STORE_LABEL_SIZE));
}

CK_RV login_init_token(struct application *application, CK_SLOT_ID id, struct bytes pin,
                       const uint8_t label[STORE_LABEL_SIZE])
{
    struct slot *slot = NULL;
    CK_RV rv = slot_get(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    if (slot->sessions > 0)
        return fail(CKR_SESSION_EXISTS, "close the sessions on slot %lu before initialising its token", id);

    /* No refresh: a slot that the application last saw blank must not be erased
     * if it has been taken since. */
    pthread_mutex_lock(&slot->lock);
    bool blank = slot->blank;
    pthread_mutex_unlock(&slot->lock);
    rv = blank ? login_check_new_pin(pin) : check_attempt(pin);
    if (rv != CKR_OK)
        return rv;

    uint8_t padded[STORE_LABEL_SIZE];
    pad_label(label, padded);
    rv = store_token_init(slot->store, (uint32_t)id, blank, padded, pin.data, pin.size);
    if (slot_refresh(slot) != CKR_OK)
        log_info("slot %lu will be read again at its next use", id);
    return login_answer(application, rv);
}

CK_RV login_init_pin(struct session *session, struct bytes pin)
{
    struct view view;
    CK_RV rv = view_begin(session->slot, &view);
    if (rv == CKR_OK && role_of(view.login) != ROLE_SO)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "only the SO can set the user's PIN");
    if (rv == CKR_OK)
        rv = login_check_new_pin(pin);
    if (rv == CKR_OK)
        rv = store_pin_init(view.access.store, &view.access.token, view.key, pin.data, pin.size);
    view_end(&view);
    return rv;
}

CK_RV login_change_pin(struct session *session, struct bytes old_pin, struct bytes new_pin)
{
    CK_RV rv = slot_refresh(session->slot);
    if (rv == CKR_OK)
        rv = session_check_writable(session);
    if (rv == CKR_OK)
        rv = login_check_new_pin(new_pin);
    if (rv != CKR_OK)
        return rv;
    struct view view;
    rv = begin_attempt(session->slot, old_pin, &view);
    if (rv == CKR_OK)
        rv = store_pin_change(view.access.store, &view.access.token, store_role_of(role_of(view.login)),
                              view.key, old_pin.data, old_pin.size, new_pin.data, new_pin.size);
    if (rv == CKR_OK)
        slot_renew_login(session->slot);
    view_end(&view);
    return login_answer(session->slot->application, rv);
}

CK_RV login_unlock(struct application *application, CK_SLOT_ID id, CK_USER_TYPE user, struct bytes pin)
{
    if (user != CKU_USER && user != CKU_SO)
        return fail(CKR_USER_TYPE_INVALID, "only the user and the SO have a PIN to unlock");
    struct slot *slot = NULL;
    CK_RV rv = slot_get(application, id, &slot);
    if (rv != CKR_OK)
        return rv;
    struct view view;
    rv = begin_attempt(slot, pin, &view);
    if (rv == CKR_OK)
        rv = store_pin_unlock(view.access.store, &view.access.token, user == CKU_SO ? STORE_SO : STORE_USER,
                              pin.data, pin.size);
    view_end(&view);
    return login_answer(application, rv);
}

/* Much may have happened while the PIN was being stretched. */
static CK_RV finish_login(struct session *session, const struct store_token_id *token, enum role role,
                          struct store_key *key)
{
    struct slot *slot = session->slot;
    pthread_mutex_lock(&slot->lock);
    CK_RV rv = session_check_open(session);
    if (rv == CKR_OK && memcmp(slot->token.id.instance, token->instance, STORE_INSTANCE_SIZE) != 0)
        rv = fail(CKR_DEVICE_REMOVED, "the token was initialised again during the login");
    if (rv == CKR_OK)
        rv = slot_log_in_inlock(slot, role, key);
    pthread_mutex_unlock(&slot->lock);
    return rv;
}

CK_RV login_resume(struct session *session, const struct store_token_id *token, struct store_key *key)
{
    CK_RV rv = slot_refresh(session->slot);
    return rv == CKR_OK ? finish_login(session, token, ROLE_USER, key) : rv;
}

/*
 * Tries a PIN for a new login, or to renew the view's. A use-only application must not be able to lock the
 * token for everyone, so its tries are counted against itself alone.
 */
static CK_RV try_pin(struct slot *slot, const struct view *view, enum role role, bool renews,
                     struct bytes pin, struct store_key **key)
{
    const struct application_limits *limits = &slot->application->limits;
    const struct store_token_id *token = &view->access.token;
    bool counted = !slot->use_only;
    if (!counted && role == ROLE_SO)
        return fail(CKR_TOKEN_WRITE_PROTECTED, "this user has just lost the right to be the SO");
    CK_RV rv = counted ? CKR_OK : limits->supervisor->may_try_pin(limits->context, slot->id);
    if (rv != CKR_OK)
        return rv;
    if (renews)
        rv = store_login_renew(slot->store, token, view->key, pin.data, pin.size, counted);
    else if (counted)
        rv = store_login(slot->store, token, store_role_of(role), pin.data, pin.size, key);
    else
        rv = store_login_uncounted(slot->store, token, pin.data, pin.size, key);
    if (!counted && (rv == CKR_OK || rv == CKR_PIN_INCORRECT))
        limits->supervisor->note_try(limits->context, slot->id, rv == CKR_OK);
    return rv;
}

/* Some applications log in for each new session. One that still gives the former PIN keeps what it has. */
static CK_RV renew_login(struct slot *slot, const struct view *view, struct bytes pin)
{
    CK_RV rv = try_pin(slot, view, role_of(view->login), true, pin, NULL);
    if (rv == CKR_OK)
        slot_renew_login(slot);
    if (rv == STORE_FORMER_PIN || rv == CKR_USER_ALREADY_LOGGED_IN)
        return fail(CKR_USER_ALREADY_LOGGED_IN, "the %s is already logged in",
                    role_of(view->login) == ROLE_SO ? "SO" : "user");
    return rv;
}

static CK_RV log_in(struct session *session, enum role role, struct bytes pin)
{
    struct view view;
    struct store_key *key = NULL;
    CK_RV rv = begin_attempt(session->slot, pin, &view);
    if (rv == CKR_OK && role_of(view.login) == role && pin.size >= LIMIT_PIN_MIN)
        rv = renew_login(session->slot, &view, pin);
    else if (rv == CKR_OK && (rv = slot_may_log_in(session->slot, role)) == CKR_OK &&
             (rv = try_pin(session->slot, &view, role, false, pin, &key)) == CKR_OK)
        rv = finish_login(session, &view.access.token, role, key);
    store_key_release(key);
    view_end(&view);
    return login_answer(session->slot->application, rv);
}

/* Allows one use of a key with CKA_ALWAYS_AUTHENTICATE. A locked PIN also ends the login (PKCS#11, 4.9). */
static CK_RV authenticate_inlock(struct session *session, struct bytes pin)
{
    struct operation *waiting = NULL;
    for (size_t place = 0; place < PLACES && !waiting; place++)
        if (session->operations[place] && session->operations[place]->grant.needs_pin)
            waiting = session->operations[place];
    if (!waiting)
        return fail(CKR_OPERATION_NOT_INITIALIZED, "no operation in this session is waiting for the PIN");

    struct view view;
    CK_RV rv = begin_attempt(session->slot, pin, &view);
    if (rv == CKR_OK)
        rv = try_pin(session->slot, &view, ROLE_USER, false, pin, NULL);
    view_end(&view);
    if (rv == CKR_OK)
        waiting->grant.needs_pin = false;
    else if (rv == CKR_PIN_LOCKED)
        slot_log_out(session->slot);
    return login_answer(session->slot->application, rv);
}

CK_RV login_begin(struct session *session, CK_USER_TYPE user, struct bytes pin)
{
    if (user == CKU_USER || user == CKU_SO)
        return log_in(session, user == CKU_SO ? ROLE_SO : ROLE_USER, pin);
    if (user != CKU_CONTEXT_SPECIFIC)
        return fail(CKR_USER_TYPE_INVALID, "there is no user type %lu", user);
    pthread_mutex_lock(&session->lock);
    CK_RV rv = authenticate_inlock(session, pin);
    pthread_mutex_unlock(&session->lock);
    if (rv == CKR_PIN_LOCKED)
        session_wipe_lapsed(session->slot);
    return rv;
}

CK_RV login_end(struct session *session)
{
    if (!slot_log_out(session->slot))
        return fail(CKR_USER_NOT_LOGGED_IN, "nobody is logged in");
    session_wipe_lapsed(session->slot);
    return CKR_OK;
}
