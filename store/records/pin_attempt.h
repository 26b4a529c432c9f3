/* One attempt at a PIN. */
#ifndef STORE_RECORDS_PIN_ATTEMPT_H
#define STORE_RECORDS_PIN_ATTEMPT_H

#include "store/records/token_key.h"

struct pin_attempt {
    struct store *store;
    const struct store_token_id *token;
    enum store_role role;
    bool unlock;              /* try even a locked PIN */
    bool uncounted;           /* leave the count of failures as it is */
    struct pin_record record; /* the one that the PIN was checked against */
    struct store_key *key;    /* after success; the caller releases it */
};

/*
 * Set the first five fields. Runs Argon2id and its own transactions. Returns as store_login does. Success
 * also upgrades a PIN of format 1, if the store can be written.
 */
MUST_CHECK CK_RV pin_attempt_run(struct pin_attempt *attempt, const void *pin, size_t pin_size);

/* In a later transaction: STORE_FORMER_PIN if the PIN has been changed since the attempt succeeded. */
MUST_CHECK CK_RV pin_attempt_confirm(const struct pin_attempt *attempt);

#endif
