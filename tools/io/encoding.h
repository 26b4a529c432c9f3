/* Hex and base64. Hex goes through tables for speed, so it is for public values only. */
#ifndef TOOLS_IO_ENCODING_H
#define TOOLS_IO_ENCODING_H

#include <stddef.h>
#include <stdint.h>

enum encoding { ENCODING_BINARY, ENCODING_HEX, ENCODING_BASE64 };

#define ENCODED_SIZE(size) (2 * (size) + 4)

/* Needs room for ENCODED_SIZE, and returns the end of what it wrote. */
char *encoding_put(char *out, enum encoding encoding, const uint8_t *data, size_t size);

/* How many hex digits, of either case, a string starts with. */
size_t encoding_count_hex(const char *text);

/* The first 2 * size characters must be hex digits. */
void encoding_get_hex(uint8_t *out, const char *text, size_t size);

/* Padded, and without blanks. Returns the size, or 0 if the text is not base64 or needs more room. */
size_t encoding_get_base64(uint8_t *out, size_t room, const char *text);

/*
 * Decodes hex or else base64, and returns the size, or 0 if the text is neither or needs more room. A
 * signature is too long for its base64 to be all hex digits by chance.
 */
size_t encoding_get_signature(uint8_t *out, size_t room, const char *text);

#endif
