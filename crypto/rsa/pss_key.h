/* Keys that are only for PSS: id-RSASSA-PSS as the algorithm of a key (RFC 4055, 3.1 and 3.3). */
#ifndef CRYPTO_RSA_PSS_KEY_H
#define CRYPTO_RSA_PSS_KEY_H

#include "common/buffer.h"
#include "crypto/rsa/pss.h"

/* algorithm is the contents of an AlgorithmIdentifier. */
bool pss_key_is(struct reader algorithm);

/*
 * Reads the hashes that such a key is bound to, which stay NULL if it is free, and its shortest salt. Refuses
 * what is malformed or cannot be enforced with CKR_ATTRIBUTE_VALUE_INVALID.
 */
MUST_CHECK CK_RV pss_key_read_limits(struct reader algorithm, struct pss_params *limits);

/* Gives CKR_MECHANISM_PARAM_INVALID unless a signature's parameters keep to the limits. */
MUST_CHECK CK_RV pss_key_check(const struct pss_params *limits, const struct pss_params *asked);

#endif
