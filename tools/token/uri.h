/* PKCS#11 URIs (RFC 7512), in and out. Failures are reported here. */
#ifndef TOOLS_TOKEN_URI_H
#define TOOLS_TOKEN_URI_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stdio.h>

enum uri_field {
    URI_LIBRARY_MANUFACTURER,
    URI_LIBRARY_DESCRIPTION,
    URI_LIBRARY_VERSION,
    URI_SLOT_MANUFACTURER,
    URI_SLOT_DESCRIPTION,
    URI_SLOT_ID,
    URI_MODEL,
    URI_MANUFACTURER,
    URI_SERIAL,
    URI_TOKEN,
    URI_ID,
    URI_OBJECT,
    URI_TYPE,
    URI_PIN_SOURCE, /* as a path, without "file:" */
    URI_FIELDS
};

enum { URI_MAX_SIZE = 8192 };

/* Start from { 0 }, which matches everything. The values point into the structure, so do not copy it. */
struct uri {
    struct uri_value {
        const char *data; /* decoded and terminated; NULL if absent */
        size_t size;
    } values[URI_FIELDS];
    CK_OBJECT_CLASS class; /* if URI_TYPE is present */
    char storage[URI_MAX_SIZE];
};

/* Whether the text starts with the scheme, and so is no label. */
bool uri_recognise(const char *text);

/* Refuses pin-value, since other users can see a command's arguments. No message shows a PIN. */
MUST_CHECK bool uri_parse(struct uri *uri, const char *text);

/* Whether the field is absent or equals this blank-padded PKCS#11 string. */
bool uri_matches(const struct uri *uri, enum uri_field field, const CK_UTF8CHAR *text, size_t size);

/* The value of "type" for a class, or NULL if the RFC has none. */
const char *uri_type_name(CK_OBJECT_CLASS class);

struct uri_object {
    CK_OBJECT_CLASS class;
    const void *label, *id;
    size_t label_size, id_size;
};

/* The URI of a token, or with object of one of its objects. It is ASCII that JSON needs no escape for. */
void uri_print(FILE *stream, const CK_TOKEN_INFO *token, const struct uri_object *object);

#endif
