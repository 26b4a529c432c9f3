#include "tools/io/confirm.h"

#include "common/escape.h"
#include "common/text.h"
#include "tools/io/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool confirm(bool yes, const char *action, ...)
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
