/* PKCS#11 URIs (RFC 7512), read and written by p11-kit. Failures are reported here. */
#ifndef TOOLS_TOKEN_URI_H
#define TOOLS_TOKEN_URI_H

#include "common/cryptoki.h"

#include <p11-kit/uri.h>
#include <stdbool.h>
#include <stddef.h>

enum { URI_MAX_SIZE = 8192 };

/* Whether the text starts with the scheme, and so is no label. */
bool uri_recognise(const char *text);

/*
 * For p11_kit_uri_free, or NULL. Refuses unknown and repeated attributes, and pin-value, since other users
 * can see a command's arguments. No message shows a PIN.
 */
P11KitUri *uri_parse(const char *text);

bool uri_matches_token(const P11KitUri *uri, const CK_TOKEN_INFO *token);

/* The path that pin-source names, or NULL. */
const char *uri_pin_file(const P11KitUri *uri);

/* The value of "type" for a class, or NULL if the RFC has none. */
const char *uri_type_name(CK_OBJECT_CLASS class);

/* The URI of a token, or with attributes of an object, for the caller to free. NULL if memory runs out. */
char *uri_format(const CK_TOKEN_INFO *token, CK_ATTRIBUTE *attributes, size_t count);

#endif
