#include "tools/io/output.h"

#include "common/escape.h"
#include "common/text.h"
#include "common/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void output_error(const char *format, ...)
{
    char message[OUTPUT_MAX_TEXT];
    char escaped[ESCAPED_SIZE(OUTPUT_MAX_TEXT)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    escape_terminal(escaped, sizeof(escaped), message, strlen(message));
    fflush(stdout);
    fprintf(stderr, "gpuhsm: %s\n", escaped);
}

void output_text(const void *text, size_t size)
{
    char escaped[ESCAPED_SIZE(OUTPUT_MAX_TEXT)];

    escape_terminal(escaped, sizeof(escaped), text, size);
    fputs(escaped, stdout);
}

const char *output_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

void output_list(const char *lines, uint64_t count)
{
    uint64_t shown = 0;

    for (const char *end; (end = strchr(lines, '\n')) != NULL; lines = end + 1, shown++)
        printf("  %.*s\n", (int)(end - lines), lines);
    if (shown < count)
        printf("  and %" PRIu64 " more\n", count - shown);
    fflush(stdout);
}

json_t *output_json_string(const void *text, size_t size)
{
    char *valid = malloc(UTF8_REPAIRED_SIZE(size) + 1);
    json_t *string = valid != NULL ? json_stringn_nocheck(valid, utf8_repair(text, size, valid)) : NULL;

    free(valid);
    return string;
}

json_t *output_json_number(double value)
{
    if (!isfinite(value))
        return json_null();
    return value == trunc(value) && fabs(value) <= 1e15 ? json_integer((json_int_t)value) : json_real(value);
}

/* JSON may end on a terminal, but Jansson escapes either ASCII's controls alone or all that is not ASCII. */
static int print_json_part(const char *text, size_t size, void *unused)
{
    const char *plain = text, *end = text + size;

    (void)unused;
    for (const char *at = text; at < end;) {
        uint32_t code = (uint8_t)*at;
        size_t length = code < 0x80 ? 1 : utf8_decode((const uint8_t *)at, (size_t)(end - at), &code);

        if (length == 0)
            return -1;
        if (code > '~' && escape_is_control(code)) {
            printf("%.*s\\u%04X", (int)(at - plain), plain, code);
            plain = at + length;
        }
        at += length;
    }
    fwrite(plain, 1, (size_t)(end - plain), stdout);
    return 0;
}

bool output_json(json_t *value, size_t flags)
{
    bool ok = value != NULL && json_dump_callback(value, print_json_part, NULL, flags) == 0;

    json_decref(value);
    if (!ok)
        output_error("out of memory");
    return ok;
}

bool output_write(int descriptor, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, (const char *)data + done, size - done);

        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){ .fd = descriptor, .events = POLLOUT }, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool output_confirm(bool yes, const char *action, ...)
{
    char text[OUTPUT_MAX_TEXT], shown[ESCAPED_SIZE(OUTPUT_MAX_TEXT)], line[256] = "";
    va_list arguments;

    if (yes)
        return true;
    va_start(arguments, action);
    vsnprintf(text, sizeof(text), action, arguments);
    va_end(arguments);
    if (!isatty(STDIN_FILENO)) {
        output_error("no terminal to ask on; use --yes to %s", text);
        return false;
    }
    escape_terminal(shown, sizeof(shown), text, strlen(text));
    fflush(stdout);
    fprintf(stderr, "Really %s? [y/N] ", shown);
    if (fgets(line, sizeof(line), stdin) == NULL)
        fputc('\n', stderr);
    line[strcspn(line, "\r\n")] = '\0';

    const char *answer = text_trim(line);
    if (strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0)
        return true;
    output_error("nothing was changed");
    return false;
}
