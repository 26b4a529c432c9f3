/* One UTF-8 character at a time (RFC 3629). */
#ifndef COMMON_UTF8_H
#define COMMON_UTF8_H

#include <stddef.h>
#include <stdint.h>

enum { UTF8_MAX_SIZE = 4 };

/* Returns the length of the first character of a text that is not empty, or 0 if it is malformed. */
size_t utf8_decode(const uint8_t *text, size_t size, uint32_t *code);

/* Returns the number of bytes written. code is at most 0x10ffff. */
size_t utf8_encode(uint32_t code, uint8_t out[UTF8_MAX_SIZE]);

#define UTF8_REPAIRED_SIZE(size) (3 * (size))

/* Copies text with U+FFFD for each byte that is malformed. Returns the copy's size, and adds no terminator.
 */
size_t utf8_repair(const void *text, size_t size, char *out);

#endif
