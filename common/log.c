#include "common/log.h"

#include "common/escape.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Under PIPE_BUF, so that lines from several threads or processes never mix. */
enum { MAX_LINE_SIZE = 1024 };

static _Atomic enum log_level threshold = LOG_LEVEL_OFF;

void log_set_level(enum log_level level)
{
    atomic_store_explicit(&threshold, level, memory_order_relaxed);
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = { "", "error", "info", "debug" };
    char message[MAX_LINE_SIZE];
    char line[MAX_LINE_SIZE];
    va_list arguments;

    if (level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;
    int saved_errno = errno;

    va_start(arguments, format);
    if (vsnprintf(message, sizeof(message), format, arguments) < 0)
        message[0] = '\0';
    va_end(arguments);

    size_t size = (size_t)snprintf(line, sizeof(line), "gpuhsm: %s: ", labels[level]);
    size += escape_terminal(line + size, sizeof(line) - size, message, strlen(message));
    line[size++] = '\n';

    /* Not stdio: the stream, its buffer and its lock are the host's. */
    while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}
