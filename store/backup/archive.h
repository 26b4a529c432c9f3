/* The container of a backup: a header,
 * then a run of sealed records (docs/reference/backup.md, "Format"). */
#ifndef STORE_BACKUP_ARCHIVE_H
#define STORE_BACKUP_ARCHIVE_H

#include "crypto/seal.h"
#include "store/backup/backup.h"

#include <sys/types.h>

/* The first byte of a record. */
enum { ARCHIVE_TOKEN = 'T', ARCHIVE_OBJECT = 'O', ARCHIVE_END = 'E' };

struct archive {
    int descriptor;
    uint32_t format;
    off_t offset;
    uint64_t records; /* written or read so far */
    uint8_t *key;     /* SEAL_KEY_SIZE bytes of secret memory */
};

/* Both run Argon2id. Pair them with archive_close, whatever they return. */
MUST_CHECK CK_RV archive_create(struct archive *archive, const struct store_backup_file *file);
MUST_CHECK CK_RV archive_open(struct archive *archive, const struct store_backup_file *file);
void archive_close(struct archive *archive);

/* Seals and appends a record, and clears it. */
MUST_CHECK CK_RV archive_put(struct archive *archive, struct buffer *record);

/* Replaces the contents of record with the next one. */
MUST_CHECK CK_RV archive_get(struct archive *archive, struct buffer *record);

/* Checks that the file ends here. */
MUST_CHECK CK_RV archive_check_end(struct archive *archive);

/* Goes back to the first record. */
void archive_rewind(struct archive *archive);

/* Logs a fault of the record last read, and returns CKR_ENCRYPTED_DATA_INVALID. */
CK_RV archive_damage(const struct archive *archive, const char *fault);

/* Plain bytes at the archive's offset. *got falls short of size only at the end of the file. */
MUST_CHECK CK_RV archive_write_all(struct archive *archive, const struct buffer *bytes);
MUST_CHECK CK_RV archive_read_some(struct archive *archive, uint8_t *out, size_t size, size_t *got);

#endif
