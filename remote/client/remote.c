#include "remote/client/remote.h"

#include "common/clock.h"
#include "common/handles.h"
#include "common/log.h"
#include "remote/client/recovery.h"
#include "remote/client/sender.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LOGINS = 3 }; /* for one call, when each daemon goes before it has given its secret */

static void session_destroy(void *item)
{
    struct remote_session *session = item;
    operations_clear(&session->operations);
    replay_clear(&session->inits, &session->search);
    recovery_release_link(session->link);
    pthread_rwlock_destroy(&session->binding);
    free(session);
}

CK_RV remote_open(const struct config *config, struct remote **remote)
{
    struct remote *made = *remote = calloc(1, sizeof *made);
    pthread_condattr_t monotonic;
    if (made) {
        made->config = *config;
        pthread_mutex_init(&made->rebuilding, NULL);
        pthread_mutex_init(&made->copying, NULL);
        pthread_mutex_init(&made->lock, NULL);
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&made->connected, &monotonic);
        pthread_condattr_destroy(&monotonic);
        made->sessions = handles_new(HANDLES_MAX_CAPACITY, session_destroy);
        made->objects = objects_new();
    }
    CK_RV rv = made && made->sessions && made->objects
                   ? servers_new(&made->config, &made->servers)
                   : fail(CKR_HOST_MEMORY, "no memory for a client of the daemon");
    if (rv != CKR_OK) {
        remote_close(made);
        *remote = NULL;
        return rv;
    }
    /* Now, because the host may be about to give up the privileges that the daemon asks for. */
    if (recovery_run(made, NULL, 0) != CKR_OK)
        log_info("the next call will try the daemon again");
    return CKR_OK;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    handles_free(remote->sessions);
    objects_free(remote->objects);
    recovery_release_link(remote->link);
    servers_free(remote->servers);
    recovery_forget_daemon();
    for (size_t slot = 0; slot < STORE_MAX_TOKENS; slot++) {
        if (remote->tokens[slot])
            buffer_clear(&remote->tokens[slot]->credential);
        free(remote->tokens[slot]);
    }
    pthread_cond_destroy(&remote->connected);
    pthread_mutex_destroy(&remote->lock);
    pthread_mutex_destroy(&remote->rebuilding);
    pthread_mutex_destroy(&remote->copying);
    free(remote);
}

/* ---- Sessions */

/* Of several threads that try, exactly one gets true. */
static bool forget_session(struct remote_session *session)
{
    struct remote *remote = session->remote;
    if (atomic_exchange(&session->closed, true))
        return false;
    handles_remove(remote->sessions, session->ours);
    pthread_mutex_lock(&remote->lock);
    if (--session->token->sessions == 0) {
        session->token->logouts++;
        buffer_clear(&session->token->credential);
    }
    pthread_mutex_unlock(&remote->lock);
    return true;
}

static void forget_sessions(struct remote *remote, const struct remote_token *token)
{
    struct remote_session *session = NULL;
    for (size_t cursor = 0; (session = handles_pin_next(remote->sessions, &cursor));) {
        if (session->token == token)
            forget_session(session);
        handles_unpin(remote->sessions, session->ours);
    }
}

/* NULL if memory runs out. */
static struct remote_token *get_token(struct remote *remote, CK_SLOT_ID slot)
{
    struct remote_token *made = remote->tokens[slot] ? NULL : calloc(1, sizeof *made), *absent = NULL;
    if (made)
        made->slot = slot;
    if (made && !atomic_compare_exchange_strong(&remote->tokens[slot], &absent, made))
        free(made);
    return remote->tokens[slot];
}

/*
 * Counts a new session. If a later daemon has another token in the slot, the application has now turned to
 * that one, and what it had of the first ends. Returns whether other sessions may be waiting to be opened
 * again.
 */
