/* Entry points: calls that have answered CKR_PENDING. */
#include "token/operation/async.h"
#include "common/log.h"
#include "pkcs11/call.h"

CK_RV C_AsyncComplete(CK_SESSION_HANDLE session, CK_UTF8CHAR *function, CK_ASYNC_DATA *result)
{
    if (call_is_remote())
        return call_forward(WIRE_async_complete, session, function, result, (CK_ULONG *)NULL);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, function != NULL);
    if (rv == CKR_OK)
        rv = async_complete(call.session, (const char *)function, result);
    return call_end(&call, rv);
}

CK_RV C_AsyncGetID(CK_SESSION_HANDLE session, CK_UTF8CHAR *function, CK_ULONG *id)
{
    FORWARD(C_AsyncGetID, session, function, id);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, function && id);
    if (rv == CKR_OK)
        rv = async_check(call.session, (const char *)function);
    if (rv == CKR_OK)
        rv = fail(CKR_STATE_UNSAVEABLE, "a pending call cannot outlive its session");
    return call_end(&call, rv);
}

CK_RV C_AsyncJoin(CK_SESSION_HANDLE session, CK_UTF8CHAR *function, CK_ULONG id, CK_BYTE *data,
                  CK_ULONG data_size)
{
    (void)data;
    (void)data_size;
    CK_RV rv = call_check_session(__func__, session, function != NULL);
    if (rv == CKR_OK)
        rv = fail(CKR_SAVED_STATE_INVALID, "%#lx is not from C_AsyncGetID, which gives no identifiers", id);
    return rv;
}
