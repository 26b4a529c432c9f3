/*
 * The small records, each under a checksum: counters, tokens, PINs, keyrings and ledgers. Calls that take a
 * store need a transaction.
 */
#ifndef STORE_RECORDS_RECORD_H
#define STORE_RECORDS_RECORD_H

#include "crypto/ec/x25519.h"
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

/* Recognises a PIN that has been replaced. */
struct former_pin {
    struct pin_parameters parameters;
    uint8_t verifier[SEAL_MAC_SIZE];
};

struct pin_record {
    uint32_t format; /* in format 1 only the token key is wrapped, and this PIN has no verifier */
    struct pin_parameters parameters;
    uint8_t wrapped_key[SEAL_KEY_SIZE + X25519_SIZE + SEAL_OVERHEAD];
    uint8_t verifier[SEAL_MAC_SIZE];
    uint8_t former_count;
    struct former_pin former[STORE_FORMER_PINS]; /* the latest first */
    uint32_t failures;                           /* with those that this process could not save */
};

/* One role's copy of the keyring. The first two members repeat the token's, whose repair needs them. */
struct keyring_record {
    uint8_t commitment[STORE_COMMITMENT_SIZE];
    uint64_t last_reset;
    uint8_t ephemeral_key[X25519_SIZE]; /* zeroes if the role has no public key */
    struct reader sealed;               /* lasts until the next change or the end of the transaction */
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

/* Clients tell tokens apart by serial number, so a copy beside its original gets a new one. */
MUST_CHECK CK_RV record_choose_serial(struct store *store, uint32_t count, struct store_token *token);

/*
 * Begins a transaction on a token's objects, checks that the token is still the caller's instance, and brings
 * the key's keyring up to date. A stale login may only read.
 */
MUST_CHECK CK_RV record_begin_access(const struct store_access *access, enum transaction_mode mode);

/* STORE_STALE if an object from first_unseen on may have the label or id in this list. */
MUST_CHECK CK_RV record_check_names(const struct store_access *access, uint64_t first_unseen,
                                    const struct attrs *list);

/* The id of a role's rows in `pins` and `keyrings`. */
uint32_t record_role_row(uint32_t slot, enum store_role role);

/* The PIN must have been set, so a missing record is damage. */
MUST_CHECK CK_RV record_get_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                                struct pin_record *pin);
MUST_CHECK CK_RV record_put_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                                const struct pin_record *pin);

/* Puts a PIN's record, which remembers the PIN that it replaces unless that one's record is unreadable. */
MUST_CHECK CK_RV record_replace_pin(struct store *store, const struct store_token_id *token,
                                    enum store_role role, const struct pin_record *pin);

/* Deletes a role's PIN and its copy of the keyring. */
MUST_CHECK CK_RV record_delete_role(struct store *store, uint32_t slot, enum store_role role);

/* Whether either role has a copy of the keyring. If one should, a missing record is damage. */
MUST_CHECK CK_RV record_has_keyring(struct store *store, uint32_t slot, bool *exists);
MUST_CHECK CK_RV record_get_keyring(struct store *store, const struct store_token_id *token,
                                    enum store_role role, struct keyring_record *keyring);
MUST_CHECK CK_RV record_put_keyring(struct store *store, const struct store_token_id *token,
                                    enum store_role role, const struct keyring_record *keyring);

/* Sets the instance of a token, whose slot is given, from the record of one of its PINs. */
MUST_CHECK CK_RV record_get_pin_instance(struct store *store, enum store_role role,
                                         struct store_token_id *token);

/* A token that has never had an object has no record, which reads as zeroes. */
MUST_CHECK CK_RV record_get_ledger(struct store *store, uint32_t slot, struct ledger *ledger);
MUST_CHECK CK_RV record_put_ledger(struct store *store, uint32_t slot, const struct ledger *ledger);

/* The start of a record, which is also what its sealed part is bound to. */
void record_pin_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                        const struct pin_record *pin);
void record_keyring_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                            const struct keyring_record *keyring);

size_t record_wrapped_size(const struct pin_record *pin);

/* What a backup has of a PIN too: all but the format, which decoding needs, and the failures. */
void record_encode_pin(struct buffer *out, const struct pin_record *pin);
void record_decode_pin(struct reader *in, uint32_t format, struct pin_record *pin);

#endif
