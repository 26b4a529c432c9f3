#include "remote/client/remote.h"

#include "common/handles.h"
#include "common/log.h"
#include "remote/client/link.h"
#include "remote/client/operations.h"

#include <stdatomic.h>
#include <stdlib.h>

struct remote {
    struct config config;
    struct handles *sessions;
    _Atomic uint64_t sessions_opened;
    struct approvals approvals;

    pthread_rwlock_t lock; /* guards the rest, and is held for reading across each call */
    struct link *link;
    uint32_t generation;
};

struct remote_session {
    struct remote *remote;
    CK_SESSION_HANDLE ours;
    _Atomic CK_SESSION_HANDLE theirs; /* 0 while it is being opened */
    CK_SLOT_ID slot;
    _Atomic uint64_t serial; /* in the order of opening */
    struct operations operations;
};

static void remote_session_destroy(void *item)
{
    struct remote_session *session = item;
    operations_clear(&session->operations);
    free(session);
}

static CK_RV connect_anew(struct remote *remote)
{
    struct wire_welcome welcome = { .rv = CKR_OK };
    pthread_rwlock_wrlock(&remote->lock);
    if (!remote->link || link_is_broken(remote->link)) {
        remote->generation += remote->link != NULL;
        link_close(remote->link);
        approvals_revoke(&remote->approvals);
        struct wire_greeting greeting = { .purpose = WIRE_CREATE, .generation = remote->generation };
        remote->link = link_open(&remote->config, &greeting, &welcome);
    }
    pthread_rwlock_unlock(&remote->lock);
    if (welcome.rv != CKR_OK)
        return fail(welcome.rv, "cannot use the daemon at %s: %s", remote->config.socket, welcome.reason);
    return CKR_OK;
}

CK_RV remote_open(const struct config *config, struct remote **remote)
{
    struct remote *made = *remote = calloc(1, sizeof *made);
    if (!made || !(made->sessions = handles_new(HANDLES_MAX_CAPACITY, remote_session_destroy))) {
        free(made);
        *remote = NULL;
        return fail(CKR_HOST_MEMORY, "no memory for a client of the daemon");
    }
    made->config = *config;
    pthread_rwlock_init(&made->lock, NULL);
    /* Now, because the host may be about to give up the privileges that the daemon asks for. */
    (void)connect_anew(made);
    return CKR_OK;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    handles_free(remote->sessions);
    link_close(remote->link);
    pthread_rwlock_destroy(&remote->lock);
    free(remote);
}

static CK_RV try_once(struct remote *remote, struct request *request)
{
    request->delivery = DELIVERY_NOT_RUN;
    pthread_rwlock_rdlock(&remote->lock);
    CK_RV rv = remote->link ? link_send(remote->link, request) : CKR_DEVICE_ERROR;
    pthread_rwlock_unlock(&remote->lock);
    return rv;
}

static CK_RV send_request(struct remote *remote, struct request *request)
{
    CK_RV rv = try_once(remote, request);
    if (request->delivery ==
        DELIVERY_NOT_RUN) { /* the daemon left while the link was idle, and may be back */
        if ((rv = connect_anew(remote)) != CKR_OK)
            return rv;
        rv = try_once(remote, request);
    }
    if (request->delivery == DELIVERY_ANSWERED)
        return rv;
    return fail(CKR_DEVICE_ERROR, "%s: the daemon has gone or stopped answering, and all sessions with it",
                request->call->row->name);
}

static CK_RV send_in_session(void *context, struct request *request)
{
    struct remote_session *session = context;
    request->call->values[0].number = session->theirs;
    CK_RV rv = send_request(session->remote, request);
    request->call->values[0].number = session->ours;
    return rv;
}

static CK_RV send_alone(struct remote *remote, struct wire_call *call)
{
    struct request request = { .call = call };
    CK_RV rv = send_request(remote, &request);
    request_clear(&request);
    return rv;
}

/* The record comes first, so that no session is opened that could not be kept. */
static CK_RV open_session(struct remote *remote, struct wire_call *call)
{
    struct remote_session *session = malloc(sizeof *session);
    if (!session)
        return fail(CKR_HOST_MEMORY, "no memory for a session");
    *session =
        (struct remote_session){ .remote = remote, .slot = call->values[0].number, .serial = UINT64_MAX };
    operations_init(&session->operations, &remote->approvals, session->slot,
                    call->values[1].number & CKF_ASYNC_SESSION, send_in_session, session);
    CK_RV rv = handles_add(remote->sessions, session, CKR_SESSION_COUNT, &session->ours);
    if (rv != CKR_OK) {
        remote_session_destroy(session);
        return rv;
    }
    struct wire_value *handle = wire_call_find(call, &wire_kind_HANDLE);
    CK_SESSION_HANDLE *wanted = handle->length, ours = session->ours, theirs = CK_INVALID_HANDLE;
    handle->length = wanted ? &theirs : NULL;
    if ((rv = send_alone(remote, call)) == CKR_OK && wanted) {
        session->theirs = theirs;
        session->serial = remote->sessions_opened++;
        *wanted = ours;
    } else {
        handles_remove(remote->sessions, ours);
    }
    handle->length = wanted;
    handles_unpin(remote->sessions, ours);
    return rv;
}

/* A session opened meanwhile may have been closed or not. If it was, its next call removes it. */
static CK_RV close_all_sessions(struct remote *remote, struct wire_call *call)
{
    uint64_t opened = remote->sessions_opened;
    CK_RV rv = send_alone(remote, call);
    struct remote_session *session = NULL;
    for (size_t cursor = 0; rv == CKR_OK && (session = handles_pin_next(remote->sessions, &cursor));) {
        if (session->slot == call->values[0].number && session->serial < opened)
            handles_remove(remote->sessions, session->ours);
        handles_unpin(remote->sessions, session->ours);
    }
    return rv;
}

static CK_RV no_session(const char *function, CK_SESSION_HANDLE handle)
{
    return fail(CKR_SESSION_HANDLE_INVALID, "%s: %#lx is not an open session", function, handle);
}

CK_RV remote_poll(struct remote *remote, CK_SESSION_HANDLE handle, const char *name, bool collects,
                  CK_ASYNC_DATA *result)
{
    struct remote_session *session = handles_pin(remote->sessions, handle);
    CK_RV rv;
    if (!session)
        return no_session(collects ? "C_AsyncComplete" : "C_AsyncGetID", handle);
    if (!name)
        rv = fail(CKR_ARGUMENTS_BAD, "a pointer argument for a pending call is wrong");
    else if (collects)
        rv = operations_complete(&session->operations, name, result);
    else
        rv = operations_check_pending(&session->operations, name);
    handles_unpin(remote->sessions, handle);
    return rv;
}

static CK_RV call_in_session(struct remote *remote, struct wire_call *call)
{
    CK_SESSION_HANDLE handle = call->values[0].number;
    struct remote_session *session = handles_pin(remote->sessions, handle);
    struct request request = { .call = call };
    if (!session)
        return no_session(call->row->name, handle);
    CK_RV rv = call->row->traits & WIRE_TOUCHES ? operations_call(&session->operations, call)
                                                : send_in_session(session, &request);
    request_clear(&request);
    if (rv == CKR_SESSION_HANDLE_INVALID || (rv == CKR_OK && call->id == WIRE_C_CloseSession))
        handles_remove(remote->sessions, handle);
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
        rv = send_alone(remote, call);
    if (call->row->traits & WIRE_REVOKES)
        approvals_revoke(&remote->approvals);
    return rv;
}
