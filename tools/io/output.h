/* The command's output. Whatever comes from a user, a token or a driver passes through here. */
#ifndef TOOLS_IO_OUTPUT_H
#define TOOLS_IO_OUTPUT_H

#include <stddef.h>

/* One line on standard error, with control characters escaped. */
void output_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* To standard output: for a terminal, or as a JSON string with its quotes. Up to OUTPUT_MAX_TEXT bytes. */
enum { OUTPUT_MAX_TEXT = 4096 };
void output_text(const void *text, size_t size);
void output_json(const void *text, size_t size);

#endif
