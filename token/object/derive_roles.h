/*
 * What a secret key derives can be derived again with other attributes, and can be computed by encrypting or
 * by a MAC with the same key. A key is confined if its CKA_DERIVE_TEMPLATE hides what it derives. That never
 * changes, and such a key does nothing that would get round it.
 */
#ifndef TOKEN_OBJECT_DERIVE_ROLES_H
#define TOKEN_OBJECT_DERIVE_ROLES_H

#include "token/object/template.h"
#include "token/operation/operation.h"

bool derive_roles_is_confined(const struct attrs *key);

/* For a new key that has its defaults. What the template gave is kept. */
MUST_CHECK CK_RV derive_roles_separate(struct attrs *key, struct template template, bool imported);

/* Refuses a confined key every function but deriving. */
MUST_CHECK CK_RV derive_roles_check_function(const struct attrs *key, enum function function);

#endif
