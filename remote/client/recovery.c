#include "remote/client/recovery.h"

#include "common/clock.h"
#include "common/handles.h"
#include "common/log.h"
#include "common/secret.h"

#include <stdlib.h>
#include <string.h>

/* The pause between tries doubles from the first to the last. */
#define FIRST_PAUSE (2 * MILLISECONDS)
#define LAST_PAUSE (128 * MILLISECONDS)

/* A daemon that was never there is more likely a mistake than a restart, and is reported at once. */
static atomic_bool had_daemon;

void recovery_forget_daemon(void)
{
    had_daemon = false;
}

static bool is_connected_inlock(const struct remote *remote)
{
    return remote->link && !link_is_broken(remote->link->link);
}

struct shared_link *recovery_hold_link(struct remote *remote)
{
    pthread_mutex_lock(&remote->lock);
    struct shared_link *link = is_connected_inlock(remote) ? remote->link : NULL;
    if (link)
        link->references++;
    pthread_mutex_unlock(&remote->lock);
    return link;
}

void recovery_release_link(struct shared_link *link)
{
    if (link && --link->references == 0) {
        link_close(link->link);
        free(link);
    }
}

void recovery_end_login(struct remote *remote, struct remote_token *token)
{
    pthread_mutex_lock(&remote->lock);
    token->logouts++;
    buffer_clear(&token->credential);
    pthread_mutex_unlock(&remote->lock);
}

/* ---- Connecting */

/* The greeting has a credential, in case the process has given up the rights with which it logged in. */
static struct link *open_patiently(struct servers *servers, const struct buffer *credential,
                                   uint64_t deadline, struct wire_welcome *welcome)
{
    const struct wire_greeting greeting = {
        .purpose = WIRE_CREATE, .credential = { .data = credential->data, .size = credential->size }
    };
    for (uint64_t pause = FIRST_PAUSE;; pause = pause < LAST_PAUSE ? 2 * pause : pause) {
        struct link *link = servers_connect(servers, &greeting, deadline, welcome);
        uint64_t now = clock_now();
        if (link || !welcome->passing || !had_daemon || now >= deadline)
            return link;
        clock_sleep(pause < deadline - now ? pause : deadline - now);
    }
}

/* Lets go of the lock meanwhile. */
static void connect_inlock(struct remote *remote, uint64_t deadline)
{
    struct wire_welcome welcome = { .rv = CKR_HOST_MEMORY, .reason = "no memory for a client" };
    struct shared_link *made = malloc(sizeof *made);
    struct buffer credential = { 0 };
    for (size_t slot = 0; slot < STORE_MAX_TOKENS && !credential.size; slot++)
        if (remote->tokens[slot])
            buffer_put(&credential, remote->tokens[slot]->credential.data,
                       remote->tokens[slot]->credential.size);
    remote->connecting = true;
    pthread_mutex_unlock(&remote->lock);
    struct link *link = made ? open_patiently(remote->servers, &credential, deadline, &welcome) : NULL;
    buffer_clear(&credential);
    pthread_mutex_lock(&remote->lock);
    remote->connecting = false;
    remote->failure = welcome;
    pthread_cond_broadcast(&remote->connected);
    if (!link) {
        free(made);
        for (size_t slot = 0; slot < STORE_MAX_TOKENS && welcome.denied; slot++)
            if (remote->tokens[slot])
                buffer_clear(&remote->tokens[slot]->credential);
        return;
    }
    *made = (struct shared_link){ link, remote->link ? remote->link->generation + 1 : 1, 1 };
    if (remote->link)
        log_info("connected again to the daemon at %s", config_daemon(&remote->config));
    had_daemon = true;
    objects_unbind(remote->objects, made->generation);
    approvals_revoke(&remote->approvals);
    recovery_release_link(remote->link);
    remote->link = made;
}

static CK_RV reconnect(struct remote *remote, uint64_t deadline)
{
    const struct timespec until = { (time_t)(deadline / SECONDS), (long)(deadline % SECONDS) };
    CK_RV rv = CKR_OK;
    pthread_mutex_lock(&remote->lock);
    while (rv == CKR_OK && !is_connected_inlock(remote)) {
        if (remote->connecting)
            pthread_cond_timedwait(&remote->connected, &remote->lock, &until);
        else
            connect_inlock(remote, deadline);
        const struct wire_welcome *failure = remote->connecting ? NULL : &remote->failure;
        if (failure && failure->rv == CKR_OK)
            break;
        if (clock_now() >= deadline || (failure && !(failure->passing && had_daemon)))
            rv = fail(failure ? failure->rv : CKR_DEVICE_ERROR, "cannot use the daemon at %.200s: %s",
                      config_daemon(&remote->config), failure ? failure->reason : "it has not come back");
    }
    pthread_mutex_unlock(&remote->lock);
    return rv;
}

