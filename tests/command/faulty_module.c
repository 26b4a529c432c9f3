/* The module that TEST_MODULE names, but with wrong results now and then, for the command to catch. */
#include "common/cryptoki.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

static CK_FUNCTION_LIST *real;
static atomic_uint calls;

static CK_RV corrupt(CK_RV rv, CK_BYTE *output)
{
    if (rv == CKR_OK && ++calls % 5 == 0)
        output[0] ^= 1;
    return rv;
}

static CK_RV sign(CK_SESSION_HANDLE session, CK_BYTE *input, CK_ULONG size, CK_BYTE *output, CK_ULONG *room)
{
    return corrupt(real->C_Sign(session, input, size, output, room), output);
}

static CK_RV decrypt(CK_SESSION_HANDLE session, CK_BYTE *input, CK_ULONG size, CK_BYTE *output,
                     CK_ULONG *room)
{
    return corrupt(real->C_Decrypt(session, input, size, output, room), output);
}

static CK_RV encrypt(CK_SESSION_HANDLE session, CK_BYTE *input, CK_ULONG size, CK_BYTE *output,
                     CK_ULONG *room)
{
    return corrupt(real->C_Encrypt(session, input, size, output, room), output);
}

static CK_RV verify(CK_SESSION_HANDLE session, CK_BYTE *input, CK_ULONG size, CK_BYTE *signature,
                    CK_ULONG length)
{
    CK_RV rv = real->C_Verify(session, input, size, signature, length);

    return rv == CKR_SIGNATURE_INVALID ? CKR_OK : rv;
}

static CK_RV set(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *items, CK_ULONG count)
{
    return ++calls == 3 ? CKR_DEVICE_MEMORY : real->C_SetAttributeValue(session, object, items, count);
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST **list)
{
    static CK_FUNCTION_LIST lying;
    void *library = dlopen(getenv("TEST_MODULE"), RTLD_NOW);
    CK_C_GetFunctionList get_functions = NULL;

    if (library != NULL)
        *(void **)&get_functions = dlsym(library, "C_GetFunctionList");
    if (get_functions == NULL || get_functions(&real) != CKR_OK)
        return CKR_GENERAL_ERROR;
    lying = *real;
    lying.C_Sign = sign;
    lying.C_Decrypt = decrypt;
    lying.C_Encrypt = encrypt;
    lying.C_Verify = verify;
    lying.C_SetAttributeValue = set;
    *list = &lying;
    return CKR_OK;
}
