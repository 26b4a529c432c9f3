/* Inside the store: the keys that a login holds, and their wrapping under a PIN. */
#ifndef STORE_RECORDS_TOKEN_KEY_H
#define STORE_RECORDS_TOKEN_KEY_H

#include "store/records/keyring.h"

struct store_key {
    atomic_uint references;
    uint8_t instance[STORE_INSTANCE_SIZE];
    enum store_role role;
    uint64_t last_reset;            /* the token's, at the login */
    uint8_t root[SEAL_KEY_SIZE];    /* the token key, which never changes; the other two derive from it */
    uint8_t sealing[SEAL_KEY_SIZE]; /* of the first epoch */
    uint8_t tagging[SEAL_KEY_SIZE];

    /* The store's mutex guards the rest. */
    bool has_private_key; /* a PIN of format 1 wraps none */
    uint8_t private_key[X25519_SIZE];
    uint8_t stretched[PIN_KEY_SIZE]; /* see token_key_keep_stretched */
    struct keyring ring;
    bool stale;                                /* the token has a keyring that this login cannot open */
    uint8_t last_tried[STORE_COMMITMENT_SIZE]; /* that keyring */
};

/* Draws a new root if none is given. The key has an empty keyring and no private key. */
MUST_CHECK CK_RV token_key_from_root(const struct store_token_id *token, const uint8_t *root,
                                     struct store_key **key);

/* CKR_USER_NOT_LOGGED_IN if there is no key, or it is another token's: what that sealed would be lost. */
MUST_CHECK CK_RV token_key_require(const struct store_key *key, const struct store_token_id *token);

/* A PIN's record before it is stored, and the role's new key pair. Holds a secret: wipe it. */
struct new_pin {
    enum store_role role;
    struct pin_record record;
    uint8_t stretched[PIN_KEY_SIZE];
    uint8_t private_key[X25519_SIZE], public_key[X25519_SIZE];
};

/* Draws a key pair, and wraps it and the root under a PIN with a fresh salt. Runs Argon2id. */
MUST_CHECK CK_RV token_key_wrap(const struct store_key *key, const struct store_token_id *token,
                                enum store_role role, const void *pin, size_t pin_size, struct new_pin *made);

/* The same, given what pin_stretch made of the PIN. Set the role and the record's parameters first. */
MUST_CHECK CK_RV token_key_wrap_stretched(const struct store_key *key, const struct store_token_id *token,
                                          const uint8_t stretched[PIN_KEY_SIZE], struct new_pin *made);

/* Takes the result of pin_stretch. CKR_PIN_INCORRECT, which is not logged, if it does not fit. */
MUST_CHECK CK_RV token_key_unwrap(const uint8_t stretched[PIN_KEY_SIZE], const struct store_token_id *token,
                                  enum store_role role, const struct pin_record *record,
                                  struct store_key **key);

/* What recognises a PIN after it has been replaced. It unwraps nothing. */
void token_key_verifier(const uint8_t stretched[PIN_KEY_SIZE], uint8_t verifier[SEAL_MAC_SIZE]);

/* Gives a login its role's new private key, with which its next call opens the keyring. */
void token_key_set_private(struct store_key *key, const uint8_t private_key[X25519_SIZE]);

/* Keeps the result of pin_stretch, if a resumption secret may be made of this login (store/resumption.h). */
void token_key_keep_stretched(const struct store *store, struct store_key *key,
                              const uint8_t stretched[PIN_KEY_SIZE]);

#endif
