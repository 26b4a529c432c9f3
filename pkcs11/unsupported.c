/* Entry points that every function table must have, and that the token does not offer. */
#include "common/log.h"
#include "pkcs11/call.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static CK_RV decline(const char *name, CK_SESSION_HANDLE session, CK_RV answer)
{
    CK_RV rv = call_check_session(name, session, true);
    return rv == CKR_OK ? fail(answer, "the token does not offer %s", name) : rv;
}

#define DECLINE(answer, name, ...)                                                                           \
    CK_RV name(__VA_ARGS__)                                                                                  \
    {                                                                                                        \
        return decline(#name, session, answer);                                                              \
    }
#define UNSUPPORTED(...) DECLINE(CKR_FUNCTION_NOT_SUPPORTED, __VA_ARGS__)

/* NOLINTBEGIN(misc-unused-parameters) */
DECLINE(CKR_FUNCTION_NOT_PARALLEL, C_GetFunctionStatus, CK_SESSION_HANDLE session)
DECLINE(CKR_FUNCTION_NOT_PARALLEL, C_CancelFunction, CK_SESSION_HANDLE session)

UNSUPPORTED(C_DigestEncryptUpdate, CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_DecryptDigestUpdate, CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_SignEncryptUpdate, CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_DecryptVerifyUpdate, CK_SESSION_HANDLE session, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_MessageEncryptInit, CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
UNSUPPORTED(C_EncryptMessage, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *associated, CK_ULONG associated_size, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_EncryptMessageBegin, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *associated, CK_ULONG associated_size)
UNSUPPORTED(C_EncryptMessageNext, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size, CK_FLAGS flags)
UNSUPPORTED(C_MessageEncryptFinal, CK_SESSION_HANDLE session)
UNSUPPORTED(C_MessageDecryptInit, CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
UNSUPPORTED(C_DecryptMessage, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *associated, CK_ULONG associated_size, CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out,
            CK_ULONG *out_size)
UNSUPPORTED(C_DecryptMessageBegin, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *associated, CK_ULONG associated_size)
UNSUPPORTED(C_DecryptMessageNext, CK_SESSION_HANDLE session, void *parameter, CK_ULONG parameter_size,
            CK_BYTE *in, CK_ULONG in_size, CK_BYTE *out, CK_ULONG *out_size, CK_FLAGS flags)
UNSUPPORTED(C_MessageDecryptFinal, CK_SESSION_HANDLE session)
UNSUPPORTED(C_VerifySignatureInit, CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
            CK_BYTE *signature, CK_ULONG signature_size)
UNSUPPORTED(C_VerifySignature, CK_SESSION_HANDLE session, CK_BYTE *data, CK_ULONG data_size)
UNSUPPORTED(C_VerifySignatureUpdate, CK_SESSION_HANDLE session, CK_BYTE *part, CK_ULONG part_size)
UNSUPPORTED(C_VerifySignatureFinal, CK_SESSION_HANDLE session)
UNSUPPORTED(C_GetSessionValidationFlags, CK_SESSION_HANDLE session, CK_SESSION_VALIDATION_FLAGS_TYPE type,
            CK_FLAGS *flags)
UNSUPPORTED(C_WrapKeyAuthenticated, CK_SESSION_HANDLE session, CK_MECHANISM *mechanism,
            CK_OBJECT_HANDLE wrapping_key, CK_OBJECT_HANDLE key, CK_BYTE *associated,
            CK_ULONG associated_size, CK_BYTE *wrapped, CK_ULONG *wrapped_size)
UNSUPPORTED(C_UnwrapKeyAuthenticated, CK_SESSION_HANDLE session, CK_MECHANISM *mechanism,
            CK_OBJECT_HANDLE unwrapping_key, CK_BYTE *wrapped, CK_ULONG wrapped_size,
            CK_ATTRIBUTE *attributes, CK_ULONG count, CK_BYTE *associated, CK_ULONG associated_size,
            CK_OBJECT_HANDLE *key)
/* NOLINTEND(misc-unused-parameters) */
