/* The function tables of PKCS#11 2.40, 3.0 and 3.2, and the entry points that find them. */
#include "common/log.h"
#include "pkcs11/call.h"
#include "pkcs11/vendor.h"
#include "token/info.h"

#include <string.h>

/* C_GetInfo tells the version of the table that it was called through. */
static CK_RV get_info(CK_BYTE major, CK_BYTE minor, CK_INFO *info)
{
    CK_RV rv = call_check("C_GetInfo", info != NULL);
    if (rv == CKR_OK)
        info_get_library((CK_VERSION){ major, minor }, info);
    return rv;
}

CK_RV C_GetInfo(CK_INFO *info)
{
    return get_info(2, 40, info);
}

static CK_RV get_info_3_0(CK_INFO *info)
{
    return get_info(3, 0, info);
}

static CK_RV get_info_3_2(CK_INFO *info)
{
    return get_info(3, 2, info);
}

/* clang-format off */
#define ENTRY(name) name,

static CK_FUNCTION_LIST functions_2_40 = {
    { 2, 40 }, CRYPTOKI_FUNCTIONS_2_40(ENTRY)
};

#define C_GetInfo get_info_3_0
static CK_FUNCTION_LIST_3_0 functions_3_0 = {
    { 3, 0 }, CRYPTOKI_FUNCTIONS_2_40(ENTRY) CRYPTOKI_FUNCTIONS_3_0(ENTRY)
};
#undef C_GetInfo

#define C_GetInfo get_info_3_2
static CK_FUNCTION_LIST_3_2 functions_3_2 = {
    { 3, 2 }, CRYPTOKI_FUNCTIONS_2_40(ENTRY) CRYPTOKI_FUNCTIONS_3_0(ENTRY) CRYPTOKI_FUNCTIONS_3_2(ENTRY)
};
#undef C_GetInfo

static char standard[] = "PKCS 11";

/* The first that fits a request is chosen. None is fork-safe: a child starts afresh. */
static CK_INTERFACE offered[] = {
    { standard, &functions_3_2, 0 },
    { standard, &functions_3_0, 0 },
    { standard, &functions_2_40, 0 },
    { vendor_name, &vendor_functions, 0 },
};
/* clang-format on */

enum { INTERFACE_COUNT = sizeof offered / sizeof offered[0] };

CK_RV C_GetInterfaceList(CK_INTERFACE *interfaces, CK_ULONG *count)
{
    if (!count)
        return fail(CKR_ARGUMENTS_BAD, "C_GetInterfaceList: the count is a null pointer");
    CK_RV rv = output_reserve((struct output){ interfaces, count }, INTERFACE_COUNT);
    if (rv == CKR_OK && interfaces)
        memcpy(interfaces, offered, sizeof offered);
    return rv;
}

static bool fits(const CK_INTERFACE *interface, const CK_UTF8CHAR *name, const CK_VERSION *version,
                 CK_FLAGS flags)
{
    const CK_VERSION *own = interface->pFunctionList;
    return (!name || strcmp((const char *)name, interface->pInterfaceName) == 0) &&
           (!version || (version->major == own->major && version->minor == own->minor)) &&
           (interface->flags & flags) == flags;
}

CK_RV C_GetInterface(CK_UTF8CHAR *name, CK_VERSION *version, CK_INTERFACE **interface, CK_FLAGS flags)
{
    if (!interface)
        return fail(CKR_ARGUMENTS_BAD, "C_GetInterface: the result is a null pointer");
    for (size_t i = 0; i < INTERFACE_COUNT; i++) {
        if (fits(&offered[i], name, version, flags)) {
            *interface = &offered[i];
            return CKR_OK;
        }
    }
    return fail(CKR_ARGUMENTS_BAD, "C_GetInterface: no interface has that name, version and flags");
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST **functions)
{
    if (!functions)
        return fail(CKR_ARGUMENTS_BAD, "C_GetFunctionList: the result is a null pointer");
    *functions = &functions_2_40;
    return CKR_OK;
}
