/* Entry points: message-based signing and verifying. */
#include "pkcs11/call.h"
#include "token/operation/message.h"

static CK_RV init_call(const char *name, CK_SESSION_HANDLE session, enum function function,
                       const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, true);
    if (rv == CKR_OK)
        rv = message_process_begin(call.session, function, mechanism, key);
    return call_end(&call, rv);
}

static CK_RV step_call(const char *name, CK_SESSION_HANDLE session, enum function function,
                       struct message_call message)
{
    if (function == FUNCTION_SIGN)
        call_allow_deferring(&message.step, name);
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, true);
    if (rv == CKR_OK)
        rv = message_step(call.session, function, &message);
    return call_end(&call, rv);
}

static CK_RV final_call(const char *name, CK_SESSION_HANDLE session, enum function function)
{
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, true);
    if (rv == CKR_OK)
        rv = message_process_end(call.session, function);
    return call_end(&call, rv);
}

CK_RV C_MessageSignInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_MessageSignInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_SIGN, mechanism, key);
}

CK_RV C_SignMessage(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size, CK_BYTE *data,
                    CK_ULONG data_size, CK_BYTE *signature, CK_ULONG *signature_size)
{
    FORWARD(C_SignMessage, session, parameter, parameter_size, data, data_size, signature, signature_size);
    struct message_call message = { .type = MESSAGE_WHOLE,
                                    .parameter = { parameter, parameter_size },
                                    .step.input = { data, data_size },
                                    .step.output = { signature, signature_size } };
    return step_call(__func__, session, FUNCTION_SIGN, message);
}

CK_RV C_SignMessageBegin(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size)
{
    FORWARD(C_SignMessageBegin, session, parameter, parameter_size);
    struct message_call message = { .type = MESSAGE_BEGIN, .parameter = { parameter, parameter_size } };
    return step_call(__func__, session, FUNCTION_SIGN, message);
}

CK_RV C_SignMessageNext(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size, CK_BYTE *data,
                        CK_ULONG data_size, CK_BYTE *signature, CK_ULONG *signature_size)
{
    FORWARD(C_SignMessageNext, session, parameter, parameter_size, data, data_size, signature,
            signature_size);
    struct message_call message = { .type = signature_size ? MESSAGE_LAST_PART : MESSAGE_PART,
                                    .parameter = { parameter, parameter_size },
                                    .step.input = { data, data_size },
                                    .step.output = { signature, signature_size } };
    return step_call(__func__, session, FUNCTION_SIGN, message);
}

CK_RV C_MessageSignFinal(CK_SESSION_HANDLE session)
{
    FORWARD(C_MessageSignFinal, session);
    return final_call(__func__, session, FUNCTION_SIGN);
}

CK_RV C_MessageVerifyInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_MessageVerifyInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_VERIFY, mechanism, key);
}

CK_RV C_VerifyMessage(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size, CK_BYTE *data,
                      CK_ULONG data_size, CK_BYTE *signature, CK_ULONG signature_size)
{
    FORWARD(C_VerifyMessage, session, parameter, parameter_size, data, data_size, signature, signature_size);
    struct message_call message = { .type = MESSAGE_WHOLE,
                                    .parameter = { parameter, parameter_size },
                                    .step.input = { data, data_size },
                                    .step.signature = { signature, signature_size } };
    return step_call(__func__, session, FUNCTION_VERIFY, message);
}

CK_RV C_VerifyMessageBegin(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size)
{
    FORWARD(C_VerifyMessageBegin, session, parameter, parameter_size);
    struct message_call message = { .type = MESSAGE_BEGIN, .parameter = { parameter, parameter_size } };
    return step_call(__func__, session, FUNCTION_VERIFY, message);
}

CK_RV C_VerifyMessageNext(CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size, CK_BYTE *data,
                          CK_ULONG data_size, CK_BYTE *signature, CK_ULONG signature_size)
{
    FORWARD(C_VerifyMessageNext, session, parameter, parameter_size, data, data_size, signature,
            signature_size);
    struct message_call message = { .type = signature ? MESSAGE_LAST_PART : MESSAGE_PART,
                                    .parameter = { parameter, parameter_size },
                                    .step.input = { data, data_size },
                                    .step.signature = { signature, signature ? signature_size : 0 } };
    return step_call(__func__, session, FUNCTION_VERIFY, message);
}

CK_RV C_MessageVerifyFinal(CK_SESSION_HANDLE session)
{
    FORWARD(C_MessageVerifyFinal, session);
    return final_call(__func__, session, FUNCTION_VERIFY);
}
