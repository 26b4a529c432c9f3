/*
 * PEM (RFC 7468) as editors, shells and mail leave it. OpenSSL's own reader wants clean lines, so the armour
 * comes off here, and OpenSSL decodes what is inside.
 */
#include "tools/keyfile/internal.h"

#include "common/text.h"

#include <openssl/evp.h>
#include <string.h>

#define DASHES "-----"
#define BEGIN DASHES "BEGIN "
#define END DASHES "END "

enum { MAX_LABEL = 64 };

/* A line of PEM, or PEM as a string of JSON or of the shell, with its line ends written as escapes. */
static void put_line(struct buffer *text, const char *line)
{
    for (const char *at = line; *at != '\0'; at++) {
        if (at[0] == '\\' && (at[1] == 'n' || at[1] == 'r')) {
            buffer_put_u8(text, '\n');
            at++;
        } else if (at[0] != '\\' || at[1] != '/') {
            buffer_put_u8(text, (uint8_t)*at);
        }
    }
    buffer_put_u8(text, '\n');
}

bool keyfile_normalise(const struct buffer *bytes, struct buffer *text)
{
    struct text *lines = text_from_memory(bytes->data, bytes->size, 2 * bytes->size);
    struct text_line line;
    enum text_status status;

    if (lines == NULL)
        return false;
    while ((status = text_next_line(lines, &line)) != TEXT_END) {
        /* A binary line spoils a block that it stands in, and nothing else. */
        if (line.data[0] != '#')
            put_line(text, status == TEXT_LINE ? line.data : "?");
    }
    text_free(lines);
    buffer_put_u8(text, '\0');
    return !text->failed;
}

bool keyfile_decode_base64(const char *text, struct buffer *out)
{
    struct buffer digits = { 0 };

    for (const char *at = text; *at != '\0';) {
        size_t blank = *at == '\n' ? 1 : text_blank_size(at);
        if (blank == 0)
            buffer_put_u8(&digits, (uint8_t)*at);
        at += blank > 0 ? blank : 1;
    }
    bool ok = !digits.failed && digits.size > 0 && digits.size % 4 == 0 &&
              buffer_extend(out, digits.size / 4 * 3) != NULL &&
              EVP_DecodeBlock(out->data, digits.data, (int)digits.size) == (int)out->size;
    for (size_t i = 1; ok && i <= 2 && digits.data[digits.size - i] == '='; i++)
        out->size--;
    buffer_clear(&digits);
    return ok;
}

/* Moves the lines with a colon, which no base64 has, to headers. Returns the rest of the body. */
static char *take_headers(char *body, struct buffer *headers)
{
    for (char *line = body + strspn(body, "\n"); *line != '\0'; line += strspn(line, "\n")) {
        size_t size = strcspn(line, "\n");
        if (memchr(line, ':', size) == NULL)
            break;
        buffer_put(headers, line, size);
        buffer_put_u8(headers, '\n');
        body = line += size;
    }
    buffer_put_u8(headers, '\0');
    return body;
}

/* A label never says what we import, but it names what we do not. */
static const char *name_foreign_block(const char *label)
{
    if (strstr(label, "OPENSSH") != NULL)
        return "a key in OpenSSH's format; convert a copy of an RSA or ECDSA one with ssh-keygen -p -m PKCS8";
    if (strstr(label, "PGP") != NULL)
        return "OpenPGP data";
    if (strstr(label, "PARAMETERS") != NULL)
        return "parameters without a key";
    return NULL;
}

