#include "tools/sign/digests.h"

#include "common/text.h"
#include "tools/io/encoding.h"

#include <string.h>

static const char blanks[] = " \t";

/* Ends the first word, and returns what follows its blanks. */
static char *cut_word(char *text)
{
    char *end = text;

    while ((*end > ' ' && *end <= '~') || (*end != '\0' && text_blank_size(end) == 0))
        end++;
    char *rest = end;
    for (size_t blank; (blank = text_blank_size(rest)) > 0;)
        rest += blank;
    *end = '\0';
    return rest;
}

static bool parse_digest(const struct signer *signer, const char *text, struct item *item)
{
    const struct hash *hash = signer->hash;

    if (text[0] == '0' && (text[1] == 'x' || text[1] == 'X'))
        text += 2;
    size_t digits = encoding_count_hex(text);
    if (text[digits] != '\0')
        return item_fail(item, "the line does not start with a digest in hex");
    if (digits != 2 * hash->size) {
        const struct hash *likely = digits % 2 == 0 ? hash_of_size(digits / 2) : NULL;

        return item_fail(item, "the digest has %zu hex digits, but %s has %zu%s%s", digits, hash->name,
                         2 * hash->size, likely != NULL ? "; try --hash " : "",
                         likely != NULL ? likely->name : "");
    }
    memcpy(item->input, signer->prefix, sizeof(signer->prefix));
    encoding_get_hex(item->input + signer->prefix_size, text, hash->size);
    return true;
}

/* "SHA256 (name) = digest" from sha256sum --tag, or "SHA2-256(name)= digest" from openssl dgst. */
static bool parse_tagged(const struct signer *signer, char *line, struct item *item)
{
    char *open = strchr(line, '('), *close = strrchr(line, ')');

    if (open == NULL || close == NULL || close < open || close[1 + strspn(close + 1, blanks)] != '=')
        return false;
    *open = *close = '\0';
    /* Before version 3, OpenSSL names no hash for its standard input. */
    if (open != line && hash_find(text_trim(line)) != signer->hash)
        item_fail(item, "the line names a hash other than %s", signer->hash->name);
    else if (parse_digest(signer, text_trim(strchr(close + 1, '=') + 1), item))
        item_set_name(item, open + 1);
    return true;
}

static bool parse_signature(const struct signer *signer, const char *text, struct item *item)
{
    if (text[0] == '\0')
        return item_fail(item, "no signature follows the digest");
    item->signature_size = (uint32_t)encoding_get_signature(item->signature, signer->signature_room, text);
    return item->signature_size > 0 ||
           item_fail(item, "the signature is not hex or base64 of at most %zu bytes", signer->signature_room);
}

void digests_parse(const struct signer *signer, char *line, struct item *item)
{
    /* sha256sum starts a line with a backslash if it has escaped the name. */
    line += line[0] == '\\';
    /* No hash's name starts with a hex digit and goes on with another, as a digest does. */
    if (!signer->verifies && line[0] != '0' && encoding_count_hex(line) < 2 &&
        parse_tagged(signer, line, item))
        return;

    char *rest = cut_word(line);
    if (!parse_digest(signer, line, item))
        return;
    if (signer->verifies) {
        const char *signature = rest;

        rest = cut_word(rest);
        if (!parse_signature(signer, signature, item))
            return;
    } else if (rest[0] == '*' && rest == line + strlen(line) + 1) {
        rest++; /* sha256sum's mark for binary mode */
    }
    item_set_name(item, rest);
}
