/* A template that owns its values, in secret memory. */
#ifndef TOOLS_TOKEN_TEMPLATE_H
#define TOOLS_TOKEN_TEMPLATE_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>

enum { TEMPLATE_MAX_ITEMS = 24 };

/* Start from { 0 }. A failure is sticky, so a run of calls needs one check at its end. */
struct template
{
    CK_ATTRIBUTE items[TEMPLATE_MAX_ITEMS];
    CK_ULONG count;
    bool failed;
};

/* Adds size zero bytes and returns them, or NULL. */
void *template_reserve(struct template *template, CK_ATTRIBUTE_TYPE type, size_t size);

void template_add(struct template *template, CK_ATTRIBUTE_TYPE type, const void *value, size_t size);
void template_add_bool(struct template *template, CK_ATTRIBUTE_TYPE type, bool value);
void template_add_number(struct template *template, CK_ATTRIBUTE_TYPE type, CK_ULONG value);

/* Starts a token object. A private or secret key is private and sensitive. */
void template_begin(struct template *template, CK_OBJECT_CLASS class);

struct labels;
void template_add_labels(struct template *template, const struct labels *labels);

/* What a new key may be used for, beyond the token's defaults. generate and import share these options. */
struct key_usage {
    bool extractable, wrap, derive;
};

/*
 * Says so if a key of that type has no such use. subject starts the message. Sets derive for a key that can
 * do nothing else.
 */
MUST_CHECK bool key_usage_check(struct key_usage *usage, CK_KEY_TYPE type, const char *subject);

/* For a public, private or secret key. */
void template_add_usage(struct template *template, const struct key_usage *usage, CK_OBJECT_CLASS class);

void template_clear(struct template *template);

#endif
