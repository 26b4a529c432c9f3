/* The prime curves of CKK_EC: their keys as objects, and ECDSA. */
#ifndef TOKEN_MECHANISM_CURVES_EC_H
#define TOKEN_MECHANISM_CURVES_EC_H

#include "crypto/ec/key.h"
#include "token/mechanism/table.h"

extern const struct key_family ec_family;
extern const struct scheme ec_generation_scheme, ecdsa_scheme;

/* Refuses an imported key that is off its curve or whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV ec_complete(struct attrs *attrs);

/* Reads a point, bare or inside an OCTET STRING. Refuses with CKR_ATTRIBUTE_VALUE_INVALID. */
MUST_CHECK CK_RV ec_read_point(const struct ec_curve *curve, struct bytes given, struct ec_key **key);

#endif
