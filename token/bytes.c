#include "token/bytes.h"

#include "common/log.h"

#include <string.h>

CK_RV output_reserve(struct output output, size_t length)
{
    CK_ULONG room = output.items ? *output.length : length;
    *output.length = length;
    if (room < length)
        return fail(CKR_BUFFER_TOO_SMALL, "the output has room for %lu, and %zu is needed", room, length);
    return CKR_OK;
}

CK_RV output_put(struct output output, const void *data, size_t size)
{
    CK_RV rv = output_reserve(output, size);
    if (rv == CKR_OK && output.items && size > 0)
        memcpy(output.items, data, size);
    return rv;
}
