/* The small records, each under a checksum: counters, tokens, PINs, ledgers. All calls need a transaction. */
#ifndef STORE_RECORDS_RECORD_H
#define STORE_RECORDS_RECORD_H

#include "crypto/seal.h"
#include "store/sqlite/transaction.h"

struct attrs;
struct store_access;

struct counters {
    uint32_t tokens;
    uint64_t last_object;
};

/* Sums over a token's objects, modulo 2^64. */
struct ledger {
    uint64_t objects, ids, revisions;
};

enum { RECORD_WRAPPED_KEY_SIZE = SEAL_KEY_SIZE + SEAL_OVERHEAD };

struct pin_record {
    struct pin_parameters parameters;
    uint8_t wrapped_key[RECORD_WRAPPED_KEY_SIZE];
    uint32_t failures; /* with those that this process could not save */
};

MUST_CHECK CK_RV record_get_counters(struct store *store, struct counters *counters);
MUST_CHECK CK_RV record_put_counters(struct store *store, const struct counters *counters);

/* Advances last_object by count, if that many ids are left. The caller puts the counters. */
MUST_CHECK CK_RV record_take_ids(const struct store *store, struct counters *counters, uint64_t count);

/* The number of tokens, from the tokens themselves if the counters are damaged. */
MUST_CHECK CK_RV record_count_tokens(struct store *store, uint32_t *count);

/* Leaves the failures at 0. CKR_TOKEN_NOT_PRESENT for a slot that was never used. */
MUST_CHECK CK_RV record_get_token(struct store *store, uint32_t slot, struct store_token *token);
MUST_CHECK CK_RV record_put_token(struct store *store, const struct store_token *token);

/* As record_get_token, but CKR_DEVICE_REMOVED unless the token is still this instance. */
MUST_CHECK CK_RV record_get_instance(struct store *store, const struct store_token_id *id,
                                     struct store_token *token);

/* Whether slot is the blank one in a store of count tokens. Refuses as store_token_init describes. */
MUST_CHECK CK_RV record_check_blank_slot(const struct store *store, uint32_t slot, uint32_t count);

/* Begins a transaction on a token's objects, and checks that the token is still the caller's instance. */
MUST_CHECK CK_RV record_begin_access(const struct store_access *access, enum transaction_mode mode);

/* STORE_STALE if an object from first_unseen on may have the label or id in this list. */
MUST_CHECK CK_RV record_check_names(const struct store_access *access, uint64_t first_unseen,
                                    const struct attrs *list);

/* The PIN must have been set, so a missing record is damage. */
MUST_CHECK CK_RV record_get_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                                struct pin_record *pin);
MUST_CHECK CK_RV record_put_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                                const struct pin_record *pin);
MUST_CHECK CK_RV record_delete_pin(struct store *store, uint32_t slot, enum store_role role);

/* Sets the instance of a token, whose slot is given, from the record of one of its PINs. */
MUST_CHECK CK_RV record_get_pin_instance(struct store *store, enum store_role role,
                                         struct store_token_id *token);

/* A token that has never had an object has no record, which reads as zeroes. */
MUST_CHECK CK_RV record_get_ledger(struct store *store, uint32_t slot, struct ledger *ledger);
MUST_CHECK CK_RV record_put_ledger(struct store *store, uint32_t slot, const struct ledger *ledger);

/* The start of a PIN's record, which is also what its wrapped key is bound to. Needs no transaction. */
void record_pin_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                        const struct pin_parameters *parameters);

#endif
