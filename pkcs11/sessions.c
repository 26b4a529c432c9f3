/* Entry points: sessions, logins and random numbers. */
#include "crypto/random.h"
#include "pkcs11/call.h"
#include "token/login.h"
#include "token/mechanism/digests.h"
#include "token/operation/operation.h"

CK_RV C_OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, void *context, CK_NOTIFY notify,
                    CK_SESSION_HANDLE *session)
{
    FORWARD(C_OpenSession, slot, flags, context, notify, session);
    (void)context; /* there is never anything to notify */
    (void)notify;
    struct call call;
    CK_RV rv = call_begin(&call, session != NULL);
    if (rv == CKR_OK)
        rv = session_open(call.application, slot, flags, session);
    return call_end(&call, rv);
}

CK_RV C_CloseSession(CK_SESSION_HANDLE session)
{
    FORWARD(C_CloseSession, session);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = session_close(call.session);
    return call_end(&call, rv);
}

CK_RV C_CloseAllSessions(CK_SLOT_ID slot)
{
    FORWARD(C_CloseAllSessions, slot);
    struct call call;
    CK_RV rv = call_begin(&call, true);
    if (rv == CKR_OK)
        rv = session_close_all(call.application, slot);
    return call_end(&call, rv);
}

CK_RV C_GetSessionInfo(CK_SESSION_HANDLE session, CK_SESSION_INFO *info)
{
    FORWARD(C_GetSessionInfo, session, info);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, info != NULL);
    if (rv == CKR_OK)
        rv = session_get_info(call.session, info);
    return call_end(&call, rv);
}

CK_RV C_SessionCancel(CK_SESSION_HANDLE session, CK_FLAGS flags)
{
    FORWARD(C_SessionCancel, session, flags);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        session_cancel(call.session, flags);
    return call_end(&call, rv);
}

CK_RV C_GetOperationState(CK_SESSION_HANDLE session, CK_BYTE *state, CK_ULONG *size)
{
    FORWARD(C_GetOperationState, session, state, size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, size != NULL);
    if (rv == CKR_OK)
        rv = digests_save_state(call.session, (struct output){ state, size });
    return call_end(&call, rv);
}

CK_RV C_SetOperationState(CK_SESSION_HANDLE session, CK_BYTE *state, CK_ULONG size,
                          CK_OBJECT_HANDLE encryption_key, CK_OBJECT_HANDLE authentication_key)
{
    FORWARD(C_SetOperationState, session, state, size, encryption_key, authentication_key);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, state != NULL);
    if (rv == CKR_OK)
        rv = digests_restore_state(call.session, (struct bytes){ state, size },
                                   encryption_key || authentication_key);
    return call_end(&call, rv);
}

CK_RV C_Login(CK_SESSION_HANDLE session, CK_USER_TYPE user, CK_UTF8CHAR *pin, CK_ULONG pin_size)
{
    FORWARD(C_Login, session, user, pin, pin_size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, pin != NULL);
    if (rv == CKR_OK)
        rv = login_begin(call.session, user, (struct bytes){ pin, pin_size });
    return call_end(&call, rv);
}

/* A token has one user of each type, so any name stands for that one. */
CK_RV C_LoginUser(CK_SESSION_HANDLE session, CK_USER_TYPE user, CK_UTF8CHAR *pin, CK_ULONG pin_size,
                  CK_UTF8CHAR *name, CK_ULONG name_size)
{
    FORWARD(C_LoginUser, session, user, pin, pin_size, name, name_size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, pin && is_array(name, name_size));
    if (rv == CKR_OK)
        rv = login_begin(call.session, user, (struct bytes){ pin, pin_size });
    return call_end(&call, rv);
}

CK_RV C_Logout(CK_SESSION_HANDLE session)
{
    FORWARD(C_Logout, session);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = login_end(call.session);
    return call_end(&call, rv);
}

/* Accepted and not used: the bytes come from the kernel's generator, which seeds itself. */
CK_RV C_SeedRandom(CK_SESSION_HANDLE session, CK_BYTE *seed, CK_ULONG size)
{
    FORWARD(C_SeedRandom, session, seed, size);
    struct call call;
    return call_end(&call, call_begin_session(&call, session, is_array(seed, size)));
}

CK_RV C_GenerateRandom(CK_SESSION_HANDLE session, CK_BYTE *out, CK_ULONG size)
{
    FORWARD(C_GenerateRandom, session, out, size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(out, size));
    if (rv == CKR_OK)
        rv = random_bytes(out, size);
    return call_end(&call, rv);
}
