/* A bare secret key. Any bytes are one, so its type and its spelling are told to us and never guessed. */
#include "tools/keyfile/internal.h"

#include <string.h>

static bool decode_hex(char *text, struct buffer *out)
{
    size_t digits = 0, size = 0;
    const char *at = text + strspn(text, "\n");

    for (at += strncasecmp(at, "0x", 2) == 0 ? 2 : 0; *at != '\0'; at++) {
        if (strchr(" \t\n:", *at) == NULL)
            text[digits++] = *at;
    }
    text[digits] = '\0';
    return digits >= 2 && buffer_extend(out, digits / 2) != NULL &&
           OPENSSL_hexstr2buf_ex(out->data, out->size, &size, text, '\0');
}

static bool decode(struct keyfile *file, const struct buffer *bytes)
{
    struct buffer text = { 0 };
    bool hex = file->secret_format == KEYFILE_HEX;
    bool ok =
        keyfile_normalise(bytes, &text) && (hex ? decode_hex((char *)text.data, &file->secret)
                                                : keyfile_decode_base64((char *)text.data, &file->secret));

    buffer_clear(&text);
    return ok || keyfile_refuse(file, "not a key in %s", hex ? "hex" : "base64");
}

bool keyfile_read_secret(struct keyfile *file, const struct buffer *bytes)
{
    if (file->secret_format != KEYFILE_RAW)
        return decode(file, bytes);
    buffer_put(&file->secret, bytes->data, bytes->size);
    return !file->secret.failed || keyfile_refuse(file, "out of memory");
}
