/* A backup between a file and memory, at either end of a connection.
 * The codes are those of include/gpuhsm.h. */
#ifndef REMOTE_BACKUP_FILE_H
#define REMOTE_BACKUP_FILE_H

#include "common/buffer.h"
#include "common/cryptoki.h"

/* Reads all of a regular file into an empty buffer. Any other file leaves contents->data NULL. */
MUST_CHECK CK_RV backup_file_read(int descriptor, struct buffer *contents);

MUST_CHECK CK_RV backup_file_write(int descriptor, const uint8_t *contents, size_t size);

#endif
