/* What kind of key an object is, for gpuhsm list and show. */
#ifndef TOOLS_TOKEN_DESCRIPTION_H
#define TOOLS_TOKEN_DESCRIPTION_H

#include "tools/token/curve.h"
#include "tools/token/target.h"

enum { KIND_SIZE = 32 };

struct key_kind {
    const char *algorithm; /* NULL if the object is no key, or one that this command does not know */
    const struct curve *curve;
    CK_ULONG bits;
    const char *parameter_set; /* of ML-DSA or ML-KEM, which have no bits */
};

struct key_kind description_read_kind(const struct target *target, CK_OBJECT_HANDLE object);

/* Writes and returns a name such as "RSA-2048", "P-256" or "X.509", or an empty one. */
const char *description_name_kind(const struct target *target, CK_OBJECT_HANDLE object, CK_OBJECT_CLASS class,
                                  char text[KIND_SIZE]);

#endif
