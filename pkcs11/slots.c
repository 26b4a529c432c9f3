/* Entry points: the module itself, its slots and their tokens. */
#include "common/log.h"
#include "pkcs11/call.h"
#include "token/info.h"
#include "token/login.h"

CK_RV C_Initialize(void *arguments)
{
    static const CK_C_INITIALIZE_ARGS none;
    const CK_C_INITIALIZE_ARGS *given = arguments ? arguments : &none;
    int callbacks = !!given->CreateMutex + !!given->DestroyMutex + !!given->LockMutex + !!given->UnlockMutex;
    if (given->pReserved)
        return fail(CKR_ARGUMENTS_BAD, "C_Initialize: pReserved must be null");
    if (callbacks != 0 && callbacks != 4)
        return fail(CKR_ARGUMENTS_BAD, "C_Initialize: give all four mutex functions or none");
    if (callbacks != 0 && !(given->flags & CKF_OS_LOCKING_OK))
        return fail(CKR_CANT_LOCK, "C_Initialize: the module uses the system's locks; set CKF_OS_LOCKING_OK");
    return call_initialize(!(given->flags & CKF_LIBRARY_CANT_CREATE_OS_THREADS));
}

CK_RV C_Finalize(void *unused)
{
    return unused ? fail(CKR_ARGUMENTS_BAD, "C_Finalize: pReserved must be null") : call_finalize();
}

CK_RV C_GetSlotList(CK_BBOOL token_present, CK_SLOT_ID *slots, CK_ULONG *length)
{
    FORWARD(C_GetSlotList, token_present, slots, length);
    (void)token_present; /* every slot holds a token */
    struct call call;
    CK_RV rv = call_begin(&call, length != NULL);
    if (rv == CKR_OK)
        rv = info_list_slots(call.application, (struct output){ slots, length });
    return call_end(&call, rv);
}

CK_RV C_GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO *info)
{
    FORWARD(C_GetSlotInfo, slot, info);
    struct call call;
    CK_RV rv = call_begin(&call, info != NULL);
    if (rv == CKR_OK)
        rv = info_get_slot(call.application, slot, info);
    return call_end(&call, rv);
}

CK_RV C_GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO *info)
{
    FORWARD(C_GetTokenInfo, slot, info);
    struct call call;
    CK_RV rv = call_begin(&call, info != NULL);
    if (rv == CKR_OK)
        rv = info_get_token(call.application, slot, info);
    return call_end(&call, rv);
}

CK_RV C_WaitForSlotEvent(CK_FLAGS flags, CK_SLOT_ID *slot, void *unused)
{
    CK_RV rv = call_check(__func__, slot && !unused);
    if (rv == CKR_OK)
        rv = flags & CKF_DONT_BLOCK ? CKR_NO_EVENT
                                    : fail(CKR_FUNCTION_NOT_SUPPORTED,
                                           "tokens are never removed, so there is no event to wait for");
    return rv;
}

CK_RV C_GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE *types, CK_ULONG *length)
{
    FORWARD(C_GetMechanismList, slot, types, length);
    struct call call;
    CK_RV rv = call_begin(&call, length != NULL);
    if (rv == CKR_OK)
        rv = info_list_mechanisms(call.application, slot, (struct output){ types, length });
    return call_end(&call, rv);
}

CK_RV C_GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO *info)
{
    FORWARD(C_GetMechanismInfo, slot, type, info);
    struct call call;
    CK_RV rv = call_begin(&call, info != NULL);
    if (rv == CKR_OK)
        rv = info_get_mechanism(call.application, slot, type, info);
    return call_end(&call, rv);
}

CK_RV C_InitToken(CK_SLOT_ID slot, CK_UTF8CHAR *pin, CK_ULONG pin_size, CK_UTF8CHAR *label)
{
    FORWARD(C_InitToken, slot, pin, pin_size, label);
    struct call call;
    CK_RV rv = call_begin(&call, pin && label);
    if (rv == CKR_OK)
        rv = login_init_token(call.application, slot, (struct bytes){ pin, pin_size }, label);
    return call_end(&call, rv);
}

CK_RV C_InitPIN(CK_SESSION_HANDLE session, CK_UTF8CHAR *pin, CK_ULONG pin_size)
{
    FORWARD(C_InitPIN, session, pin, pin_size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, pin != NULL);
    if (rv == CKR_OK)
        rv = login_init_pin(call.session, (struct bytes){ pin, pin_size });
    return call_end(&call, rv);
}

CK_RV C_SetPIN(CK_SESSION_HANDLE session, CK_UTF8CHAR *old_pin, CK_ULONG old_size, CK_UTF8CHAR *new_pin,
               CK_ULONG new_size)
{
    FORWARD(C_SetPIN, session, old_pin, old_size, new_pin, new_size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, old_pin && new_pin);
    if (rv == CKR_OK)
        rv = login_change_pin(call.session, (struct bytes){ old_pin, old_size },
                              (struct bytes){ new_pin, new_size });
    return call_end(&call, rv);
}
