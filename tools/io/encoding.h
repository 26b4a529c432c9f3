/* Digests and signatures as text. They are public, so tables may be indexed by them. */
#ifndef TOOLS_SIGN_ENCODING_H
#define TOOLS_SIGN_ENCODING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum encoding { ENCODING_BINARY, ENCODING_HEX, ENCODING_BASE64 };

/* Needs room for 2 * size + 4 bytes, and returns the end of what it wrote. */
char *encoding_put(char *out, enum encoding encoding, const uint8_t *data, size_t size);

/* How many hex digits, of either case, a string starts with. */
size_t encoding_count_hex(const char *text);

/* The first 2 * size characters must be hex digits. */
void encoding_get_hex(uint8_t *out, const char *text, size_t size);

/*
 * Decodes hex or else base64, and returns the size, or 0 if the text is neither or needs more room. A
 * signature is too long for its base64 to be all hex digits by chance.
 */
size_t encoding_get_signature(uint8_t *out, size_t room, const char *text);

#endif