/* ---- Rebuilding */

/* Resumes the login too, if this daemon has not had it. Returns the answer, if the link has held. */
static CK_RV send_open(const struct remote_session *session, struct shared_link *link, uint8_t *opened,
                       struct request *request)
{
    struct remote *remote = session->remote;
    struct remote_token *token = session->token;
    uint8_t identity[WIRE_IDENTITY_SIZE];
    struct buffer credential = { 0 };
    CK_ULONG size = WIRE_OPENED_SIZE;

    pthread_mutex_lock(&remote->lock);
    memcpy(identity, token->identity, sizeof identity);
    if (token->logged_in != link->generation)
        buffer_put(&credential, token->credential.data, token->credential.size);
    pthread_mutex_unlock(&remote->lock);
    if (credential.size > 0)
        wire_call_make(request->call, WIRE_resume_login, token->slot, session->flags, identity,
                       (CK_ULONG)sizeof identity, credential.data, (CK_ULONG)credential.size, opened, &size);
    else
        wire_call_make(request->call, WIRE_open_session, token->slot, session->flags, identity,
                       (CK_ULONG)sizeof identity, opened, &size);
    CK_RV rv = credential.failed ? CKR_HOST_MEMORY : link_send(link->link, request);
    buffer_clear(&credential);

    pthread_mutex_lock(&remote->lock);
    if (rv == CKR_SLOT_ID_INVALID || rv == CKR_USER_NOT_LOGGED_IN)
        buffer_clear(&token->credential);
    if (rv == CKR_OK)
        token->seen_in = token->logged_in = link->generation;
    pthread_mutex_unlock(&remote->lock);
    return rv;
}

/* False if the link has broken. */
static bool reopen(struct remote_session *session, struct shared_link *link)
{
    uint8_t opened[WIRE_OPENED_SIZE] = { 0 };
    struct wire_call call;
    struct request request = { .call = &call, .delivery = DELIVERY_ANSWERED };
    CK_RV rv = send_open(session, link, opened, &request);
    if (rv == CKR_USER_NOT_LOGGED_IN)
        rv = send_open(session, link, opened, &request);
    request_clear(&request);
    if (request.delivery != DELIVERY_ANSWERED)
        return false;

    pthread_rwlock_wrlock(&session->binding);
    recovery_release_link(session->link);
    session->link = rv == CKR_OK ? link : NULL;
    link->references += rv == CKR_OK;
    session->theirs = reader_get_u64(&(struct reader){ .data = opened, .size = sizeof opened });
    session->refusal = rv == CKR_SLOT_ID_INVALID ? CKR_DEVICE_REMOVED : rv;
    session->reopened = true;
    session->last_key = (struct known_handle){ 0 };
    pthread_rwlock_unlock(&session->binding);
    return true;
}

/* All at once, because the daemon ends a login with the last session that it knows. */
static void rebuild_inlock(struct remote *remote, struct shared_link *link)
{
    struct remote_session *session = NULL;
    const struct remote_token *absent = NULL;
    bool connected = true;
    for (size_t cursor = 0; connected && (session = handles_pin_next(remote->sessions, &cursor));) {
        if (session->link != link && (session->link || session->token != absent)) {
            connected = reopen(session, link);
            absent = !session->link && session->refusal == CKR_DEVICE_REMOVED ? session->token : absent;
        }
        handles_unpin(remote->sessions, session->ours);
    }
    if (connected)
        remote->rebuilt = link->generation;
}

void recovery_retry(struct remote *remote)
{
    pthread_mutex_lock(&remote->rebuilding);
    struct shared_link *link = recovery_hold_link(remote);
    if (link)
        rebuild_inlock(remote, link);
    pthread_mutex_unlock(&remote->rebuilding);
    recovery_release_link(link);
}

CK_RV recovery_run(struct remote *remote, struct remote_session *session, uint64_t deadline)
{
    CK_RV rv = reconnect(remote, deadline);
    if (rv != CKR_OK)
        return rv;
    pthread_mutex_lock(&remote->rebuilding);
    struct shared_link *link = recovery_hold_link(remote);
    if (link && (session ? session->link != link : remote->rebuilt != link->generation))
        rebuild_inlock(remote, link);
    if (session && session->closed)
        rv = fail(CKR_SESSION_CLOSED, "another thread has closed session %#lx", session->ours);
    else if (session && link && !session->link && !link_is_broken(link->link))
        rv =
            fail(session->refusal, "the daemon that has come back does not take session %#lx", session->ours);
    pthread_mutex_unlock(&remote->rebuilding);
    recovery_release_link(link);
    return rv;
}
