/* The module's private OpenSSL library context. Everything else in crypto/ needs it to be open. */
#ifndef CRYPTO_LIBRARY_H
#define CRYPTO_LIBRARY_H

#include "common/cryptoki.h"

/* Calls nest: the context lives until the last close. */
MUST_CHECK CK_RV crypto_library_open(void);
void crypto_library_close(void);

#endif
