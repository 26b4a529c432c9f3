/* The names that PKCS#11 gives to the module's mechanisms. */
#ifndef TOOLS_TOKEN_MECHANISM_NAMES_H
#define TOOLS_TOKEN_MECHANISM_NAMES_H

#include "common/cryptoki.h"

/* Such as "CKM_ECDSA", or NULL. */
const char *mechanism_name(CK_MECHANISM_TYPE type);

#endif
