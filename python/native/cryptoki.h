/* As much of PKCS#11 as gpuhsm.h needs, so that pip can build the package where no such header is installed.
 */
#ifndef PYTHON_CRYPTOKI_H
#define PYTHON_CRYPTOKI_H

typedef unsigned char CK_BYTE, CK_UTF8CHAR;
typedef unsigned long CK_ULONG, CK_RV, CK_FLAGS, CK_SLOT_ID, CK_USER_TYPE, CK_SESSION_HANDLE,
    CK_OBJECT_HANDLE;
typedef struct CK_ATTRIBUTE CK_ATTRIBUTE;

typedef struct {
    CK_BYTE major, minor;
} CK_VERSION;

typedef struct {
    CK_ULONG mechanism;
    const void *pParameter;
    CK_ULONG ulParameterLen;
} CK_MECHANISM;

typedef struct {
    const char *pInterfaceName;
    const void *pFunctionList;
    CK_FLAGS flags;
} CK_INTERFACE;

#define CKR_OK 0UL
#define CKR_GENERAL_ERROR 0x5UL
#define CKR_VENDOR_DEFINED 0x80000000UL

#endif
