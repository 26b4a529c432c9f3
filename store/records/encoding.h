/* The portable form of an attribute list (docs/internals/store.md, "Attribute lists"). */
#ifndef STORE_RECORDS_ENCODING_H
#define STORE_RECORDS_ENCODING_H

#include "common/buffer.h"
#include "store/attrs.h"

enum encoding_part {
    ENCODING_WHOLE,
    ENCODING_PUBLIC,  /* every attribute, but a secret without its value */
    ENCODING_SECRETS, /* the secret attributes alone */
};

/* Appends to out, whose `failed` tells the outcome. */
void encoding_put_attrs(struct buffer *out, const struct attrs *list, enum encoding_part part);

/* Appends CK_ULONGs, which need not be aligned, as 64-bit numbers. size is in bytes. */
void encoding_put_ulongs(struct buffer *out, const void *values, size_t size);

/*
 * Takes untrusted bytes and sets each attribute in list, which the caller clears on failure too.
 * CKR_HOST_MEMORY, or CKR_DATA_INVALID if the bytes are not such a part.
 */
MUST_CHECK CK_RV encoding_get(struct attrs *list, const uint8_t *data, size_t size, enum encoding_part part);

#endif
