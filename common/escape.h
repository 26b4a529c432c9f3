/* Makes users' text safe to show. Letters of any script pass unchanged. */
#ifndef COMMON_ESCAPE_H
#define COMMON_ESCAPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* C0 and C1 controls, the line and paragraph separators, and the marks that reorder what follows them. */
bool escape_is_control(uint32_t code);

/* No text of this many bytes is cut short in a buffer of ESCAPED_SIZE. */
#define ESCAPED_SIZE(size) (4 * (size) + 1)

/*
 * Writes a terminated string of at most capacity bytes, cut between characters, and returns its length.
 * \xNN stands for each byte of a control character, a bidirectional override or bad UTF-8.
 */
size_t escape_terminal(char *out, size_t capacity, const void *text, size_t size);

#endif
