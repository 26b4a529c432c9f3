/* Random bytes from OpenSSL's generator in the module's own library context. */
#ifndef CRYPTO_RANDOM_H
#define CRYPTO_RANDOM_H

#include "common/cryptoki.h"

#include <stddef.h>

MUST_CHECK CK_RV random_bytes(void *out, size_t size);

#endif
