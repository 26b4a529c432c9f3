#include "tools/token/uri.h"

#include "tools/io/output.h"
#include "tools/token/module.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char scheme[] = "pkcs11:";
static const char pin_value[] = "pin-value";

static const char *const field_names[URI_FIELDS] = {
    [URI_LIBRARY_MANUFACTURER] = "library-manufacturer",
    [URI_LIBRARY_DESCRIPTION] = "library-description",
    [URI_LIBRARY_VERSION] = "library-version",
    [URI_SLOT_MANUFACTURER] = "slot-manufacturer",
    [URI_SLOT_DESCRIPTION] = "slot-description",
    [URI_SLOT_ID] = "slot-id",
    [URI_MODEL] = "model",
    [URI_MANUFACTURER] = "manufacturer",
    [URI_SERIAL] = "serial",
    [URI_TOKEN] = "token",
    [URI_ID] = "id",
    [URI_OBJECT] = "object",
    [URI_TYPE] = "type",
    [URI_PIN_SOURCE] = "pin-source",
};

static const char *const type_names[] = {
    [CKO_DATA] = "data",           [CKO_CERTIFICATE] = "cert",      [CKO_PUBLIC_KEY] = "public",
    [CKO_PRIVATE_KEY] = "private", [CKO_SECRET_KEY] = "secret-key",
};

const char *uri_type_name(CK_OBJECT_CLASS class)
{
    return class < sizeof(type_names) / sizeof(*type_names) ? type_names[class] : NULL;
}

bool uri_recognise(const char *text)
{
    return strncasecmp(text, scheme, strlen(scheme)) == 0;
}

/* In place. Characters that the RFC wants encoded, such as spaces, are taken as they stand. */
static bool decode(char *text, struct uri_value *value)
{
    char *out = text;

    for (const char *in = text; *in != '\0'; in++) {
        if (*in != '%') {
            *out++ = *in;
            continue;
        }
        if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
            return false;
        *out++ = (char)strtoul((char[]){ in[1], in[2], '\0' }, NULL, 16);
        in += 2;
    }
    *out = '\0';
    *value = (struct uri_value){ text, (size_t)(out - text) };
    return true;
}

static bool parse_attribute(struct uri *uri, char *name, bool in_query)
{
    char *value = strchr(name, '=');
    size_t field = 0;

    if (value == NULL) {
        output_error("the URI has \"%s\" where NAME=VALUE belongs", name);
        return false;
    }
    *value++ = '\0';
    /* Section 2.3: a query attribute that is not understood, module-path for one, is ignored. */
    if (in_query && strcmp(name, field_names[URI_PIN_SOURCE]) != 0)
        return true;
    while (field < URI_FIELDS && strcmp(name, field_names[field]) != 0)
        field++;
    if (field == URI_FIELDS)
        output_error("the URI has the unknown attribute \"%s\"", name);
    else if (uri->values[field].data != NULL)
        output_error("the URI gives \"%s\" twice", name);
    else if (!decode(value, &uri->values[field]))
        output_error("in the URI's \"%s\", two hex digits must follow each %%", name);
    else
        return true;
    return false;
}

static bool parse_attributes(struct uri *uri, char *text, bool in_query)
{
    for (char *attribute; (attribute = strsep(&text, in_query ? "&" : ";")) != NULL;) {
        if (*attribute != '\0' && !parse_attribute(uri, attribute, in_query))
            return false;
    }
    return true;
}

static bool parse_type(struct uri *uri)
{
    const char *type = uri->values[URI_TYPE].data;

    if (type == NULL)
        return true;
    for (CK_OBJECT_CLASS known = 0; uri_type_name(known) != NULL; known++) {
        uri->class = known;
        if (strcmp(type, uri_type_name(known)) == 0)
            return true;
    }
    output_error("the URI's type \"%s\" is none of private, public, cert, secret-key and data", type);
    return false;
}

bool uri_parse(struct uri *uri, const char *text)
{
    struct uri_value *source = &uri->values[URI_PIN_SOURCE];

    memset(uri, 0, sizeof(*uri));
    if (strcasestr(text, pin_value) != NULL) {
        output_error("a URI must not hold pin-value, since other users can see arguments; "
                     "use pin-source, --pin-file or GPUHSM_PIN");
        return false;
    }
    if (!uri_recognise(text) || strlen(text) >= URI_MAX_SIZE) {
        output_error("a URI starts with \"%s\" and has fewer than %d bytes", scheme, URI_MAX_SIZE);
        return false;
    }
    snprintf(uri->storage, sizeof(uri->storage), "%s", text + strlen(scheme));
    char *query = uri->storage;
    char *path = strsep(&query, "?");
    if (!parse_attributes(uri, path, false) || !parse_attributes(uri, query, true))
        return false;
    if (source->data != NULL && strncmp(source->data, "file:", strlen("file:")) == 0) {
        source->data += strlen("file:");
        source->size -= strlen("file:");
    }
    return parse_type(uri);
}

bool uri_matches(const struct uri *uri, enum uri_field field, const CK_UTF8CHAR *text, size_t size)
{
    const struct uri_value *value = &uri->values[field];

    return value->data == NULL ||
           (value->size == module_text_size(text, size) && memcmp(value->data, text, value->size) == 0);
}

/* A label such as "spin-values" would otherwise give a URI that uri_parse refuses. */
static bool starts_with_pin_value(const unsigned char *text, size_t size)
{
    return size >= strlen(pin_value) && strncasecmp((const char *)text, pin_value, strlen(pin_value)) == 0;
}

static void print_attribute(FILE *stream, enum uri_field field, const unsigned char *value, size_t size)
{
    fprintf(stream, "%s%s=", field == URI_MODEL ? scheme : ";", field_names[field]);
    for (size_t i = 0; i < size; i++) {
        bool unreserved = value[i] != '\0' && (isalnum(value[i]) || strchr("-._~", value[i]) != NULL);
        bool plain = unreserved && field != URI_ID && !starts_with_pin_value(value + i, size - i);

        fprintf(stream, plain ? "%c" : "%%%02X", value[i]);
    }
}

static void print_padded(FILE *stream, enum uri_field field, const CK_UTF8CHAR *text, size_t size)
{
    print_attribute(stream, field, text, module_text_size(text, size));
}

void uri_print(FILE *stream, const CK_TOKEN_INFO *token, const struct uri_object *object)
{
    print_padded(stream, URI_MODEL, token->model, sizeof(token->model));
    print_padded(stream, URI_MANUFACTURER, token->manufacturerID, sizeof(token->manufacturerID));
    print_padded(stream, URI_SERIAL, token->serialNumber, sizeof(token->serialNumber));
    print_padded(stream, URI_TOKEN, token->label, sizeof(token->label));
    if (object == NULL)
        return;
    if (object->id_size > 0)
        print_attribute(stream, URI_ID, object->id, object->id_size);
    if (object->label_size > 0)
        print_attribute(stream, URI_OBJECT, object->label, object->label_size);
    if (uri_type_name(object->class) != NULL)
        fprintf(stream, ";%s=%s", field_names[URI_TYPE], uri_type_name(object->class));
}
