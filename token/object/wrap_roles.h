/* A key that both wraps and decrypts gives away every key that it wraps. These rules keep the roles apart. */
#ifndef TOKEN_OBJECT_WRAP_ROLES_H
#define TOKEN_OBJECT_WRAP_ROLES_H

#include "store/attrs.h"

/* Whether this is an AES key with both CKA_WRAP and CKA_DECRYPT. */
bool wrap_roles_has_both(const struct attrs *attrs);

/* Leaves a new key one of the two roles, before it gets its defaults. The table of rules lets it gain
 * neither. */
MUST_CHECK CK_RV wrap_roles_restrict(struct attrs *attrs, bool imported);

/* The private half of a new RSA key that wraps does not decrypt, unless its template asked. */
MUST_CHECK CK_RV wrap_roles_restrict_pair(const struct attrs *public_key, struct attrs *private_key,
                                          bool asked);

/* Checks a key that is new, or changed from one that had both roles or not. */
MUST_CHECK CK_RV wrap_roles_check(const struct attrs *attrs, bool had_both);

#endif
