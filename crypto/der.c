#include "crypto/der.h"

#include <string.h>

enum { LONG_FORM = 0x80, MAX_LENGTH_BYTES = 4 };

void der_enclose(struct buffer *out, size_t start, enum der_tag tag)
{
    size_t size = out->size - start;
    size_t length_bytes = 0;
    for (size_t rest = size < LONG_FORM ? 0 : size; rest > 0; rest >>= 8)
        length_bytes++;
    if (!buffer_extend(out, 2 + length_bytes))
        return;
    uint8_t *at = out->data + start;
    memmove(at + 2 + length_bytes, at, size);
    *at++ = (uint8_t)tag;
    *at++ = (uint8_t)(length_bytes ? LONG_FORM | length_bytes : size);
    while (length_bytes-- > 0)
        *at++ = (uint8_t)(size >> 8 * length_bytes);
}

void der_put(struct buffer *out, enum der_tag tag, const void *contents, size_t size)
{
    size_t start = out->size;
    buffer_put(out, contents, size);
    der_enclose(out, start, tag);
}

void der_put_integer(struct buffer *out, const uint8_t *digits, size_t size)
{
    size_t start = out->size;
    buffer_extend(out, size == 0 ? 1 : digits[0] >> 7); /* a set top bit would be a minus sign */
    buffer_put(out, digits, size);
    der_enclose(out, start, DER_INTEGER);
}

void der_put_bits(struct buffer *out, const uint8_t *bytes, size_t size)
{
    size_t start = out->size;
    buffer_put_u8(out, 0); /* no unused bits */
    buffer_put(out, bytes, size);
    der_enclose(out, start, DER_BIT_STRING);
}

struct reader der_get(struct reader *in, enum der_tag tag)
{
    bool well_formed = reader_get_u8(in) == tag;
    size_t size = reader_get_u8(in);
    if (size >= LONG_FORM) {
        size_t length_bytes = size - LONG_FORM;
        well_formed &= length_bytes >= 1 && length_bytes <= MAX_LENGTH_BYTES;
        for (size = 0; well_formed && length_bytes > 0; length_bytes--)
            size = size << 8 | reader_get_u8(in);
    }
    in->failed |= !well_formed;
    const uint8_t *contents = reader_get(in, size);
    return (struct reader){ .data = contents, .size = in->failed ? 0 : size, .failed = in->failed };
}

bool der_is_printable_string(const uint8_t *der, size_t size, const char *text)
{
    struct reader in = { .data = der, .size = size };
    struct reader string = der_get(&in, DER_PRINTABLE_STRING);
    return reader_done(&in) && string.size == strlen(text) && memcmp(string.data, text, string.size) == 0;
}
