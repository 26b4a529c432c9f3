/*
 * Keys as text: PEM (RFC 7468), base64 and hex, and the choice among the other formats. PEM_read_bio takes no
 * block that is indented, on one line or in JSON, and skips a damaged one in silence, so they are found here.
 */
#include "tools/keyfile/internal.h"

#include "common/text.h"
#include "tools/io/encoding.h"

#include <string.h>

#define DASHES "-----"
#define BEGIN DASHES "BEGIN "
#define END DASHES "END "

enum { MAX_LABEL = 64 };

/* Those of JSON or the shell. A JWK keeps them for its parser. */
static void remove_escapes(char *text)
{
    if (strstr(text, "\"kty\"") != NULL && strstr(text, BEGIN) == NULL)
        return;
    for (const char *at = text; *at != '\0'; at++) {
        bool line_end = at[0] == '\\' && (at[1] == 'n' || at[1] == 'r');

        at += line_end || (at[0] == '\\' && at[1] == '/');
        *text++ = (char)(line_end ? '\n' : *at);
    }
    *text = '\0';
}

/* Leaves a string with LF line ends, without comments and escapes. */
static bool read_text(const struct keyfile *file, const struct buffer *bytes, struct buffer *text)
{
    struct text *lines = text_from_memory(bytes->data, bytes->size, 2 * bytes->size);
    enum text_status status = TEXT_UNREADABLE;
    struct text_line line;

    while (lines != NULL && (status = text_next_line(lines, &line)) != TEXT_END &&
           status != TEXT_UNREADABLE) {
        if (line.data[0] == '#')
            continue;
        /* A binary line spoils a block that it stands in, and nothing else. */
        const char *kept = status == TEXT_LINE ? line.data : "?";
        buffer_put(text, kept, strlen(kept));
        buffer_put_u8(text, '\n');
    }
    buffer_put_u8(text, '\0');
    bool ok = (status == TEXT_END && !text->failed) || keyfile_refuse(file, "cannot decode the text: %m");
    text_free(lines);
    if (ok)
        remove_escapes((char *)text->data);
    return ok;
}

bool keyfile_decode_base64(const char *text, size_t size, struct buffer *out)
{
    struct buffer digits = { 0 };
    size_t decoded = 0;

    for (size_t at = 0; at < size;) {
        size_t blank = text[at] == '\n' ? 1 : text_blank_size(text + at);
        if (blank == 0)
            buffer_put_u8(&digits, (uint8_t)text[at]);
        at += blank > 0 ? blank : 1;
    }
    buffer_put_u8(&digits, '\0');
    if (!digits.failed && buffer_reserve(out, digits.size))
        decoded = encoding_get_base64(out->data + out->size, digits.size, (char *)digits.data);
    out->size += decoded;
    buffer_clear(&digits);
    return decoded > 0;
}

static bool decode_base64(const char *text, struct buffer *out)
{
    return keyfile_decode_base64(text, strlen(text), out);
}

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

/* DER decides for itself what it is, whatever the label. */
static bool read_block(struct keyfile *file, const char *label, char *body)
{
    const char *foreign = strstr(label, "PGP") != NULL          ? "OpenPGP data"
                          : strstr(label, "PARAMETERS") != NULL ? "parameters without a key"
                                                                : NULL;

    if (foreign != NULL) {
        file->skipped = foreign;
        /* Skipping a key would import its certificate alone, and report success. */
        return strstr(label, "KEY") == NULL || keyfile_refuse(file, "cannot import %s", foreign);
    }

    /* The headers are the first lines with a colon, which base64 lacks. */
    struct buffer headers = { 0 }, der = { 0 };
    for (size_t size; body += strspn(body, "\n"), memchr(body, ':', size = strcspn(body, "\n"));
         body += size) {
        buffer_put(&headers, body, size);
        buffer_put_u8(&headers, '\n');
    }
    buffer_put_u8(&headers, '\0');

    bool ok, is_der = true;
    if (headers.failed || !decode_base64(body, &der))
        ok = keyfile_refuse(file, "the block \"%s\" is damaged: it is not valid base64", label);
    else if (strstr(label, "OPENSSH") != NULL)
        ok = keyfile_read_openssh(file, &der);
    else if (strstr((char *)headers.data, "ENCRYPTED") != NULL)
        ok = keyfile_read_encrypted_pem(file, (char *)headers.data, &der);
    else
        ok = keyfile_read_der(file, &der, &is_der);
    buffer_clear(&headers);
    buffer_clear(&der);
    return ok && (is_der || keyfile_refuse(file, "the block \"%s\" is " KEYFILE_DAMAGED, label));
}

