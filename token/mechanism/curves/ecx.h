/* The Edwards and Montgomery curves: their keys as objects, and EdDSA. */
#ifndef TOKEN_MECHANISM_CURVES_ECX_H
#define TOKEN_MECHANISM_CURVES_ECX_H

#include "crypto/ec/ecx.h"
#include "token/mechanism/table.h"

/* The first also takes keys on the Montgomery curves, as SoftHSM does. Those cannot sign. */
extern const struct key_family edwards_family, montgomery_family;
extern const struct scheme eddsa_scheme, montgomery_generation_scheme;

/* Refuses an imported key that is off its curve or whose parts disagree, and adds the parts that it lacks. */
MUST_CHECK CK_RV ecx_complete(struct attrs *attrs);

/* Takes a point or a private value out of its OCTET STRING, if any. Refuses with CKR_ATTRIBUTE_VALUE_INVALID.
 */
MUST_CHECK CK_RV ecx_read_value(const struct ecx_curve *curve, const char *name, struct bytes *value);

#endif
