/* Bytes that an application passes in, and its buffers for what comes back. */
#ifndef TOKEN_BYTES_H
#define TOKEN_BYTES_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bytes {
    const uint8_t *data;
    size_t size;
};

/* False for a null pointer with a size. */
static inline bool bytes_exist(struct bytes bytes)
{
    return bytes.data || bytes.size == 0;
}

/* As in PKCS#11, section 5.2: *length is the room on entry and the need on return, and items may be NULL. */
struct output {
    void *items;
    CK_ULONG *length;
};

/* Tells the application the length. Write the items only if this succeeds and output.items is not NULL. */
MUST_CHECK CK_RV output_reserve(struct output output, size_t length);

/* Reserves and writes bytes. */
MUST_CHECK CK_RV output_put(struct output output, const void *data, size_t size);

#endif
