/* Ed25519: its keys as objects, and EdDSA. */
#ifndef TOKEN_MECHANISM_CURVES_EDWARDS_H
#define TOKEN_MECHANISM_CURVES_EDWARDS_H

#include "token/mechanism/table.h"

extern const struct key_family edwards_family;
extern const struct scheme eddsa_scheme;

/* Refuses an imported key that is off the curve or whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV edwards_complete(struct attrs *attrs);

#endif
