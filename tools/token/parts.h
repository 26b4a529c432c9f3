/* The objects that make up one key: its two halves and its certificates. */
#ifndef TOOLS_TOKEN_PARTS_H
#define TOOLS_TOKEN_PARTS_H

#include "tools/token/target.h"

/* Whether two objects are one, or have one public key. */
bool parts_share_key(const struct target *target, CK_OBJECT_HANDLE one, CK_OBJECT_HANDLE other);

/*
 * The object, and those that share its key and its id. Other programs give a certificate an id of its own, so
 * one that shares the key and the label counts too. As target_search gives them.
 */
CK_OBJECT_HANDLE *parts_find(const struct target *target, CK_OBJECT_HANDLE object, size_t *count);

bool parts_include(const CK_OBJECT_HANDLE *parts, size_t count, CK_OBJECT_HANDLE object);

#endif
