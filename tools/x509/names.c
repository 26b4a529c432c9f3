#include "tools/x509/names.h"

#include "common/text.h"
#include "tools/io/output.h"

#include <openssl/err.h>
#include <stdbool.h>
#include <string.h>

enum { MAX_DNS_NAME = 253 };

static bool add_attribute(X509_NAME *name, const char *type, const char *value, bool joins)
{
    ASN1_OBJECT *object = OBJ_txt2obj(type, 0);

    if (object == NULL) {
        output_error("--subject: \"%s\" is no attribute; the usual ones are CN, O, OU, L, ST and C", type);
        return false;
    }
    ERR_clear_error();
    /* openssl too leaves out an attribute that has no value. */
    bool ok = value[0] == '\0' || X509_NAME_add_entry_by_OBJ(name, object, MBSTRING_UTF8,
                                                             (const uint8_t *)value, -1, -1, joins ? -1 : 0);
    if (!ok) {
        const char *limit = "", *reason = ERR_reason_error_string(ERR_peek_error_data(&limit, NULL));

        output_error("--subject: %s cannot be \"%.200s\": %s%s%s", type, value,
                     reason != NULL ? reason : "invalid", limit[0] != '\0' ? ", " : "", limit);
    }
    ASN1_OBJECT_free(object);
    return ok;
}

/* Removes the escapes in place. */
static bool add_attributes(X509_NAME *name, char *at)
{
    for (bool joins = false; *at != '\0';) {
        char *type = at, *value = at + strcspn(at, "="), *end;

        if (*value == '\0') {
            output_error("--subject: no = follows \"%s\"; in a value, write \\/ for / and \\+ for +", type);
            return false;
        }
        *value++ = '\0';
        for (at = end = value; *at != '\0' && *at != '/' && *at != '+'; *end++ = *at++) {
            if (*at == '\\' && *++at == '\0') {
                output_error("--subject ends in a backslash; write \\\\ for one");
                return false;
            }
        }
        char separator = *at;
        at += separator != '\0';
        *end = '\0';
        if (!add_attribute(name, type, value, joins))
            return false;
        joins = separator == '+' && (joins || value[0] != '\0');
    }
    return true;
}

X509_NAME *names_parse_subject(const char *text)
{
    X509_NAME *name = X509_NAME_new();
    char *copy = OPENSSL_strdup(text);
    bool ok = false;

    if (name == NULL || copy == NULL)
        output_error("out of memory");
    else if (text[0] != '/')
        output_error("--subject starts with a slash, as in /O=Example/CN=www.example.org");
    else if ((ok = add_attributes(name, copy + 1)) && !(ok = X509_NAME_entry_count(name) > 0))
        output_error("--subject needs a value, as in /CN=www.example.org");
    OPENSSL_free(copy);
    if (ok)
        return name;
    X509_NAME_free(name);
    return NULL;
}

/* The type of the name that the text starts with, or -1. */
static int find_kind(const char *text)
{
    static const char *const kinds[] = {
        [GEN_OTHERNAME] = "otherName:",
        [GEN_EMAIL] = "email:",
        [GEN_DNS] = "DNS:",
        [GEN_URI] = "URI:",
        [GEN_IPADD] = "IP:",
        [GEN_RID] = "RID:",
    };

    for (int kind = 0; kind <= GEN_RID; kind++) {
        if (kinds[kind] != NULL && strncasecmp(text, kinds[kind], strlen(kinds[kind])) == 0)
            return kind;
    }
    return -1;
}

static bool is_host_name(const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    const char *rest = name + (strncmp(name, "*.", 2) == 0 ? 2 : 0);
    size_t size = strlen(rest);

    return size > 0 && strlen(name) <= MAX_DNS_NAME && strspn(rest, allowed) == size && rest[0] != '.' &&
           rest[size - 1] != '.' && strstr(rest, "..") == NULL;
}

/* OpenSSL would put any bytes into these, and clients would then refuse the certificate. */
static const char *find_problem(int kind, const char *value)
{
    if (kind != GEN_DNS && kind != GEN_EMAIL && kind != GEN_URI)
        return NULL;
    for (const uint8_t *at = (const uint8_t *)value; *at != '\0'; at++) {
        if (*at > '~')
            return "it must be ASCII; write a domain in its xn-- form, which idn2 prints";
        if (*at <= ' ')
            return "it has a space or a control character";
    }
    if (kind == GEN_DNS && !is_host_name(value))
        return "it is no host name";
    if (kind == GEN_EMAIL && (strrchr(value, '@') == NULL || !is_host_name(strrchr(value, '@') + 1)))
        return "it is no mail address";
    return kind == GEN_URI && strchr(value, ':') == NULL ? "it has no scheme" : NULL;
}

static bool add_alternative(GENERAL_NAMES *names, char *text)
{
    int kind = find_kind(text);
    char *value = kind >= 0 ? text_trim(strchr(text, ':') + 1) : NULL;
    const char *problem = kind >= 0 ? find_problem(kind, value)
                                    : "it must start with DNS:, IP:, email:, URI:, RID: or otherName:";
    GENERAL_NAME *name = problem == NULL ? a2i_GENERAL_NAME(NULL, NULL, NULL, kind, value, 0) : NULL;

    if (name != NULL && sk_GENERAL_NAME_push(names, name) > 0)
        return true;
    output_error("--san cannot be \"%.300s\": %s", text, problem != NULL ? problem : "it is malformed");
    GENERAL_NAME_free(name);
    return false;
}

/* A comma ends a name only before the next one, so a URI may have commas. */
static bool add_alternatives(GENERAL_NAMES *names, char *list)
{
    for (char *at = list; (at = strchr(at, ',')) != NULL; at++) {
        if (find_kind(at + 1 + strspn(at + 1, " ")) < 0)
            continue;
        *at = '\0';
        if (!add_alternative(names, text_trim(list)))
            return false;
        list = at + 1;
    }
    return add_alternative(names, text_trim(list));
}

GENERAL_NAMES *names_parse_alternatives(const char *const *lists)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool ok = names != NULL, had_memory = ok;

    for (; ok && *lists != NULL; lists++) {
        char *copy = OPENSSL_strdup(*lists);

        ok = (had_memory = copy != NULL) && add_alternatives(names, copy);
        OPENSSL_free(copy);
    }
    if (ok)
        return names;
    if (!had_memory)
        output_error("out of memory");
    GENERAL_NAMES_free(names);
    return NULL;
}
