#include "common/escape.h"

#include "common/utf8.h"

#include <stdio.h>
#include <string.h>

enum { PIECE_SIZE = 8 };

/* Writes the form of the text's first character to piece, and returns how many bytes that stands for. */
typedef size_t piece_writer(const uint8_t *text, size_t size, char piece[PIECE_SIZE]);

bool escape_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static size_t terminal_piece(const uint8_t *text, size_t size, char piece[PIECE_SIZE])
{
    uint32_t code = 0;
    size_t length = utf8_decode(text, size, &code);

    if (length == 0 || escape_is_control(code)) {
        snprintf(piece, PIECE_SIZE, "\\x%02x", text[0]);
        return 1;
    }
    memcpy(piece, text, length);
    return length;
}

static size_t json_piece(const uint8_t *text, size_t size, char piece[PIECE_SIZE])
{
    uint32_t code = 0;
    size_t length = utf8_decode(text, size, &code);

    if (length == 0 || escape_is_control(code))
        snprintf(piece, PIECE_SIZE, "\\u%04x", length == 0 ? 0xfffd : code & 0xffff);
    else if (code == '"' || code == '\\')
        snprintf(piece, PIECE_SIZE, "\\%c", text[0]);
    else
        memcpy(piece, text, length);
    return length == 0 ? 1 : length;
}

static size_t escape(piece_writer *write_piece, char *out, size_t capacity, const uint8_t *text, size_t size)
{
    size_t length = 0;

    out[0] = '\0';
    for (size_t done = 0; done < size;) {
        char piece[PIECE_SIZE] = { 0 };

        done += write_piece(text + done, size - done, piece);
        size_t piece_length = strlen(piece);
        if (piece_length >= capacity - length)
            break;
        memcpy(out + length, piece, piece_length + 1);
        length += piece_length;
    }
    return length;
}

size_t escape_terminal(char *out, size_t capacity, const void *text, size_t size)
{
    return escape(terminal_piece, out, capacity, text, size);
}

size_t escape_json(char *out, size_t capacity, const void *text, size_t size)
{
    return escape(json_piece, out, capacity, text, size);
}
