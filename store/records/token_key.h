/* Inside the store: a token's key, and its wrapping under a PIN. */
#ifndef STORE_RECORDS_TOKEN_KEY_H
#define STORE_RECORDS_TOKEN_KEY_H

#include "store/records/record.h"
#include "store/token.h"

struct store_key {
    atomic_uint references;
    uint8_t instance[STORE_INSTANCE_SIZE];
    uint8_t root[SEAL_KEY_SIZE]; /* what a PIN wraps; the other two derive from it */
    uint8_t sealing[SEAL_KEY_SIZE];
    uint8_t tagging[SEAL_KEY_SIZE];
};

MUST_CHECK CK_RV token_key_generate(const struct store_token_id *token, struct store_key **key);

/* Draws a new root if none is given. */
MUST_CHECK CK_RV token_key_from_root(const struct store_token_id *token, const uint8_t *root,
                                     struct store_key **key);

/* CKR_USER_NOT_LOGGED_IN if there is no key, or it is another token's: what that sealed would be lost. */
MUST_CHECK CK_RV token_key_require(const struct store_key *key, const struct store_token_id *token);

/* Makes a PIN's record with a fresh salt. Runs Argon2id. */
MUST_CHECK CK_RV token_key_wrap(const struct store_key *key, const struct store_token_id *token,
                                enum store_role role, const void *pin, size_t pin_size,
                                struct pin_record *record);

/* Takes the result of pin_stretch. CKR_PIN_INCORRECT, which is not logged, if it does not fit. */
MUST_CHECK CK_RV token_key_unwrap(const uint8_t stretched[PIN_KEY_SIZE], const struct store_token_id *token,
                                  enum store_role role, const struct pin_record *record,
                                  struct store_key **key);

#endif
