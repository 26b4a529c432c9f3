/* A list of attributes: the form of an object in memory.
 * A list has no lock; const calls may run in parallel. */
#ifndef STORE_ATTRS_H
#define STORE_ATTRS_H

#include "common/cryptoki.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    ATTRS_MAX_COUNT = 256,           /* attributes in one list */
    ATTRS_MAX_VALUE_SIZE = 16 << 20, /* bytes in one value */
};

/* The kind says how a value is made portable on disk. In memory, values are as PKCS#11 passes them. */
enum attr_kind {
    ATTR_BYTES,    /* also CK_BBOOL, CK_DATE and text */
    ATTR_ULONGS,   /* one CK_ULONG, or an array of them such as CKA_ALLOWED_MECHANISMS */
    ATTR_TEMPLATE, /* a nested list, such as CKA_WRAP_TEMPLATE */
};

struct attrs;

struct attr {
    CK_ATTRIBUTE_TYPE type;
    enum attr_kind kind;
    bool secret;          /* lives in secret memory and is always sealed on disk */
    bool withheld;        /* a secret that was read without the token's key: it exists, but size is 0 */
    size_t size;          /* 0 for a template */
    unsigned char *value; /* aligned for any type; NULL when size is 0 */
    struct attrs *nested; /* for a template, otherwise NULL */
};

/* { 0 } is the empty list. Items are sorted by type, each type once. Any change moves them. */
struct attrs {
    struct attr *items;
    size_t count;
};

/*
 * The setters copy the value, add or replace the attribute, and change nothing on failure:
 * CKR_HOST_MEMORY, CKR_TEMPLATE_INCONSISTENT for too many attributes, or CKR_ATTRIBUTE_VALUE_INVALID for a
 * value that is too long, is not whole CK_ULONGs, or is a template that holds a template or a secret.
 */
MUST_CHECK CK_RV attrs_set_bytes(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *value, size_t size);
MUST_CHECK CK_RV attrs_set_secret(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *value, size_t size);
MUST_CHECK CK_RV attrs_set_bool(struct attrs *list, CK_ATTRIBUTE_TYPE type, bool value);
MUST_CHECK CK_RV attrs_set_ulong(struct attrs *list, CK_ATTRIBUTE_TYPE type, CK_ULONG value);
/* size is in bytes, and values need not be aligned. */
MUST_CHECK CK_RV attrs_set_ulongs(struct attrs *list, CK_ATTRIBUTE_TYPE type, const void *values,
                                  size_t size);
MUST_CHECK CK_RV attrs_set_template(struct attrs *list, CK_ATTRIBUTE_TYPE type, const struct attrs *nested);
/* Copies an attribute of any kind, from this list or another. */
MUST_CHECK CK_RV attrs_set(struct attrs *list, const struct attr *attr);

/* NULL when absent. */
const struct attr *attrs_find(const struct attrs *list, CK_ATTRIBUTE_TYPE type);
/* These yield the fallback when the attribute is absent or has another size. */
bool attrs_get_bool(const struct attrs *list, CK_ATTRIBUTE_TYPE type, bool fallback);
CK_ULONG attrs_get_ulong(const struct attrs *list, CK_ATTRIBUTE_TYPE type, CK_ULONG fallback);

void attrs_remove(struct attrs *list, CK_ATTRIBUTE_TYPE type);

/* Overwrites *copy without freeing it, and leaves it empty on failure. */
MUST_CHECK CK_RV attrs_copy(struct attrs *copy, const struct attrs *list);

/* Wipes and frees every value, and leaves the empty list. */
void attrs_clear(struct attrs *list);

#endif