static bool read_block(struct keyfile *file, const char *label, char *body)
{
    struct buffer headers = { 0 }, der = { 0 };
    const char *foreign = name_foreign_block(label);
    bool ok;

    /* Passing over a key would import its certificate alone and call that success. */
    if (foreign != NULL && strstr(label, "KEY") != NULL)
        return keyfile_refuse(file, "cannot import %s", foreign);
    if (foreign != NULL) {
        file->passed_over = foreign;
        return true;
    }
    if (!keyfile_decode_base64(take_headers(body, &headers), &der) || headers.failed)
        ok = keyfile_refuse(file, "the block \"%s\" is damaged: it is not valid base64", label);
    else if (strstr((char *)headers.data, "ENCRYPTED") != NULL)
        ok = keyfile_read_enciphered(file, (char *)headers.data, &der);
    else
        ok = keyfile_read_der(file, der.data, der.size);
    buffer_clear(&headers);
    buffer_clear(&der);
    return ok;
}

/* Blocks need not start a line: cat joins files that lack their last newline. */
static bool read_blocks(struct keyfile *file, char *text, bool *found)
{
    for (;;) {
        char *begin = strstr(text, BEGIN), *end = strstr(text, END);
        if (end != NULL && (begin == NULL || end < begin))
            return keyfile_refuse(file, "truncated: a PEM block has lost its BEGIN line");
        if (begin == NULL)
            return strstr(text, DASHES "B") == NULL ||
                   keyfile_refuse(file, "truncated or damaged in a BEGIN line");

        char *label = begin + strlen(BEGIN);
        size_t label_size = strcspn(label, "-\n");
        char *body = label + label_size + strspn(label + label_size, "-");
        if (end == NULL || end < body || label_size > MAX_LABEL || strstr(body, DASHES) != end)
            return keyfile_refuse(file, "truncated: the block \"%.*s\" has no END line",
                                  (int)(label_size < MAX_LABEL ? label_size : MAX_LABEL), label);
        label[label_size] = *end = '\0';
        *found = true;
        if (!read_block(file, label, body))
            return false;
        text = end + strlen(END);
    }
}

/* Joining files can put DER or UTF-16 beside plain PEM, where it would pass for text around the blocks. */
static bool is_mixed(const struct buffer *bytes)
{
    size_t size = bytes->size;

    while (size > 0 && bytes->data[size - 1] <= ' ')
        size--;
    return memmem(bytes->data, size, BEGIN, strlen(BEGIN)) != NULL && memchr(bytes->data, '\0', size) != NULL;
}

/* Whatever has become of the line's dashes, which word processors replace. */
static bool begins_a_private_key(const char *text)
{
    static const char words[] = "PRIVATE KEY";

    for (const char *at = text; (at = strstr(at, "BEGIN ")) != NULL; at++) {
        if (memmem(at, strnlen(at, MAX_LABEL), words, strlen(words)) != NULL)
            return true;
    }
    return false;
}

/* A key that is overlooked would let its certificate be imported alone, and that be called success. */
static bool read_pem(struct keyfile *file, char *text, bool *found)
{
    bool has_key = begins_a_private_key(text);

    return read_blocks(file, text, found) &&
           (file->is_private || !has_key ||
            keyfile_refuse(file,
                           "the private key's BEGIN and END lines need five plain hyphens at each end"));
}

bool keyfile_read_text(struct keyfile *file, const struct buffer *bytes, bool *found)
{
    struct buffer text = { 0 }, inner = { 0 };

    if (is_mixed(bytes))
        return keyfile_refuse(file, "mixes plain PEM with UTF-16 or binary data; import each part by itself");
    bool ok = keyfile_normalise(bytes, &text) ? read_pem(file, (char *)text.data, found)
                                              : keyfile_refuse(file, "out of memory");

    /* Secret stores hand out whole files in base64. Each round shrinks the text, which ends the recursion. */
    if (ok && !*found && keyfile_decode_base64((char *)text.data, &inner) && inner.size > 0) {
        buffer_clear(&text);
        *found = keyfile_looks_like_der(inner.data, inner.size);
        ok = *found ? keyfile_read_der(file, inner.data, inner.size) : keyfile_read_text(file, &inner, found);
    }
    buffer_clear(&text);
    buffer_clear(&inner);
    return ok;
}
