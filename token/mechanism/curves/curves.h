/* What keys on all curves have in common as objects. */
#ifndef TOKEN_MECHANISM_CURVES_CURVES_H
#define TOKEN_MECHANISM_CURVES_CURVES_H

#include "common/buffer.h"
#include "crypto/ec/ecx.h"
#include "crypto/ec/key.h"
#include "token/object/template.h"

/* The material of a prepared key of any curve's family. Just one member is set. */
struct curve_key {
    struct ec_key *ec;
    struct ecx_key *ecx;
};

/* For a family's prepare, which gives up the key that it has read, and for its release. */
MUST_CHECK CK_RV curves_keep(struct curve_key key, void **material);
void curves_release(void *material);

/* The refusal of a CKA_EC_PARAMS that names none of the curves listed. */
CK_RV curves_unsupported(struct bytes parameters, const char *supported);

/* The contents, if the value is exactly one OCTET STRING; otherwise the value. */
struct bytes curves_unwrapped(struct bytes value);

/* For a pair that is to be generated: gives the private key the public key's CKA_EC_PARAMS. */
MUST_CHECK CK_RV curves_share_parameters(const struct attrs *public_key, struct attrs *private_key);

/*
 * Sets CKA_EC_POINT, whatever form it had, and CKA_PUBLIC_KEY_INFO. The AlgorithmIdentifier of that consists
 * of algorithm and parameters, which are in DER.
 */
MUST_CHECK CK_RV curves_set_point(struct attrs *attrs, struct bytes algorithm, struct bytes parameters,
                                  struct bytes point);

#endif
