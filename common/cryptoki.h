/* The PKCS#11 declarations. CK_RV is the error type of every layer above gpu/. */
#ifndef COMMON_CRYPTOKI_H
#define COMMON_CRYPTOKI_H

#include <p11-kit/pkcs11.h>

#include "include/gpuhsm/cryptoki_3.h"

#define MUST_CHECK __attribute__((warn_unused_result))

#endif