static bool count_session(struct remote *remote, struct remote_token *token, uint32_t generation,
                          const uint8_t *identity)
{
    pthread_mutex_lock(&remote->rebuilding);
    pthread_mutex_lock(&remote->lock);
    bool is_news = token->seen_in < generation, waiting = is_news && token->sessions > 0;
    if (is_news && memcmp(token->identity, identity, WIRE_IDENTITY_SIZE) != 0) {
        pthread_mutex_unlock(&remote->lock);
        forget_sessions(remote, token);
        objects_remove_slot(remote->objects, token->slot);
        pthread_mutex_lock(&remote->lock);
    }
    if (token->seen_in <= generation) {
        memcpy(token->identity, identity, WIRE_IDENTITY_SIZE);
        token->seen_in = generation;
        servers_note_token(remote->servers, token->slot, identity);
    }
    token->sessions++;
    pthread_mutex_unlock(&remote->lock);
    pthread_mutex_unlock(&remote->rebuilding);
    return waiting;
}

/* The record comes first, so that no session is opened that could not be kept. */
static CK_RV open_session(struct remote *remote, struct wire_call *call)
{
    CK_SLOT_ID slot = call->values[0].number;
    CK_FLAGS flags = call->values[1].number;
    CK_SESSION_HANDLE *handle = wire_call_find(call, &wire_kind_HANDLE)->length;
    if (!handle || slot >= STORE_MAX_TOKENS)
        return sender_call(remote, NULL, call); /* for its refusal */
    struct remote_token *token = get_token(remote, slot);
    struct remote_session *session = token ? malloc(sizeof *session) : NULL;
    if (!session)
        return fail(CKR_HOST_MEMORY, "no memory for a session");
    *session = (struct remote_session){ .remote = remote,
                                        .token = token,
                                        .flags = flags,
                                        .binding = PTHREAD_RWLOCK_INITIALIZER,
                                        .search.lock = PTHREAD_MUTEX_INITIALIZER };
    operations_init(&session->operations, &remote->approvals, slot, flags & CKF_ASYNC_SESSION,
                    sender_send_in_session, session);
    CK_RV rv = handles_reserve(remote->sessions, session, CKR_SESSION_COUNT, &session->ours);
    if (rv != CKR_OK) {
        session_destroy(session);
        return rv;
    }

    uint8_t opened[WIRE_OPENED_SIZE] = { 0 };
    struct reader answer = { .data = opened, .size = sizeof opened };
    struct wire_call open;
    wire_call_make(&open, WIRE_open_session, slot, flags, NULL, 0UL, opened, &(CK_ULONG){ sizeof opened });
    if ((rv = sender_call_on(remote, &open, &session->link)) != CKR_OK) {
        handles_cancel(remote->sessions, session->ours);
        return rv;
    }
    uint32_t generation = session->link->generation;
    session->theirs = reader_get_u64(&answer);
    bool waiting = count_session(remote, token, generation, answer.data);
    CK_SESSION_HANDLE ours = *handle = session->ours;
    handles_publish(remote->sessions, ours);
    handles_unpin(remote->sessions, ours);

    struct shared_link *present = recovery_hold_link(remote);
    if (present && (waiting || present->generation != generation))
        recovery_retry(remote);
    recovery_release_link(present);
    return CKR_OK;
}

static CK_RV close_all_sessions(struct remote *remote, struct wire_call *call)
{
    CK_SLOT_ID slot = call->values[0].number;
    struct remote_token *token = slot < STORE_MAX_TOKENS ? remote->tokens[slot] : NULL;
    if (!token)
        return sender_call(remote, NULL, call);
    forget_sessions(remote, token);
    CK_RV rv = sender_call_to_end(remote, NULL, call);
    recovery_end_login(remote, token);
    return rv;
}

/* ---- Logins */

