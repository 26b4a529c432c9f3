/* The digest mechanisms, which are the only ones whose state can be saved. */
#ifndef TOKEN_MECHANISM_DIGESTS_H
#define TOKEN_MECHANISM_DIGESTS_H

#include "token/operation/operation.h"

extern const struct scheme digests_scheme;

MUST_CHECK CK_RV digests_save_state(struct session *session, struct output state);
MUST_CHECK CK_RV digests_restore_state(struct session *session, struct bytes state, bool keys_given);

/* C_DigestKey, for a secret key whose value can be read. A refusal ends the digest. */
MUST_CHECK CK_RV digests_add_key(struct session *session, CK_OBJECT_HANDLE key);

#endif
