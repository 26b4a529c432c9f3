#include "common/utf8.h"

#include <string.h>

/* By length: the least code point that needs it, and the marker bits of its first byte. */
static const uint32_t least_code[UTF8_MAX_SIZE + 1] = { 0, 0, 0x80, 0x800, 0x10000 };
static const uint8_t marker[UTF8_MAX_SIZE + 1] = { 0, 0, 0xc0, 0xe0, 0xf0 };

size_t utf8_decode(const uint8_t *text, size_t size, uint32_t *code)
{
    size_t length = UTF8_MAX_SIZE;

    while (text[0] < marker[length])
        length--;
    if (length > size || (length == 1 && text[0] >= 0x80))
        return 0;
    *code = (uint32_t)(text[0] - marker[length]);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3fU);
    }
    if (*code < least_code[length] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff))
        return 0;
    return length;
}

size_t utf8_encode(uint32_t code, uint8_t out[UTF8_MAX_SIZE])
{
    size_t length = UTF8_MAX_SIZE;

    while (code < least_code[length])
        length--;
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        out[i] = (uint8_t)(0x80 | (code & 0x3f));
    out[0] = (uint8_t)(marker[length] | code);
    return length;
}

size_t utf8_repair(const void *text, size_t size, char *out)
{
    static const char replacement[] = "\ufffd";
    char *end = out;

    for (size_t done = 0; done < size;) {
        const uint8_t *at = (const uint8_t *)text + done;
        size_t length = utf8_decode(at, size - done, &(uint32_t){ 0 });

        end = length > 0 ? mempcpy(end, at, length) : mempcpy(end, replacement, sizeof replacement - 1);
        done += length > 0 ? length : 1;
    }
    return (size_t)(end - out);
}
