#include "remote/client/remote.h"

#include "common/handles.h"
#include "common/log.h"
#include "remote/client/session.h"

#include <stdatomic.h>
#include <stdlib.h>

struct remote {
    struct config config;
    struct pool *pool;
    struct handles *sessions;
    _Atomic uint64_t sessions_opened;
    _Atomic uint64_t revocations;
};

CK_RV remote_open(const struct config *config, struct remote **remote)
{
    struct remote *made = *remote = calloc(1, sizeof *made);
    if (made) {
        made->config = *config;
        made->pool = pool_new(&made->config);
        made->sessions = handles_new(HANDLES_MAX_CAPACITY, remote_session_destroy);
    }
    if (!made || !made->pool || !made->sessions) {
        remote_close(made);
        *remote = NULL;
        return fail(CKR_HOST_MEMORY, "no memory for a client of the daemon");
    }
    /* Now, because the host may be about to give up the privileges that the daemon asks for. */
    struct connection *connection = NULL;
    if (pool_take(made->pool, &connection) == CKR_OK)
        pool_return(made->pool, connection, false);
    return CKR_OK;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    handles_free(remote->sessions);
    pool_free(remote->pool);
    free(remote);
}

static CK_RV send_alone(struct remote *remote, const struct wire_call *call)
{
    return request_send(remote->pool, &(struct request){ .call = call });
}

/* The record comes first, so that no session is opened that could not be kept. */
static CK_RV open_session(struct remote *remote, struct wire_call *call)
{
    struct remote_session *session = malloc(sizeof *session);
    if (!session)
        return fail(CKR_HOST_MEMORY, "no memory for a session");
    *session = (struct remote_session){ .slot = call->values[0].number,
                                        .serial = UINT64_MAX,
                                        .lock = PTHREAD_MUTEX_INITIALIZER };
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
static CK_RV close_all_sessions(struct remote *remote, const struct wire_call *call)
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

static CK_RV call_in_session(struct remote *remote, struct wire_call *call)
{
    CK_SESSION_HANDLE handle = call->values[0].number;
    struct remote_session *session = handles_pin(remote->sessions, handle);
    if (!session)
        return fail(CKR_SESSION_HANDLE_INVALID, "%s: %#lx is not an open session", call->row->name, handle);
    call->values[0].number = session->theirs;
    CK_RV rv = call->row->traits & WIRE_TOUCHES
                   ? remote_session_call(session, remote->pool, call, remote->revocations)
                   : send_alone(remote, call);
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
        remote->revocations++;
    return rv;
}
