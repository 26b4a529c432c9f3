#include "daemon/network/names.h"

#include "common/text.h"

#include <argz.h>
#include <ctype.h>
#include <openssl/x509.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"

enum { FINGERPRINT_SIZE = 32 };

/* False if it has none, or several, or one that a rule or a log could take for another. */
static bool get_common_name(const X509 *certificate, char name[NAMES_SIZE])
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    uint8_t *text = NULL;
    if (at < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, at) >= 0)
        return false;
    int size = ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
    bool plain = size > 0 && snprintf(name, NAMES_SIZE, NAMES_CN "%.*s", size, text) < NAMES_SIZE;
    for (int i = 0; plain && i < size; i++)
        plain = !iscntrl(text[i]);
    OPENSSL_free(text);
    return plain;
}

bool names_read_peer(const X509 *certificate, const char *address, struct peer *peer)
{
    char name[NAMES_SIZE], fingerprint[NAMES_SIZE] = NAMES_SHA256;
    uint8_t digest[FINGERPRINT_SIZE];
    *peer = (struct peer){ .uid = (uid_t)-1, .is_remote = true };
    snprintf(peer->origin, sizeof peer->origin, "%s", address);
    if (!X509_digest(certificate, EVP_sha256(), digest, NULL))
        return false;
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(fingerprint + strlen(NAMES_SHA256) + 2 * i, 3, "%02x", digest[i]);
    return (!get_common_name(certificate, name) || argz_add(&peer->names, &peer->names_size, name) == 0) &&
           argz_add(&peer->names, &peer->names_size, fingerprint) == 0;
}

const char *names_fingerprint(const struct peer *peer)
{
    return peer->names + peer->names_size - 1 - 2 * (size_t)FINGERPRINT_SIZE;
}

/* ---- Rules */

/* The length of "WORD = ", in any case and with or without the blanks, or 0. */
static size_t match(const char *text, const char *word)
{
    size_t size = strlen(word);
    if (strncasecmp(text, word, size) != 0)
        return 0;
    size += strspn(text + size, BLANKS);
    return text[size] == '=' ? size + 1 + strspn(text + size + 1, BLANKS) : 0;
}

/* The second is how openssl x509 -fingerprint prints it. */
static size_t match_sha256(const char *text)
{
    return match(text, "sha256") + match(text, "sha256 fingerprint");
}

bool names_is_remote(const char *text)
{
    return match(text, "cn") || match_sha256(text);
}

static const char *parse_fingerprint(char **text, char name[NAMES_SIZE])
{
    static const char *const fault = "is no fingerprint, which has 64 hexadecimal digits";
    char *digits = stpcpy(name, NAMES_SHA256);
    for (size_t i = 0; i < FINGERPRINT_SIZE; i++) {
        *text += i > 0 && **text == ':';
        for (int half = 0; half < 2; half++, ++*text) {
            if (!isxdigit((uint8_t) * *text))
                return fault;
            *digits++ = (char)tolower((uint8_t) * *text);
        }
    }
    *digits = '\0';
    return strchr(",:" BLANKS, **text) ? NULL : fault;
}

/* It may have blanks, so only a comma or the colon ends it. */
static const char *parse_common_name(char **text, char name[NAMES_SIZE])
{
    int size = (int)strcspn(*text, ",:");
    bool fits = snprintf(name, NAMES_SIZE, NAMES_CN "%.*s", size, *text) < NAMES_SIZE;
    const char *value = text_trim(name + strlen(NAMES_CN));
    *text += size;
    if (!fits || value[0] == '\0' || value != name + strlen(NAMES_CN))
        return "is no common name";
    if (strpbrk(value, "=\"\\"))
        return "has more than a common name; put commas between peers, and use sha256= for an unusual name";
    return NULL;
}

const char *names_parse(char **text, char name[NAMES_SIZE])
{
    size_t cn = match(*text, "cn");
    *text += cn + match_sha256(*text);
    return cn ? parse_common_name(text, name) : parse_fingerprint(text, name);
}
