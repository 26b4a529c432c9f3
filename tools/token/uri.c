#include "tools/token/uri.h"

#include "tools/io/output.h"
#include "tools/token/module.h"

#include <stdio.h>
#include <string.h>

#define SCHEME "pkcs11:"

enum { MAX_ENCODED = 3 * URI_MAX_SIZE };

const char *uri_type_name(CK_OBJECT_CLASS class)
{
    static const char *const names[] = {
        [CKO_DATA] = "data",           [CKO_CERTIFICATE] = "cert",      [CKO_PUBLIC_KEY] = "public",
        [CKO_PRIVATE_KEY] = "private", [CKO_SECRET_KEY] = "secret-key",
    };

    return class < sizeof(names) / sizeof(*names) ? names[class] : NULL;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

bool uri_recognise(const char *text)
{
    return starts_with(text, SCHEME);
}

/* Also after a mistyped separator, but not in a label such as "spin-values". */
static bool has_pin_value(const char *text)
{
    for (const char *at = text; (at = strcasestr(at + 1, "pin-value")) != NULL;) {
        if (strchr(":;?& ", at[-1]) != NULL || starts_with(at, "pin-value="))
            return true;
    }
    return false;
}

/* p11-kit would drop raw white space, and ignore the rest of the path after an empty attribute. */
static void normalise(char out[MAX_ENCODED], const char *text)
{
    const char *path = text + strlen(SCHEME), *query = strchrnul(path, '?');

    out = stpcpy(out, SCHEME);
    for (const char *at = path; *at != '\0'; at++) {
        if ((unsigned char)*at <= ' ')
            out += snprintf(out, 4, "%%%02X", (unsigned char)*at);
        else if (*at != ';' || at > query || (at > path && at[-1] != ';'))
            *out++ = *at;
    }
    *out = '\0';
}

/* p11-kit would match an empty slot-id, and padded text that starts with a NUL or ends in a space. */
static bool matches_nothing(const char *attribute, const char *value)
{
    size_t size = strlen(value);

    if (starts_with(attribute, "object=") || starts_with(attribute, "id=") || starts_with(attribute, "pin"))
        return false;
    return strcmp(attribute, "slot-id=") == 0 || starts_with(value, "%00") ||
           (size >= 3 && strcmp(value + size - 3, "%20") == 0);
}

static bool parse(const char *text, P11KitUri *uri)
{
    int result = p11_kit_uri_parse(text, P11_KIT_URI_FOR_ANY, uri);

    if (result == P11_KIT_URI_BAD_ENCODING)
        output_error("in a URI, two hex digits must follow each %%");
    else if (result != P11_KIT_URI_OK)
        output_error("cannot read the URI: %s", p11_kit_uri_message(result));
    return result == P11_KIT_URI_OK;
}

/* Each attribute of the path is first parsed alone, because p11-kit does not say which one it refuses. */
static bool parse_checked(const char *text, P11KitUri *uri)
{
    const char *end = strchrnul(text, '?');
    char alone[MAX_ENCODED] = SCHEME, *attribute = alone + strlen(SCHEME);
    bool impossible = false;

    for (const char *at = text + strlen(SCHEME); at < end; at += strlen(attribute) + 1) {
        snprintf(attribute, sizeof(alone) - strlen(SCHEME), "%.*s", (int)strcspn(at, ";?"), at);
        if (!parse(alone, uri))
            return false;
        int name_size = (int)strcspn(attribute, "=");
        if (p11_kit_uri_any_unrecognized(uri)) {
            if (starts_with(attribute, "type="))
                output_error("the URI's type is none of private, public, cert, secret-key and data");
            else
                output_error("the URI's \"%.*s\" is an unknown attribute, or too long", name_size, at);
            return false;
        }
        for (const char *later = at; (later = strchrnul(later, ';')) < end;) {
            if (strncmp(++later, at, (size_t)name_size + 1) == 0) {
                output_error("the URI gives \"%.*s\" twice", name_size, at);
                return false;
            }
        }
        impossible |= matches_nothing(attribute, attribute + name_size + 1);
    }
    if (!parse(text, uri))
        return false;
    p11_kit_uri_set_unrecognized(uri, impossible);
    return true;
}

P11KitUri *uri_parse(const char *text)
{
    char normalised[MAX_ENCODED];
    P11KitUri *uri = NULL;

    if (!uri_recognise(text) || strlen(text) >= URI_MAX_SIZE) {
        output_error("a URI starts with \"" SCHEME "\" and has fewer than %d bytes", URI_MAX_SIZE);
    } else if (has_pin_value(text)) {
        output_error("a URI must not hold pin-value, since other users can see arguments; "
                     "use pin-source, --pin-file or GPUHSM_PIN");
    } else if ((uri = p11_kit_uri_new()) == NULL) {
        output_error("out of memory");
    } else {
        normalise(normalised, text);
        if (parse_checked(normalised, uri))
            return uri;
    }
    p11_kit_uri_free(uri);
    return NULL;
}

static void pad(CK_UTF8CHAR *text, size_t size)
{
    size_t used = module_text_size(text, size);

    memset(text + used, ' ', size - used);
}

/* Some programs and modules pad with NULs, which p11-kit takes for part of the text. */
static CK_TOKEN_INFO padded_with_spaces(CK_TOKEN_INFO token)
{
    pad(token.label, sizeof(token.label));
    pad(token.manufacturerID, sizeof(token.manufacturerID));
    pad(token.model, sizeof(token.model));
    pad(token.serialNumber, sizeof(token.serialNumber));
    return token;
}

bool uri_matches_token(const P11KitUri *uri, const CK_TOKEN_INFO *token)
{
    CK_TOKEN_INFO padded = padded_with_spaces(*token);

    return p11_kit_uri_match_token_info(uri, &padded);
}

const char *uri_pin_file(const P11KitUri *uri)
{
    const char *source = p11_kit_uri_get_pin_source(uri);

    if (source == NULL || !starts_with(source, "file:"))
        return source;
    return source + strlen(starts_with(source, "file://localhost/") ? "file://localhost" : "file:");
}

char *uri_format(const CK_TOKEN_INFO *token, CK_ATTRIBUTE *attributes, size_t count)
{
    P11KitUri *uri = p11_kit_uri_new();
    char *text = NULL;
    bool ok = uri != NULL;

    for (size_t i = 0; ok && i < count; i++)
        ok =
            attributes[i].ulValueLen == 0 || p11_kit_uri_set_attribute(uri, &attributes[i]) == P11_KIT_URI_OK;
    if (ok) {
        *p11_kit_uri_get_token_info(uri) = padded_with_spaces(*token);
        p11_kit_uri_format(uri, P11_KIT_URI_FOR_OBJECT_ON_TOKEN, &text);
    }
    p11_kit_uri_free(uri);
    return text;
}
