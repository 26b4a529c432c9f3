/*
 * A whole token in one encrypted file (docs/reference/backup.md). Objects pass one at a time, so memory
 * does not grow with the token. Each call runs Argon2id, with no lock held.
 * Besides the codes in store/store.h:
 *
 *   CKR_ARGUMENTS_BAD             the descriptor is not that of a regular file, or for writing, an empty one
 *   CKR_FUNCTION_FAILED           the file cannot be read or written
 *   CKR_DATA_INVALID              the file is not a backup
 *   CKR_MECHANISM_INVALID         it has a newer format
 *   CKR_WRAPPED_KEY_INVALID       the passphrase is wrong
 *   CKR_ENCRYPTED_DATA_INVALID    it is damaged
 *   CKR_ENCRYPTED_DATA_LEN_RANGE  it ends too soon
 */
#ifndef STORE_BACKUP_BACKUP_H
#define STORE_BACKUP_BACKUP_H

#include "store/check/check.h"

struct store_backup_file {
    int descriptor;
    const void *passphrase;
    size_t passphrase_size;
};

struct store_backup_summary {
    struct store_token token;
    uint64_t time; /* seconds since 1970 */
    uint64_t objects;
};

/* Where a backup is restored. */
struct store_restore_target {
    uint32_t slot;
    const unsigned char *label; /* STORE_LABEL_SIZE bytes */
    const void *so_pin;         /* of the token to replace; NULL if the slot must be the blank one */
    size_t so_pin_size;
    uint64_t drop_keys; /* the newest object that may be a key which the backup lacks; 0 for none */
};

/* The token has a key that the backup lacks, and that may not be dropped. gpuhsm.h has the same code. */
#define STORE_KEYS_WOULD_BE_LOST (CKR_VENDOR_DEFINED | 0x47480002UL)

/* What a restore would take from a token. Start with the report's text and room set, and the rest zero. */
struct store_losses {
    struct store_check report; /* a line for each key */
    uint64_t keys;
    uint64_t newest_key;
    uint64_t others;  /* objects that the backup lacks, or has with other attributes */
    uint64_t damaged; /* objects beyond repair */
    bool pin_differs[STORE_ROLES];
};

/* Writes the token as it is at one moment. Needs the key, and fails on any damaged object. Does not sync. */
MUST_CHECK CK_RV store_backup_write(const struct store_access *access, const struct store_backup_file *file,
                                    struct store_backup_summary *summary);

/* Reads and authenticates the whole file. */
MUST_CHECK CK_RV store_backup_check(const struct store_backup_file *file,
                                    struct store_backup_summary *summary);

/*
 * Checks the whole file, then restores it in one transaction. Refuses as store_token_init does. Given
 * preview, it fills that in and restores nothing.
 */
MUST_CHECK CK_RV store_backup_restore(struct store *store, const struct store_backup_file *file,
                                      const struct store_restore_target *target,
                                      struct store_losses *preview);

#endif
