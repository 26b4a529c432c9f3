#include "common/text.h"

#include "common/secret.h"
#include "common/utf8.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_SIZE = 64 * 1024, NO_UNIT = -1, BROKEN_UNIT = 0 };

enum encoding { ENCODING_UNKNOWN, ENCODING_UTF8, ENCODING_UTF16_LE, ENCODING_UTF16_BE };

struct text {
    int descriptor; /* -1 once there is no more to read */
    int error;
    const uint8_t *unread;
    size_t unread_size;
    enum encoding encoding;
    bool after_cr;
    bool in_bad_line;
    uint64_t number;
    size_t max_line;
    uint8_t chunk[CHUNK_SIZE];
    char line[];
};

struct text *text_from_descriptor(int descriptor, size_t max_line)
{
    struct text *text = max_line > INT32_MAX ? NULL : secret_alloc(sizeof(*text) + max_line + UTF8_MAX_SIZE);

    if (text != NULL) {
        text->descriptor = descriptor;
        text->unread = text->chunk;
        text->max_line = max_line;
    }
    return text;
}

struct text *text_from_memory(const void *data, size_t size, size_t max_line)
{
    struct text *text = text_from_descriptor(-1, max_line);

    if (text != NULL) {
        text->unread = data;
        text->unread_size = size;
    }
    return text;
}

void text_free(struct text *text)
{
    secret_free(text);
}

/* Whether that many bytes are unread, after reading more if need be. */
static bool text_has(struct text *text, size_t size)
{
    while (text->unread_size < size && text->descriptor >= 0) {
        text->unread = memmove(text->chunk, text->unread, text->unread_size);
        ssize_t got = read(text->descriptor, text->chunk + text->unread_size, CHUNK_SIZE - text->unread_size);

        if (got > 0) {
            text->unread_size += (size_t)got;
        } else if (got < 0 && errno == EAGAIN) { /* another program has left a shared pipe non-blocking */
            poll(&(struct pollfd){ .fd = text->descriptor, .events = POLLIN }, 1, -1);
        } else if (got == 0 || errno != EINTR) {
            text->error = got == 0 ? 0 : errno;
            text->descriptor = -1;
        }
    }
    return text->unread_size >= size;
}

/* Without a mark, UTF-16 shows by the zero half of its first character, if that is ASCII. */
static enum encoding text_detect(struct text *text)
{
    if (!text_has(text, 2))
        return ENCODING_UTF8;
    uint8_t first = text->unread[0];
    uint8_t second = text->unread[1];

    if ((first == 0xff && second == 0xfe) || (first != 0 && second == 0))
        return ENCODING_UTF16_LE;
    if ((first == 0xfe && second == 0xff) || (first == 0 && second != 0))
        return ENCODING_UTF16_BE;
    return ENCODING_UTF8;
}

static void text_skip(struct text *text, size_t size)
{
    text->unread += size;
    text->unread_size -= size;
}

static int32_t text_peek_utf16(struct text *text)
{
    size_t high = text->encoding == ENCODING_UTF16_LE;

    return text_has(text, 2) ? text->unread[high] << 8 | text->unread[1 - high] : NO_UNIT;
}

/* The next byte of UTF-8 or whole character of UTF-16. */
static int32_t text_next_unit(struct text *text)
{
    if (!text_has(text, 1))
        return NO_UNIT;
    if (text->encoding == ENCODING_UTF8) {
        text_skip(text, 1);
        return text->unread[-1];
    }

    int32_t first = text_peek_utf16(text);
    text_skip(text, first == NO_UNIT ? 1 : 2);
    if (first == NO_UNIT || first >> 10 == 0xdc00 >> 10)
        return BROKEN_UNIT;
    if (first >> 10 != 0xd800 >> 10)
        return first;

    int32_t second = text_peek_utf16(text);
    if (second < 0xdc00 || second > 0xdfff)
        return BROKEN_UNIT;
    text_skip(text, 2);
    return 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
}

/* As above, with every kind of line end as one LF. */
static int32_t text_next(struct text *text)
{
    int32_t unit = text_next_unit(text);

    if (unit == '\n' && text->after_cr)
        unit = text_next_unit(text);
    text->after_cr = unit == '\r';
    return text->after_cr ? '\n' : unit;
}

/* Copies the bytes of UTF-8 at hand that need no second look, up to room. Long lists are read this way. */
static size_t text_copy_plain(struct text *text, char *out, size_t room)
{
    const uint8_t *unread = text->unread;
    size_t most = text->unread_size < room ? text->unread_size : room, size = 0;

    while (size < most && unread[size] > '\r')
        size++;
    memcpy(out, unread, size);
    text_skip(text, size);
    return size;
}

/* Leaves the line, as it stands, in text->line. */
static enum text_status text_gather(struct text *text)
{
    size_t size = 0;
    int32_t unit;

    while ((unit = text_next(text)) != NO_UNIT && unit != '\n') {
        if (text->encoding == ENCODING_UTF8)
            text->line[size++] = (char)unit;
        else
            size += utf8_encode((uint32_t)unit, (uint8_t *)text->line + size);
        if (unit == BROKEN_UNIT)
            return TEXT_BINARY;
        if (size > text->max_line)
            return TEXT_TOO_LONG;
        if (text->encoding == ENCODING_UTF8)
            size += text_copy_plain(text, text->line + size, text->max_line - size);
    }
    text->line[size] = '\0';
    if (unit == NO_UNIT && text->error != 0) {
        errno = text->error;
        return TEXT_UNREADABLE;
    }
    return unit == NO_UNIT && size == 0 ? TEXT_END : TEXT_LINE;
}

enum text_status text_next_line(struct text *text, struct text_line *line)
{
    static const char mark[] = "\xef\xbb\xbf";

    if (text->encoding == ENCODING_UNKNOWN)
        text->encoding = text_detect(text);
    while (text->in_bad_line) {
        int32_t unit = text_next(text);
        text->in_bad_line = unit != NO_UNIT && unit != '\n';
    }

    enum text_status status = text_gather(text);
    text->in_bad_line = status == TEXT_BINARY || status == TEXT_TOO_LONG;
    if (status != TEXT_LINE)
        text->line[0] = '\0';

    /* A mark may start any line, since people join files with cat. */
    size_t start = strncmp(text->line, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    line->data = text_trim(text->line + start);
    line->size = strlen(line->data);
    line->number = ++text->number;
    return status;
}

/* Text copied from a web page or a word processor brings no-break, zero-width and ideographic spaces. */
static const char *const blanks[] = { " ", "\t", "\f", "\v", "\u00a0", "\u200b", "\u202f", "\u3000" };

size_t text_blank_size(const char *at)
{
    if (*at > ' ' && *at <= '~')
        return 0;
    for (size_t i = 0; i < sizeof(blanks) / sizeof(*blanks); i++) {
        if (strncmp(at, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    }
    return 0;
}

static size_t final_blank_size(const char *string, size_t size)
{
    for (size_t length = 1; length <= size && length < UTF8_MAX_SIZE; length++) {
        if (text_blank_size(string + size - length) == length)
            return length;
    }
    return 0;
}

char *text_trim(char *string)
{
    size_t size = strlen(string), blank;

    while ((blank = final_blank_size(string, size)) > 0)
        string[size -= blank] = '\0';
    while ((blank = text_blank_size(string)) > 0)
        string += blank;
    return string;
}