/* Asks for the secret of the login as it now is. False if the daemon that was given the PIN has gone. */
static bool keep_login(struct remote_session *session)
{
    struct remote *remote = session->remote;
    struct remote_token *token = session->token;
    uint32_t generation = session->pin_tried_in;
    uint64_t logouts = token->logouts;
    struct buffer kept = { 0 };
    CK_ULONG size = WIRE_MAX_KEPT;
    struct wire_call call;
    wire_call_make(&call, WIRE_keep_login, session->ours, buffer_extend(&kept, size), &size);
    CK_RV rv = kept.failed ? CKR_HOST_MEMORY : sender_call(remote, session, &call);

    pthread_mutex_lock(&remote->lock);
    bool same_daemon =
        remote->link->generation == generation && (rv == CKR_OK || !link_is_broken(remote->link->link));
    if (same_daemon && token->logouts == logouts) {
        buffer_clear(&token->credential);
        if (rv == CKR_OK && size > WIRE_IDENTITY_SIZE && token->sessions > 0) {
            memcpy(token->identity, kept.data, WIRE_IDENTITY_SIZE);
            buffer_put(&token->credential, kept.data + WIRE_IDENTITY_SIZE, size - WIRE_IDENTITY_SIZE);
            token->logged_in = generation;
        }
    }
    pthread_mutex_unlock(&remote->lock);
    buffer_clear(&kept);
    return same_daemon;
}

/*
 * A locked PIN ends the login if it was given for one operation. And a login may have lasted without its
 * secret, if one thread opened a session while another closed the last.
 */
static CK_RV log_in(struct remote_session *session, struct wire_call *call)
{
    CK_USER_TYPE user = call->values[1].number;
    CK_RV rv = operations_call(&session->operations, call);
    if ((rv == CKR_PIN_LOCKED && user == CKU_CONTEXT_SPECIFIC) ||
        (rv == CKR_USER_ALREADY_LOGGED_IN && user == CKU_USER))
        keep_login(session);
    for (int logins = 1; rv == CKR_OK && user == CKU_USER && !keep_login(session); logins++) {
        rv = logins < MOST_LOGINS ? operations_call(&session->operations, call)
                                  : fail(CKR_DEVICE_ERROR, "the daemon keeps going away during the login");
        if (rv == CKR_USER_ALREADY_LOGGED_IN)
            rv = CKR_OK;
    }
    return rv;
}

/* Afterwards too, in case another thread was fetching the secret. */
static CK_RV log_out(struct remote_session *session, struct wire_call *call)
{
    recovery_end_login(session->remote, session->token);
    CK_RV rv = sender_call_to_end(session->remote, session, call);
    recovery_end_login(session->remote, session->token);
    return rv;
}

/* ---- Searches */

/* A search that has begun again repeats itself, and a short count would pass for its end. */
static CK_RV find_inlock(struct remote_session *session, struct wire_call *call)
{
    struct wire_value *found = &call->values[1];
    const struct wire_value given = *found;
    CK_ULONG total = 0, count = 0;
    if (!given.data || !given.length)
        return sender_call(session->remote, session, call);
    for (bool more = true; more;) {
        CK_OBJECT_HANDLE *rest = (CK_OBJECT_HANDLE *)given.data + total;
        *found = (struct wire_value){
            .kind = given.kind, .data = rest, .number = given.number - total, .length = &count
        };
        CK_RV rv = sender_call(session->remote, session, call);
        *found = given;
        if (rv != CKR_OK)
            return rv;
        bool full = count == given.number - total;
        if (!replay_filter_found(&session->search, rest, &count))
            return fail(CKR_HOST_MEMORY, "no memory for the results of a search");
        total += count;
        more = full && total < given.number;
    }
    *given.length = total;
    return CKR_OK;
}

static CK_RV search(struct remote_session *session, struct wire_call *call)
{
    CK_RV rv;
    pthread_mutex_lock(&session->search.lock);
    if (call->id == WIRE_C_FindObjects) {
        rv = find_inlock(session, call);
    } else if (call->id == WIRE_C_FindObjectsFinal && session->search.init.operation) {
        replay_end_search(&session->search);
        rv = sender_call_to_end(session->remote, session, call);
        if (rv == CKR_OPERATION_NOT_INITIALIZED) /* this daemon was never given it */
            rv = CKR_OK;
    } else {
        rv = sender_call(session->remote, session, call);
    }
    pthread_mutex_unlock(&session->search.lock);
    return rv;
}

/* ---- Objects */

static CK_RV copy_object(struct remote_session *session, struct wire_call *call)
{
    struct buffer request = { 0 };
    CK_RV rv = sender_call(session->remote, session, call);
    if (rv != CKR_OK)
        return rv;
    wire_put_request(&request, call);
    objects_note_copy(session->remote->objects, call->values[1].number, *call->values[3].length, &request);
    return CKR_OK;
}

