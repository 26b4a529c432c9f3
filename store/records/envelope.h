/* Between an object's attributes and its rows: what is sealed, and what the seal and the checksum cover. */
#ifndef STORE_RECORDS_ENVELOPE_H
#define STORE_RECORDS_ENVELOPE_H

#include "crypto/digest.h"
#include "store/object.h"
#include "store/records/row.h"

/* Seals the attributes under the key's newest epoch and inserts their rows, in the caller's transaction. */
MUST_CHECK CK_RV envelope_put(const struct store_access *access, uint64_t id, uint64_t revision,
                              const struct attrs *attrs);

/* The same under an epoch that the key has. */
MUST_CHECK CK_RV envelope_put_in(const struct store_access *access, uint64_t epoch, uint64_t id,
                                 uint64_t revision, const struct attrs *attrs);

/* Sets the slot, the sealing and the tags that an object with these attributes has. */
MUST_CHECK CK_RV envelope_fill_head(const struct store_access *access, const struct attrs *attrs,
                                    struct head *head);

/* The checksum that this body should have under this head. */
MUST_CHECK CK_RV envelope_checksum(const struct store_token_id *token, const struct head *head,
                                   const struct body *body, uint8_t checksum[SHA256_DIGEST_LENGTH]);

/* The epoch that a body names, unchecked. */
uint64_t envelope_epoch(const struct body *body);

/* The fault of a whole body whose epoch is not in the token's keyring. An older keyring may have been put
 * back. */
extern const char envelope_unknown_epoch[];

/*
 * Checks and opens an untrusted body. Fills attrs, which the caller clears on failure too.
 * CKR_USER_NOT_LOGGED_IN if the login is stale and lacks its epoch.
 */
MUST_CHECK CK_RV envelope_open(const struct store_access *access, const struct head *head,
                               const struct body *body, struct attrs *attrs);

/* Reads an object's rows, and opens its body. Refuses as row_get_head and envelope_open do. */
MUST_CHECK CK_RV envelope_get(const struct store_access *access, uint64_t id, struct head *head,
                              struct attrs *attrs);

#endif
