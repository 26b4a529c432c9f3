/* Entry points: signing, verifying, encrypting, decrypting and digesting. */
#include "common/log.h"
#include "pkcs11/call.h"
#include "token/mechanism/digests.h"
#include "token/operation/async.h"

static CK_RV init_call(const char *name, CK_SESSION_HANDLE session, enum function function,
                       const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, true);
    if (rv == CKR_OK)
        rv = operation_begin(call.session, function, mechanism, key);
    return call_end(&call, rv);
}

/* A wrong argument ends the operation, as every failure does but a short buffer. */
static CK_RV step_call(const char *name, CK_SESSION_HANDLE session, enum function function, struct step step)
{
    bool has_output = step.type == STEP_UPDATE ? function == FUNCTION_ENCRYPT || function == FUNCTION_DECRYPT
                                               : function != FUNCTION_VERIFY;
    bool arguments_ok = is_array(step.input.data, step.input.size) &&
                        is_array(step.signature.data, step.signature.size) &&
                        (!has_output || step.output.length);
    if (function == FUNCTION_SIGN || function == FUNCTION_DECRYPT)
        call_allow_deferring(&step, name);
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, arguments_ok);
    if (rv == CKR_OK)
        rv = operation_step(call.session, function, &step);
    else if (rv == CKR_ARGUMENTS_BAD)
        session_cancel(call.session, function_rules[function].flag);
    return call_end(&call, rv);
}

CK_RV C_SignInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_SignInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_SIGN, mechanism, key);
}

CK_RV C_Sign(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_Sign, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_SIGN, step);
}

CK_RV C_SignUpdate(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size)
{
    FORWARD(C_SignUpdate, session, in, in_size);
    struct step step = { .type = STEP_UPDATE, .input = { in, in_size } };
    return step_call(__func__, session, FUNCTION_SIGN, step);
}

CK_RV C_SignFinal(CK_SESSION_HANDLE session, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_SignFinal, session, out, out_size);
    struct step step = { .type = STEP_FINAL, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_SIGN, step);
}

CK_RV C_SignRecoverInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_SignRecoverInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_SIGN_RECOVER, mechanism, key);
}

CK_RV C_SignRecover(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
                    CK_ULONG *out_size)
{
    FORWARD(C_SignRecover, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_SIGN_RECOVER, step);
}

CK_RV C_VerifyInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_VerifyInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_VERIFY, mechanism, key);
}

CK_RV C_Verify(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *signature,
               CK_ULONG signature_size)
{
    FORWARD(C_Verify, session, in, in_size, signature, signature_size);
    struct step step = { .type = STEP_WHOLE,
                         .input = { in, in_size },
                         .signature = { signature, signature_size } };
    return step_call(__func__, session, FUNCTION_VERIFY, step);
}

CK_RV C_VerifyUpdate(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size)
{
    FORWARD(C_VerifyUpdate, session, in, in_size);
    struct step step = { .type = STEP_UPDATE, .input = { in, in_size } };
    return step_call(__func__, session, FUNCTION_VERIFY, step);
}

CK_RV C_VerifyFinal(CK_SESSION_HANDLE session, CK_BYTE *signature, CK_ULONG signature_size)
{
    FORWARD(C_VerifyFinal, session, signature, signature_size);
    struct step step = { .type = STEP_FINAL, .signature = { signature, signature_size } };
    return step_call(__func__, session, FUNCTION_VERIFY, step);
}

CK_RV C_VerifyRecoverInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_VerifyRecoverInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_VERIFY_RECOVER, mechanism, key);
}

CK_RV C_VerifyRecover(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
                      CK_ULONG *out_size)
{
    FORWARD(C_VerifyRecover, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_VERIFY_RECOVER, step);
}

CK_RV C_EncryptInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_EncryptInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_ENCRYPT, mechanism, key);
}

CK_RV C_Encrypt(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_Encrypt, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_ENCRYPT, step);
}

CK_RV C_EncryptUpdate(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
                      CK_ULONG *out_size)
{
    FORWARD(C_EncryptUpdate, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_UPDATE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_ENCRYPT, step);
}

CK_RV C_EncryptFinal(CK_SESSION_HANDLE session, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_EncryptFinal, session, out, out_size);
    struct step step = { .type = STEP_FINAL, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_ENCRYPT, step);
}

CK_RV C_DecryptInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    FORWARD(C_DecryptInit, session, mechanism, key);
    return init_call(__func__, session, FUNCTION_DECRYPT, mechanism, key);
}

CK_RV C_Decrypt(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_Decrypt, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_DECRYPT, step);
}

CK_RV C_DecryptUpdate(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
                      CK_ULONG *out_size)
{
    FORWARD(C_DecryptUpdate, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_UPDATE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_DECRYPT, step);
}

CK_RV C_DecryptFinal(CK_SESSION_HANDLE session, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_DecryptFinal, session, out, out_size);
    struct step step = { .type = STEP_FINAL, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_DECRYPT, step);
}

CK_RV C_DigestInit(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism)
{
    FORWARD(C_DigestInit, session, mechanism);
    return init_call(__func__, session, FUNCTION_DIGEST, mechanism, CK_INVALID_HANDLE);
}

CK_RV C_Digest(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_Digest, session, in, in_size, out, out_size);
    struct step step = { .type = STEP_WHOLE, .input = { in, in_size }, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_DIGEST, step);
}

CK_RV C_DigestUpdate(CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size)
{
    FORWARD(C_DigestUpdate, session, in, in_size);
    struct step step = { .type = STEP_UPDATE, .input = { in, in_size } };
    return step_call(__func__, session, FUNCTION_DIGEST, step);
}

CK_RV C_DigestFinal(CK_SESSION_HANDLE session, CK_BYTE *out, CK_ULONG *out_size)
{
    FORWARD(C_DigestFinal, session, out, out_size);
    struct step step = { .type = STEP_FINAL, .output = { out, out_size } };
    return step_call(__func__, session, FUNCTION_DIGEST, step);
}

CK_RV C_DigestKey(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key)
{
    FORWARD(C_DigestKey, session, key);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = digests_add_key(call.session, key);
    return call_end(&call, rv);
}

/* ---- Calls that have answered CKR_PENDING */

CK_RV C_AsyncComplete(CK_SESSION_HANDLE session, CK_UTF8CHAR *function, CK_ASYNC_DATA *result)
{
    if (call_is_remote())
        return call_poll(session, (const char *)function, true, result);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, function != NULL);
    if (rv == CKR_OK)
        rv = async_complete(call.session, (const char *)function, result);
    return call_end(&call, rv);
}

CK_RV C_AsyncGetID(CK_SESSION_HANDLE session, CK_UTF8CHAR *function, CK_ULONG *id)
{
    CK_RV rv;
    if (call_is_remote()) {
        rv = call_poll(session, id ? (const char *)function : NULL, false, NULL);
    } else {
        struct call call;
        rv = call_begin_session(&call, session, function && id);
        rv = call_end(&call, rv == CKR_OK ? async_check(call.session, (const char *)function) : rv);
    }
    return rv == CKR_OK ? fail(CKR_STATE_UNSAVEABLE, "a pending call cannot outlive its session") : rv;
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