/* Blocks need not start a line: cat joins files that lack their last newline. */
static bool read_pem(struct keyfile *file, char *text)
{
    bool names_key = false;

    /* Word processors replace the dashes, and a key that is overlooked would leave its certificate alone. */
    for (const char *at = text; (at = strstr(at, "BEGIN ")) != NULL; at++)
        names_key |= memmem(at, strnlen(at, MAX_LABEL), "PRIVATE KEY", strlen("PRIVATE KEY")) != NULL;
    for (;;) {
        char *begin = strstr(text, BEGIN), *end = strstr(text, END);
        if (end != NULL && (begin == NULL || end < begin))
            return keyfile_refuse(file, "truncated: a PEM block has lost its BEGIN line");
        if (begin == NULL)
            break;

        char *label = begin + strlen(BEGIN);
        size_t label_size = strcspn(label, "-\n");
        char *body = label + label_size + strspn(label + label_size, "-");
        if (end == NULL || end < body || label_size > MAX_LABEL || strstr(body, DASHES) != end)
            return keyfile_refuse(file, "truncated: the block \"%.*s\" has no END line",
                                  (int)(label_size < MAX_LABEL ? label_size : MAX_LABEL), label);
        label[label_size] = *end = '\0';
        if (!read_block(file, label, body))
            return false;
        text = end + strlen(END);
    }
    if (strstr(text, DASHES "B") != NULL)
        return keyfile_refuse(file, "truncated or damaged in a BEGIN line");
    return file->is_private || !names_key ||
           keyfile_refuse(file, "the private key's BEGIN and END lines need five plain hyphens at each end");
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Lines of a type, the key and a comment. Every such key starts with the length of its type's name. */
static bool read_openssh_lines(struct keyfile *file, const char *text)
{
    bool ok = true;

    for (const char *at = text; ok && (at = strstr(at, " AAAA")) != NULL; at += strcspn(at, "\n")) {
        struct buffer key = { 0 };

        ok = keyfile_decode_base64(at + 1, strcspn(at + 1, " \t\n"), &key)
                 ? keyfile_read_openssh_public(file, &key)
                 : keyfile_refuse(file, "the OpenSSH public key is truncated or damaged");
        buffer_clear(&key);
    }
    return ok;
}

static bool has_other_private_key(const char *text)
{
    return strstr(text, "PuTTY-User-Key-File") != NULL || strstr(text, "Private-key-format:") != NULL ||
           strstr(text, "<InverseQ>") != NULL ||
           (strstr(text, "\"kty\"") != NULL && strstr(text, "\"d\"") != NULL);
}

static bool read_any_text(struct keyfile *file, char *text)
{
    text += strspn(text, "\n");
    if (strstr(text, BEGIN) != NULL) {
        /* Overlooking that key would import its certificate alone, and report success. */
        bool has_other = has_other_private_key(text);

        return read_pem(file, text) &&
               (file->is_private || !has_other ||
                keyfile_refuse(file, "mixes PEM with a key in another format; import each part by itself"));
    }
    if (strstr(text, "PuTTY-User-Key-File") != NULL || strstr(text, "BEGIN SSH2 ENCRYPTED") != NULL)
        return keyfile_refuse(file, "cannot import a key of PuTTY or ssh.com; convert it with "
                                    "puttygen FILE -O private-openssh -o NEW");
    if (strstr(text, "BEGIN SSH2 PUBLIC") != NULL)
        return keyfile_refuse(file,
                              "cannot import an SSH2 public key; convert it with ssh-keygen -i -f FILE");
    if (strstr(text, "\"kty\"") != NULL)
        return keyfile_read_jwk(file, text);
    if (strstr(text, "Private-key-format:") != NULL)
        return keyfile_read_dnssec(file, text);
    if (strstr(text, "<RSAKeyValue") != NULL)
        return keyfile_read_xml(file, text);
    if (starts_with(text, "ssh-") || starts_with(text, "ecdsa-sha2-") || starts_with(text, "sk-"))
        return read_openssh_lines(file, text);
    if (strstr(text, "DNSKEY") != NULL)
        file->skipped = "a DNSKEY record; import the DNSSEC key's .private file";
    return read_pem(file, text);
}

static bool has_magic(const struct buffer *bytes, size_t offset, const char *magic)
{
    return bytes->size > offset + strlen(magic) && memcmp(bytes->data + offset, magic, strlen(magic)) == 0;
}

bool keyfile_decode(struct keyfile *file, const struct buffer *bytes)
{
    enum { BLOB_HEADER_SIZE = 8 };
    struct buffer text = { 0 }, inner = { 0 };
    size_t size = bytes->size;

    if (has_magic(bytes, 0, KEYFILE_OPENSSH_MAGIC))
        return keyfile_read_openssh(file, bytes);
    if (has_magic(bytes, 0, "\x1e\xf1\xb5\xb0"))
        return keyfile_read_pvk(file, bytes);
    /* CryptoAPI's PRIVATEKEYBLOB, as in .NET's .snk files. */
    if (has_magic(bytes, 0, "\x07\x02") && has_magic(bytes, BLOB_HEADER_SIZE, "RSA2"))
        return keyfile_add_key(file, keyfile_decode_as("MSBLOB", bytes->data, size, EVP_PKEY_KEYPAIR), true);
    bool is_der, ok = keyfile_read_der(file, bytes, &is_der);
    if (!ok || is_der)
        return ok;
    /* Joined files can have DER or UTF-16 beside PEM, where it would pass for text around the blocks. */
    while (size > 0 && bytes->data[size - 1] <= ' ')
        size--;
    if (memmem(bytes->data, size, BEGIN, strlen(BEGIN)) != NULL && memchr(bytes->data, '\0', size) != NULL)
        return keyfile_refuse(file, "mixes plain PEM with UTF-16 or binary data; import each part by itself");

    /* Secret stores hand out whole files in base64. Each round shrinks the text, which ends the recursion. */
    ok = read_text(file, bytes, &text);
    if (ok && decode_base64((char *)text.data, &inner)) {
        buffer_clear(&text);
        ok = keyfile_decode(file, &inner);
    } else if (ok) {
        ok = read_any_text(file, (char *)text.data);
    }
    buffer_clear(&text);
    buffer_clear(&inner);
    return ok;
}

bool keyfile_decode_secret(struct keyfile *file, const struct buffer *bytes)
{
    struct buffer text = { 0 };
    bool hex = file->secret_format == KEYFILE_HEX, ok = read_text(file, bytes, &text);

    if (ok && !(hex ? decode_hex((char *)text.data, &file->secret)
                    : decode_base64((char *)text.data, &file->secret)))
        ok = keyfile_refuse(file, "not a key in %s%s", hex ? "hex" : "base64", keyfile_utf16_hint(bytes));
    buffer_clear(&text);
    return ok;
}
