/*
 * The resumption secret, with which a client of the daemon gets the user's login back without the PIN
 * (docs/internals/store.md, "Resuming a login"). Nothing is stored for it.
 */
#ifndef STORE_RESUMPTION_H
#define STORE_RESUMPTION_H

#include "common/buffer.h"
#include "store/object.h"

enum { STORE_RESUMPTION_SIZE = 64 };

/* From now on a user's login keeps what its secret is made from. Call it before other threads have the store.
 */
void store_allow_resumption(struct store *store);

/*
 * Makes the secret of access->key. It vouches for the claims, which the caller sends along with it.
 * CKR_USER_NOT_LOGGED_IN, which is not logged, for any login but the user's.
 */
MUST_CHECK CK_RV store_resumption_make(const struct store_access *access, struct reader claims,
                                       uint8_t secret[STORE_RESUMPTION_SIZE]);

/*
 * As store_login for the user, but it runs no Argon2id, writes nothing, and ignores the count of wrong PINs.
 * CKR_USER_NOT_LOGGED_IN unless the secret is of this token, its present PIN and these claims.
 */
MUST_CHECK CK_RV store_resumption_open(struct store *store, uint32_t slot, struct reader claims,
                                       const uint8_t secret[STORE_RESUMPTION_SIZE], struct store_token *token,
                                       struct store_key **key);

/* Whether access->key is a user's login whose PIN has been changed since. False if the store cannot tell. */
bool store_login_is_stale(const struct store_access *access);

#endif
