#include "tools/io/encoding.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#define PAIRS(high)                                                                                          \
    high "0" high "1" high "2" high "3" high "4" high "5" high "6" high "7" high "8" high "9" high "a" high  \
         "b" high "c" high "d" high "e" high "f"

/* clang-format off */
static const char hex_pairs[] =
    PAIRS("0") PAIRS("1") PAIRS("2") PAIRS("3") PAIRS("4") PAIRS("5") PAIRS("6") PAIRS("7")
    PAIRS("8") PAIRS("9") PAIRS("a") PAIRS("b") PAIRS("c") PAIRS("d") PAIRS("e") PAIRS("f");

/* One more than a digit's value, and 0 for any other character. */
static const uint8_t hex_values[256] = {
    ['0'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
    ['A'] = 11, 12, 13, 14, 15, 16,
    ['a'] = 11, 12, 13, 14, 15, 16,
};
/* clang-format on */

char *encoding_put(char *out, enum encoding encoding, const uint8_t *data, size_t size)
{
    if (encoding == ENCODING_BINARY)
        return mempcpy(out, data, size);
    if (encoding == ENCODING_BASE64)
        return out + EVP_EncodeBlock((uint8_t *)out, data, (int)size);
#pragma GCC unroll 8
    for (size_t i = 0; i < size; i++)
        memcpy(out + 2 * i, hex_pairs + 2 * (size_t)data[i], 2);
    return out + 2 * size;
}

size_t encoding_count_hex(const char *text)
{
    size_t count = 0;

    while (hex_values[(uint8_t)text[count]] != 0)
        count++;
    return count;
}

void encoding_get_hex(uint8_t *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        out[i] =
            (uint8_t)((hex_values[(uint8_t)text[2 * i]] - 1) * 16 + hex_values[(uint8_t)text[2 * i + 1]] - 1);
}

size_t encoding_get_base64(uint8_t *out, size_t room, const char *text)
{
    size_t length = strlen(text), padding = length - strcspn(text, "=");
    uint8_t last[3];

    if (length == 0 || length % 4 != 0 || length > INT_MAX || padding > 2 ||
        (padding > 0 && text[length - 1] != '=') || length / 4 * 3 - padding > room)
        return 0;
    /* OpenSSL writes bytes for the padding too, so the last group is decoded apart. */
    size_t size = length / 4 * 3 - sizeof(last);
    bool ok = EVP_DecodeBlock(out, (const uint8_t *)text, (int)length - 4) == (int)size &&
              EVP_DecodeBlock(last, (const uint8_t *)text + length - 4, 4) == (int)sizeof(last);
    if (ok)
        memcpy(out + size, last, sizeof(last) - padding);
    OPENSSL_cleanse(last, sizeof(last));
    return ok ? size + sizeof(last) - padding : 0;
}

size_t encoding_get_signature(uint8_t *out, size_t room, const char *text)
{
    size_t digits = encoding_count_hex(text);

    if (text[digits] != '\0')
        return encoding_get_base64(out, room, text);
    if (digits % 2 != 0 || digits / 2 > room)
        return 0;
    encoding_get_hex(out, text, digits / 2);
    return digits / 2;
}
