/* What a new key may be used for, beyond the token's defaults. generate and import share these options. */
#ifndef TOOLS_TOKEN_KEY_USAGE_H
#define TOOLS_TOKEN_KEY_USAGE_H

#include "tools/token/template.h"

struct key_usage {
    bool extractable, wrap, derive;
};

/* Says so if a key of that type has no such use. subject starts the message. */
MUST_CHECK bool key_usage_check(const struct key_usage *usage, CK_KEY_TYPE type, const char *subject);

/* For a public, private or secret key. */
void key_usage_add(const struct key_usage *usage, struct template *template, CK_OBJECT_CLASS class);

#endif
