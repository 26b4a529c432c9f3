/* The NIST curves: their keys as objects, and ECDSA and ECDH. */
#ifndef TOKEN_MECHANISM_CURVES_EC_H
#define TOKEN_MECHANISM_CURVES_EC_H

#include "crypto/ec/key.h"
#include "token/mechanism/table.h"

/* The material of a prepared key is a struct ec_key. */
extern const struct key_family ec_family;

extern const struct scheme ec_generation_scheme, ecdsa_scheme, ecdh_scheme;

/* Refuses an imported key that is off its curve or whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV ec_complete(struct attrs *attrs);

#endif
