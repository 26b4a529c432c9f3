/* Random bytes from the kernel: no state to share between threads, to copy in a fork or to wipe. */
#ifndef CRYPTO_RANDOM_H
#define CRYPTO_RANDOM_H

#include "common/cryptoki.h"

#include <stddef.h>

MUST_CHECK CK_RV random_bytes(void *out, size_t size);

/* Lower-case, with no terminator. */
MUST_CHECK CK_RV random_hex_digits(unsigned char *out, size_t count);

#endif
