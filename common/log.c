#include "common/log.h"

#include "common/escape.h"
#include "common/threads.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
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

/* The flag keeps the module from thread-local memory, for the reason given in common/quota.c. */
static atomic_bool any_capture;
static _Thread_local struct {
    char *text;
    size_t room;
} capture;

void log_capture(char *text, size_t room)
{
    if (!any_capture)
        any_capture = true;
    capture.text = text;
    capture.room = room;
}

void log_restart_capture(void)
{
    if (any_capture && capture.text != NULL)
        capture.text[0] = '\0';
}

static void add_to_capture(const char *message)
{
    size_t used = strlen(capture.text);

    snprintf(capture.text + used, capture.room - used, "%s%s", used > 0 ? "; " : "", message);
}

static void print(enum log_level level, const char *message)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    static const char *const labels[] = { "", "error", "info", "debug" };
    char line[MAX_LINE_SIZE];

    size_t size = (size_t)snprintf(line, sizeof(line), "gpuhsm: %s: ", labels[level]);
    size += escape_terminal(line + size, sizeof(line) - size, message, strlen(message));
    line[size++] = '\n';

    /* Not stdio: the stream, its buffer and its lock are the host's. */
    while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR)
        continue;
}

void log_write(enum log_level level, const char *format, ...)
{
    bool printed = level <= atomic_load_explicit(&threshold, memory_order_relaxed);
    bool captured = level == LOG_LEVEL_ERROR && any_capture && capture.text != NULL;
    char message[MAX_LINE_SIZE];
    va_list arguments;

    if (!printed && !captured)
        return;
    int saved_errno = errno;

    va_start(arguments, format);
    if (vsnprintf(message, sizeof(message), format, arguments) < 0)
        message[0] = '\0';
    va_end(arguments);

    if (captured)
        add_to_capture(message);
    if (printed)
        print(level, message);
    errno = saved_errno;
}
