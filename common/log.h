/* Diagnostics on standard error. Nothing is printed unless GPUHSM_LOG asks for it. Never pass a secret. */
#ifndef COMMON_LOG_H
#define COMMON_LOG_H

#include <stddef.h>

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_ERROR, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

void log_set_level(enum log_level level);

/* Writes one line, with control characters escaped. Safe in any thread; leaves errno alone. */
void log_write(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Whatever the level, also appends this thread's errors to a string, as far as they fit. NULL ends that. */
void log_capture(char *text, size_t room);

/* Empties that string, if there is one. */
void log_restart_capture(void);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Says why a call fails and yields its code: return fail(CKR_DATA_LEN_RANGE, "%zu bytes are too many", n); */
#define fail(rv, ...) (log_error(__VA_ARGS__), (rv))

#endif
