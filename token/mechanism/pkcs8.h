/* Private keys as PrivateKeyInfo (RFC 5958), the form in which PKCS#11 wraps them. */
#ifndef TOKEN_MECHANISM_PKCS8_H
#define TOKEN_MECHANISM_PKCS8_H

#include "common/buffer.h"
#include "token/object/template.h"

/* The contents of the AlgorithmIdentifier in a key's CKA_PUBLIC_KEY_INFO. Without one, the reader has failed.
 */
struct reader pkcs8_algorithm_of(const struct attrs *attrs);

/* Fills an empty buffer. */
MUST_CHECK CK_RV pkcs8_encode(const struct attrs *attrs, struct buffer *out);

/*
 * Gives a new key of a known kind all its values, and leaves in the reader what follows the encoding.
 * Refuses bytes that are no such key with CKR_WRAPPED_KEY_INVALID, or as an import would.
 */
MUST_CHECK CK_RV pkcs8_decode(struct reader *in, struct attrs *attrs);

#endif
