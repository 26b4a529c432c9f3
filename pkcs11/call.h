/*
 * The process's one application, and the bracket around every call that keeps C_Finalize, fork and
 * pthread_cancel from it. With GPUHSM_SOCKET the application is in the daemon: calls are forwarded, and come
 * through here again there.
 */
#ifndef PKCS11_CALL_H
#define PKCS11_CALL_H

#include "common/cryptoki.h"
#include "remote/wire/calls.h"
#include "token/application.h"
#include "token/session.h"

#include <stdbool.h>

struct call {
    struct application *application;
    struct session *session;
    struct remote *remote;
    atomic_long *counter; /* NULL unless the call is counted */
    int cancel_state;
};

MUST_CHECK CK_RV call_initialize(bool may_create_threads);

/* Refuses new calls, waits for those in progress and releases everything. */
MUST_CHECK CK_RV call_finalize(void);

/*
 * Both must be paired with call_end, whatever they return. arguments_ok is the caller's own check of its
 * pointers, which counts only once the module and the session have been found in order.
 */
#define call_begin(call, arguments_ok) call_begin_as(__func__, call, arguments_ok)
#define call_begin_session(call, session, arguments_ok)                                                      \
    call_begin_session_as(__func__, call, session, arguments_ok)

MUST_CHECK CK_RV call_begin_as(const char *function, struct call *call, bool arguments_ok);
MUST_CHECK CK_RV call_begin_session_as(const char *function, struct call *call, CK_SESSION_HANDLE session,
                                       bool arguments_ok);

/* Returns rv. */
CK_RV call_end(struct call *call, CK_RV rv);

/* For entry points that need no more than these checks, wherever the application is. */
MUST_CHECK CK_RV call_check(const char *function, bool arguments_ok);
MUST_CHECK CK_RV call_check_session(const char *function, CK_SESSION_HANDLE session, bool arguments_ok);

/* Comes first in an entry point, with its name and all its parameters. */
#define FORWARD(name, ...)                                                                                   \
    do {                                                                                                     \
        if (call_is_remote())                                                                                \
            return call_forward(WIRE_##name, __VA_ARGS__);                                                   \
    } while (0)

bool call_is_remote(void);

/* The parameters are those of the call's row in remote/wire/calls.h, in exactly their types. */
MUST_CHECK CK_RV call_forward(enum wire_id id, ...);

/* As remote_poll. */
MUST_CHECK CK_RV call_poll(CK_SESSION_HANDLE session, const char *name, bool collects, CK_ASYNC_DATA *result);

/*
 * In the daemon, which never calls C_Initialize: this thread's calls are that application's from now on. They
 * give CKR_PENDING only if they have begun this step, which may be NULL.
 */
void call_serve(struct application *application, struct detached_step *step);

/* For a step of the entry point with this name, which signs or decrypts. */
void call_allow_deferring(struct step *step, const char *name);

/* Whether a pointer and a count can be an array. */
static inline bool is_array(const void *items, CK_ULONG length)
{
    return items || length == 0;
}

#endif
