/* A key that both wraps and decrypts gives away every key that it wraps. These rules keep the roles apart. */
#ifndef TOKEN_OBJECT_WRAP_ROLES_H
#define TOKEN_OBJECT_WRAP_ROLES_H

#include "token/object/template.h"
#include "token/operation/operation.h"

/* Whether this is an AES key with both CKA_WRAP and CKA_DECRYPT. */
bool wrap_roles_has_both(const struct attrs *attrs);

/* Whether a private RSA key decrypts, if only by a raw signature. */
bool wrap_roles_can_decrypt(const struct attrs *private_key);

/* For a new key, before it gets its defaults. The table of rules lets it gain neither role later. */
MUST_CHECK CK_RV wrap_roles_separate(struct attrs *attrs, bool imported);

/* The same for the halves of a new pair, which have their defaults. What the template gave is kept. */
MUST_CHECK CK_RV wrap_roles_separate_pair(struct attrs *public_key, struct attrs *private_key,
                                          struct template private_template);

/* Checks a key that is new, or changed from one that had both roles or not. */
MUST_CHECK CK_RV wrap_roles_check(const struct attrs *attrs, bool had_both);

/* Refuses to wrap a sensitive key in a way that could give it away. */
MUST_CHECK CK_RV wrap_roles_check_use(const struct attrs *wrapping_key, const struct mechanism *mechanism,
                                      const struct attrs *key);

/* Whether this is an AES key that wraps, or hides what it unwraps. The next function limits only those. */
bool wrap_roles_is_limited(const struct attrs *key);

/* Refuses a use of a key that would open its wrappings, or get round its unwrap template. */
MUST_CHECK CK_RV wrap_roles_check_function(const struct attrs *key, enum function function,
                                           const struct mechanism *mechanism);

#endif
