/* Inside the store: the objects of a token that a backup lacks, and that a restore would therefore remove. */
#ifndef STORE_BACKUP_LOSSES_H
#define STORE_BACKUP_LOSSES_H

#include "crypto/seal.h"
#include "store/backup/backup.h"

/* A fingerprint of each object in a backup. Start with the first two set, and clear the buffer at the end. */
struct backup_contents {
    const uint8_t *key; /* SEAL_KEY_SIZE secret bytes, so that a fingerprint confirms no guess at a value */
    struct store_access token; /* the one to replace, with its key */
    struct buffer fingerprints;
};

MUST_CHECK CK_RV losses_add_saved(struct backup_contents *contents, const struct attrs *attrs);

/* Adds to the report and the counts. Needs a transaction. */
MUST_CHECK CK_RV losses_find(struct backup_contents *contents, struct store_losses *losses);

#endif
