/* The objects that name the profiles which the token meets (PKCS#11 Profiles 3.1). None is in the store. */
#ifndef TOKEN_OBJECT_PROFILE_H
#define TOKEN_OBJECT_PROFILE_H

#include "token/slot.h"

/* Adds those that the slot lacks to its session objects. They belong to no session. */
MUST_CHECK CK_RV profile_add_all_inlock(struct slot *slot);

/*
 * Whether the token meets CKP_PUBLIC_CERTIFICATES_TOKEN now: each certificate that has an id, and is not an
 * authority's, has a public key with that id. On a token that claims it, NSS finds no other private key.
 */
MUST_CHECK CK_RV profile_check_certificates(struct slot *slot, bool *are_public);

#endif
