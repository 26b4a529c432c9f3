#include "common/escape.h"

#include "common/utf8.h"

#include <stdio.h>
#include <string.h>

bool escape_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

size_t escape_terminal(char *out, size_t capacity, const void *text, size_t size)
{
    size_t length = 0;

    out[0] = '\0';
    for (size_t done = 0; done < size;) {
        const uint8_t *at = (const uint8_t *)text + done;
        char piece[sizeof "\\x00"] = "";
        uint32_t code = 0;
        size_t taken = utf8_decode(at, size - done, &code);

        if (taken == 0 || escape_is_control(code)) {
            snprintf(piece, sizeof piece, "\\x%02x", at[0]);
            taken = 1;
        } else {
            memcpy(piece, at, taken);
        }
        size_t piece_length = strlen(piece);
        if (piece_length >= capacity - length)
            break;
        memcpy(out + length, piece, piece_length + 1);
        length += piece_length;
        done += taken;
    }
    return length;
}
