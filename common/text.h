/*
 * Lines of text, ended by LF, CRLF, CR or nothing. UTF-16 with a byte-order mark becomes UTF-8, and any other
 * text is taken as it is. The input is streamed through a fixed amount of secret memory, so it may be a key.
 */
#ifndef COMMON_TEXT_H
#define COMMON_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TEXT_UTF8_MARK "\xef\xbb\xbf"

/* What to tell the user that a TEXT_BINARY line is. */
#define TEXT_BINARY_CAUSE "binary data, or UTF-16 without a byte-order mark"

struct text;

/* max_line bounds a line's bytes in UTF-8. The source is borrowed. NULL means that memory ran out. */
struct text *text_from_descriptor(int descriptor, size_t max_line);
struct text *text_from_memory(const void *data, size_t size, size_t max_line);

/* NULL is ignored. */
void text_free(struct text *text);

enum text_status {
    TEXT_LINE,
    TEXT_END,
    TEXT_TOO_LONG,   /* reported at the limit; the next call goes on after that line */
    TEXT_BINARY,     /* the line holds a NUL or broken UTF-16; the next call goes on after it */
    TEXT_UNREADABLE, /* errno says why */
};

struct text_line {
    char *data; /* terminated, without surrounding blanks; the caller may change it until the next call */
    size_t size;
    bool trimmed;    /* it had surrounding blanks */
    uint64_t number; /* from 1; set whatever the status */
};

/* Empty lines are returned too. Never waits for input beyond the end of the line. */
enum text_status text_next_line(struct text *text, struct text_line *line);

/* As read(2), but waits through signals, and on a pipe that another program has left non-blocking. */
ssize_t text_read(int descriptor, void *out, size_t room);

/* The bytes of the blank at this place in a string, or 0. Unicode's usual spaces count. */
size_t text_blank_size(const char *at);

/* Cuts the blanks from the end of a string, and returns its first character that is not one. */
char *text_trim(char *string);

#endif
