/* The NIST curves: their keys as objects (ec_keys.c), and ECDSA and ECDH (ec_schemes.c). */
#ifndef TOKEN_MECHANISM_EC_H
#define TOKEN_MECHANISM_EC_H

#include "crypto/ec/key.h"
#include "token/mechanism/table.h"

/* The material of a prepared key is a struct ec_key. */
extern const struct key_family ec_family;

extern const struct scheme ec_generation_scheme, ecdsa_scheme, ecdh_scheme;

/* Refuses an imported key that is off its curve or whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV ec_complete(struct attrs *attrs);

/* Reads a point, bare or inside an OCTET STRING. Refuses with CKR_ATTRIBUTE_VALUE_INVALID. */
MUST_CHECK CK_RV ec_read_point(const struct ec_curve *curve, struct bytes given, struct ec_key **key);

#endif
