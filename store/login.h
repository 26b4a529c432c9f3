/*
 * PINs, and the token's key that each of them unwraps. The length of a PIN is the caller's policy.
 * These calls run Argon2id for about 0.1 s, with no lock of the store held; the caller should hold none
 * either. They return CKR_DEVICE_REMOVED if the token is gone or has been initialised again.
 */
#ifndef STORE_LOGIN_H
#define STORE_LOGIN_H

#include "store/token.h"

/* A token's key, in secret memory. Immutable, and the same for both roles and across changes of PIN. */
struct store_key;

/*
 * Checks a PIN and counts the attempt: CKR_PIN_INCORRECT (also for the attempt that locks), CKR_PIN_LOCKED or
 * CKR_USER_PIN_NOT_INITIALIZED. Works on a read-only or full store, where the count is kept in memory.
 * key may be NULL to check only.
 */
MUST_CHECK CK_RV store_login(struct store *store, const struct store_token_id *token, enum store_role role,
                             const void *pin, size_t pin_size, struct store_key **key);

/* C_InitPIN: sets and unlocks the user's PIN with the key from the officer's login. Objects are kept. */
MUST_CHECK CK_RV store_pin_init(struct store *store, const struct store_token_id *token,
                                const struct store_key *key, const void *pin, size_t pin_size);

/* C_SetPIN: checks old_pin as store_login does, then replaces it. */
MUST_CHECK CK_RV store_pin_change(struct store *store, const struct store_token_id *token,
                                  enum store_role role, const void *old_pin, size_t old_size,
                                  const void *new_pin, size_t new_size);

/* Takes another reference, so that a call in progress can outlast a logout. NULL yields NULL. */
struct store_key *store_key_hold(struct store_key *key);

/* Drops a reference; the last one wipes the key. NULL is ignored. */
void store_key_release(struct store_key *key);

#endif
