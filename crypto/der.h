/* As much DER (X.690) as the containers of keys need: tags of one byte, and definite lengths. */
#ifndef CRYPTO_DER_H
#define CRYPTO_DER_H

#include "common/buffer.h"

enum der_tag {
    DER_INTEGER = 0x02,
    DER_BIT_STRING = 0x03,
    DER_OCTET_STRING = 0x04,
    DER_OID = 0x06,
    DER_PRINTABLE_STRING = 0x13,
    DER_SEQUENCE = 0x30,
    DER_IMPLICIT_0 = 0x80,
    DER_EXPLICIT_1 = 0xa1,
};

void der_put(struct buffer *out, enum der_tag tag, const void *contents, size_t size);

/* A big-endian number that is not negative and has no leading zeros. */
void der_put_integer(struct buffer *out, const uint8_t *digits, size_t size);

/* Whole bytes as a BIT STRING. */
void der_put_bits(struct buffer *out, const uint8_t *bytes, size_t size);

/* Makes all that the buffer holds from start on the contents of one element. */
void der_enclose(struct buffer *out, size_t start, enum der_tag tag);

/* The contents of the next element. If it is malformed or has another tag, both readers have failed. */
struct reader der_get(struct reader *in, enum der_tag tag);

/* Whether the bytes are one PrintableString with this text. */
bool der_is_printable_string(const uint8_t *der, size_t size, const char *text);

#endif
