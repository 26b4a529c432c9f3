#include "tools/io/output.h"

#include "common/escape.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

void output_json(const void *text, size_t size)
{
    char escaped[ESCAPED_SIZE(OUTPUT_MAX_TEXT)];

    escape_json(escaped, sizeof(escaped), text, size);
    printf("\"%s\"", escaped);
}
