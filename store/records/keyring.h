/*
 * A token's keyring: the key of each epoch, and each role's public key (docs/internals/store.md, "Epochs").
 * Each role has a copy in the store, encrypted to its public key. Calls that take a store need a transaction.
 */
#ifndef STORE_RECORDS_KEYRING_H
#define STORE_RECORDS_KEYRING_H

#include "store/records/record.h"

/* The epoch whose key derives from the token key. The others have random ids. */
enum { KEYRING_FIRST_EPOCH = 0 };

/* All zeroes is the keyring of a token of format 1. */
struct keyring {
    uint8_t commitment[STORE_COMMITMENT_SIZE];
    uint64_t last_reset;
    uint8_t public_keys[STORE_ROLES][X25519_SIZE]; /* zeroes for a role that has none */
    struct buffer epochs;                          /* the id and key of each but the first, oldest first */
};

/* False for a token that is still wholly of format 1. */
bool keyring_is_stored(const struct store_token *token);

uint64_t keyring_newest_epoch(const struct store_key *key);

/* NULL if the login lacks that epoch. */
const uint8_t *keyring_sealing_key(const struct store_key *key, uint64_t epoch);

/* For a login: gives a key that was just unwrapped the token's keyring. Failing that is damage. */
MUST_CHECK CK_RV keyring_open(struct store *store, const struct store_token *token, struct store_key *key);

/* Takes up a keyring that has changed since. If the login's own PIN has changed too, sets key->stale. */
MUST_CHECK CK_RV keyring_follow(struct store *store, const struct store_token *token, struct store_key *key);

/* The same, but CKR_USER_NOT_LOGGED_IN for a stale login. */
MUST_CHECK CK_RV keyring_require_newest(struct store *store, const struct store_token *token,
                                        struct store_key *key);

/*
 * Stores the key's keyring, with token->last_reset and the role's new public key if there is one, and the
 * token's record. Starts an epoch, unless a role has a PIN but no public key and so would lose later objects.
 * A token with no user PIN loses the user's records.
 */
MUST_CHECK CK_RV keyring_advance(struct store *store, struct store_token *token, const struct store_key *key,
                                 enum store_role role, const uint8_t *new_public_key);

/* Writes one role's copy again, from a login that is not stale. */
MUST_CHECK CK_RV keyring_mend(struct store *store, const struct store_token_id *token,
                              const struct store_key *key, enum store_role role);

/* The plain form, as in a backup. Decoding gives CKR_HOST_MEMORY, or CKR_DATA_INVALID without logging. */
void keyring_encode(struct buffer *out, const struct keyring *ring);
MUST_CHECK CK_RV keyring_decode(struct store_key *key, struct reader plain, const uint8_t *commitment);

#endif
