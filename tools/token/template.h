/* A template that owns its values, in secret memory. */
#ifndef TOOLS_TOKEN_TEMPLATE_H
#define TOOLS_TOKEN_TEMPLATE_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>

enum { BLUEPRINT_MAX_ITEMS = 24 };

/* Start from { 0 }. A failure is sticky, so a run of calls needs one check at its end. */
struct blueprint {
    CK_ATTRIBUTE items[BLUEPRINT_MAX_ITEMS];
    CK_ULONG count;
    bool failed;
};

/* Adds size zero bytes and returns them, or NULL. */
void *blueprint_reserve(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, size_t size);

void blueprint_add(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, const void *value, size_t size);
void blueprint_add_bool(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, bool value);
void blueprint_add_number(struct blueprint *blueprint, CK_ATTRIBUTE_TYPE type, CK_ULONG value);

/* Starts a token object. A private or secret key is private and sensitive. */
void blueprint_begin(struct blueprint *blueprint, CK_OBJECT_CLASS class);

struct names;
void blueprint_add_names(struct blueprint *blueprint, const struct names *names);

void blueprint_clear(struct blueprint *blueprint);

#endif
