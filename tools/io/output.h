/* The command's output. Whatever comes from a user, a token or a driver passes through here. */
#ifndef TOOLS_IO_OUTPUT_H
#define TOOLS_IO_OUTPUT_H

#include "common/cryptoki.h"

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One line on standard error, with control characters escaped. */
void output_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* To standard output, for a terminal. Up to OUTPUT_MAX_TEXT bytes. */
enum { OUTPUT_MAX_TEXT = 4096 };
void output_text(const void *text, size_t size);

/* The ending of a noun that follows this number. */
const char *output_plural(uint64_t count);

/* Indents the lines of a report, which the module has escaped, and says how many of count did not fit. */
void output_list(const char *lines, uint64_t count);

/* A JSON string of any bytes. Each byte of invalid UTF-8 becomes U+FFFD. NULL if memory runs out. */
json_t *output_json_string(const void *text, size_t size);

/* A whole number has no ".0", which a shell could not compare. Infinity and NAN become null. */
json_t *output_json_number(double value);

/* Prints a value with Jansson's flags, and releases it. NULL is reported as a lack of memory. */
MUST_CHECK bool output_json(json_t *value, size_t flags);

/* Writes everything, even to a non-blocking pipe. On failure it prints nothing, and errno says why. */
MUST_CHECK bool output_write(int descriptor, const void *data, size_t size);

/*
 * Asks before data is destroyed. The action completes "Really ...?". True at once with yes, which stands for
 * --yes. Otherwise standard input must be a terminal. A refusal is reported.
 */
MUST_CHECK bool output_confirm(bool yes, const char *action, ...) __attribute__((format(printf, 2, 3)));

#endif
