/* What keys on the NIST curves and on edwards25519 have in common as objects. */
#ifndef TOKEN_MECHANISM_CURVES_CURVES_H
#define TOKEN_MECHANISM_CURVES_CURVES_H

#include "common/buffer.h"
#include "token/object/template.h"

/* Appends a key's AlgorithmIdentifier. */
typedef void curves_algorithm_writer(struct buffer *out, const struct attrs *attrs);

/* The refusal of a CKA_EC_PARAMS that names none of the curves listed. */
CK_RV curves_unsupported(struct bytes parameters, const char *supported);

/* The contents, if the value is exactly one OCTET STRING; otherwise the value. */
struct bytes curves_unwrapped(struct bytes value);

/* For a pair that is to be generated: gives the private key the public key's CKA_EC_PARAMS. */
MUST_CHECK CK_RV curves_share_parameters(const struct attrs *public_key, struct attrs *private_key);

/* Sets CKA_EC_POINT, whatever form it had, and CKA_PUBLIC_KEY_INFO. */
MUST_CHECK CK_RV curves_set_point(struct attrs *attrs, curves_algorithm_writer *put_algorithm,
                                  struct bytes point);

#endif
