#include "common/text.h"

#include "common/secret.h"
#include "common/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { CHUNK_SIZE = 64 * 1024, WIDE_CHARACTERS = 256 };

struct text {
    int descriptor; /* -1 for memory, and once there is no more to read */
    int error;
    const char *memory;
    size_t memory_size;
    iconv_t converter; /* NULL unless the text is UTF-16 */
    char *input;       /* in chunk: read, but not yet decoded */
    size_t input_size;
    const char *next, *end; /* decoded, but not yet in a line; a NUL stands at end */
    bool after_cr, in_bad_line;
    uint64_t number;
    size_t max_line;
    wchar_t wide[WIDE_CHARACTERS];
    char decoded[WIDE_CHARACTERS * UTF8_MAX_SIZE + 1];
    char chunk[CHUNK_SIZE + 1];
    char line[];
};

struct text *text_from_descriptor(int descriptor, size_t max_line)
{
    struct text *text = max_line > INT32_MAX ? NULL : secret_alloc(sizeof(*text) + max_line + 1);

    if (text != NULL) {
        text->descriptor = descriptor;
        text->input = text->chunk;
        text->max_line = max_line;
    }
    return text;
}

struct text *text_from_memory(const void *data, size_t size, size_t max_line)
{
    struct text *text = text_from_descriptor(-1, max_line);

    if (text != NULL) {
        text->memory = data;
        text->memory_size = size;
    }
    return text;
}

void text_free(struct text *text)
{
    if (text != NULL && text->converter != NULL)
        iconv_close(text->converter);
    secret_free(text);
}

ssize_t text_read(int descriptor, void *out, size_t room)
{
    ssize_t got;

    while ((got = read(descriptor, out, room)) < 0 && (errno == EINTR || errno == EAGAIN))
        poll(&(struct pollfd){ .fd = descriptor, .events = POLLIN }, 1, -1);
    return got;
}

/* Whether there are that many bytes of input, after reading more if need be. */
static bool has_input(struct text *text, size_t size)
{
    while (text->input_size < size && (text->descriptor >= 0 || text->memory_size > 0)) {
        char *out = text->chunk + text->input_size;
        size_t room = CHUNK_SIZE - text->input_size;
        ssize_t got = (ssize_t)MIN(room, text->memory_size);

        text->input = memmove(text->chunk, text->input, text->input_size);
        if (got > 0) {
            memcpy(out, text->memory, (size_t)got);
            text->memory += got;
            text->memory_size -= (size_t)got;
        } else if ((got = text_read(text->descriptor, out, room)) <= 0) {
            text->error = got == 0 ? 0 : errno;
            text->descriptor = -1;
            break;
        }
        text->input_size += (size_t)got;
        out[got] = '\0';
    }
    return text->input_size >= size;
}

/* The target is wchar_t: on its way to UTF-8, glibc would copy the text to a buffer that it never wipes. */
static bool open_converter(struct text *text)
{
    bool little = has_input(text, 2) && memcmp(text->input, "\xff\xfe", 2) == 0;

    if (!little && strncmp(text->input, "\xfe\xff", 2) != 0)
        return true;
    iconv_t converter = iconv_open("WCHAR_T", little ? "UTF-16LE" : "UTF-16BE");
    text->converter = (intptr_t)converter == -1 ? NULL : converter;
    return text->converter != NULL;
}

/* Decodes some UTF-16, and returns its size in UTF-8. What is no character becomes a NUL. */
static size_t convert(struct text *text)
{
    char *out = (char *)text->wide;
    size_t room = sizeof(text->wide), size = 0;

    iconv(text->converter, &text->input, &text->input_size, &out, &room);
    for (const wchar_t *at = text->wide; (const char *)at < out; at++)
        size += utf8_encode((uint32_t)*at, (uint8_t *)text->decoded + size);
    if (size == 0 && !(errno == EINVAL && has_input(text, text->input_size + 1))) {
        size_t skipped = MIN(text->input_size, 2);

        text->input += skipped;
        text->input_size -= skipped;
        text->decoded[size++] = '\0';
    }
    text->decoded[size] = '\0';
    return size;
}

/* Whether there is a next byte. */
static bool fill(struct text *text)
{
    while (text->next == text->end && has_input(text, 1)) {
        if (text->converter != NULL) {
            text->next = text->decoded;
            text->end = text->next + convert(text);
        } else {
            text->next = text->input;
            text->end = text->next + text->input_size;
            text->input_size = 0;
        }
    }
    return text->next != text->end;
}

/* Leaves the line in text->line, untrimmed. */
static enum text_status read_line(struct text *text)
{
    size_t size = 0;

    while (fill(text)) {
        text->next += text->after_cr && *text->next == '\n';
        text->after_cr = false;

        const char *start = text->next;
        size_t length = strcspn(start, "\r\n");
        text->next += length;
        if (!text->in_bad_line) {
            if (length > text->max_line - size)
                return TEXT_TOO_LONG;
            memcpy(text->line + size, start, length);
            text->line[size += length] = '\0';
        }
        if (text->next == text->end)
            continue;

        char stop = *text->next++;
        text->after_cr = stop == '\r';
        if (!text->in_bad_line)
            return stop == '\0' ? TEXT_BINARY : TEXT_LINE;
        text->in_bad_line = stop == '\0';
    }
    if (text->error == 0)
        return size == 0 ? TEXT_END : TEXT_LINE;
    errno = text->error;
    return TEXT_UNREADABLE;
}

enum text_status text_next_line(struct text *text, struct text_line *line)
{
    enum text_status status = text->number > 0 || open_converter(text) ? read_line(text) : TEXT_UNREADABLE;

    text->in_bad_line = status == TEXT_BINARY || status == TEXT_TOO_LONG;
    if (status != TEXT_LINE)
        text->line[0] = '\0';

    /* A mark may start any line, since people join files with cat. */
    size_t mark =
        strncmp(text->line, TEXT_UTF8_MARK, strlen(TEXT_UTF8_MARK)) == 0 ? strlen(TEXT_UTF8_MARK) : 0;
    size_t whole = strlen(text->line + mark);
    line->data = text_trim(text->line + mark);
    line->size = strlen(line->data);
    line->trimmed = line->size < whole;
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