/* Unless the daemon has refused, the change may have been made. */
static CK_RV change_object(struct remote_session *session, struct wire_call *call)
{
    CK_RV rv = sender_call(session->remote, session, call);
    if (rv == CKR_OK && call->id == WIRE_C_DestroyObject)
        objects_remove(session->remote->objects, call->values[1].number);
    else if (rv == CKR_OK || rv == CKR_DEVICE_ERROR)
        objects_drop_copy(session->remote->objects, call->values[1].number);
    return rv;
}

/* ---- Calls */

static CK_RV route(struct remote_session *session, struct wire_call *call)
{
    struct remote *remote = session->remote;
    switch (call->id) {
    case WIRE_C_CloseSession:
        return forget_session(session)
                   ? sender_call_to_end(remote, session, call)
                   : fail(CKR_SESSION_CLOSED, "another thread has closed session %#lx", session->ours);
    case WIRE_C_Login:
    case WIRE_C_LoginUser:
        return log_in(session, call);
    case WIRE_C_Logout:
        return log_out(session, call);
    case WIRE_C_CopyObject:
        return copy_object(session, call);
    case WIRE_C_SetAttributeValue:
    case WIRE_C_DestroyObject:
        return change_object(session, call);
    case WIRE_C_FindObjectsInit:
    case WIRE_C_FindObjects:
    case WIRE_C_FindObjectsFinal:
        return search(session, call);
    default:
        break;
    }
    if (call->id == WIRE_C_SessionCancel && (call->values[1].number & CKF_FIND_OBJECTS)) {
        pthread_mutex_lock(&session->search.lock);
        replay_end_search(&session->search);
        pthread_mutex_unlock(&session->search.lock);
    }
    CK_RV rv = call->row->traits & WIRE_TOUCHES ? operations_call(&session->operations, call)
                                                : sender_call(remote, session, call);
    if (rv == CKR_OK && call->id == WIRE_C_SetPIN)
        keep_login(session);
    return rv;
}

static CK_RV pin_session(struct remote *remote, const char *function, CK_SESSION_HANDLE handle,
                         struct remote_session **session)
{
    *session = handles_pin(remote->sessions, handle);
    return *session ? CKR_OK
                    : fail(CKR_SESSION_HANDLE_INVALID, "%s: %#lx is not an open session", function, handle);
}

static CK_RV call_in_session(struct remote *remote, struct wire_call *call)
{
    struct remote_session *session = NULL;
    CK_RV rv = pin_session(remote, call->row->name, call->values[0].number, &session);
    if (rv != CKR_OK)
        return rv;
    if ((rv = route(session, call)) == CKR_SESSION_HANDLE_INVALID)
        forget_session(session);
    handles_unpin(remote->sessions, session->ours);
    return rv;
}

CK_RV remote_poll(struct remote *remote, CK_SESSION_HANDLE handle, const char *name, bool collects,
                  CK_ASYNC_DATA *result)
{
    struct remote_session *session = NULL;
    CK_RV rv = pin_session(remote, collects ? "C_AsyncComplete" : "C_AsyncGetID", handle, &session);
    if (rv != CKR_OK)
        return rv;
    if (!name)
        rv = fail(CKR_ARGUMENTS_BAD, "a pointer argument for a pending call is wrong");
    else if (collects)
        rv = operations_complete(&session->operations, name, result);
    else
        rv = operations_check_pending(&session->operations, name);
    handles_unpin(remote->sessions, handle);
    return rv;
}

CK_RV remote_call(struct remote *remote, struct wire_call *call)
{
    CK_RV rv;
    if (call->values[0].kind == &wire_kind_SESSION)
        rv = call_in_session(remote, call);
    else if (call->id == WIRE_C_OpenSession)
        rv = open_session(remote, call);
    else if (call->id == WIRE_C_CloseAllSessions)
        rv = close_all_sessions(remote, call);
    else
        rv = sender_call(remote, NULL, call);
    if (call->row->traits & WIRE_REVOKES)
        approvals_revoke(&remote->approvals);
    return rv;
}
