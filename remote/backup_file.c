#include "remote/backup_file.h"

#include "common/log.h"
#include "common/threads.h"
#include "remote/wire/kinds.h"
#include "store/backup/archive.h"

#include <sys/stat.h>

CK_RV backup_file_read(int descriptor, struct buffer *contents)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return CKR_OK;
    if (status.st_size > WIRE_MAX_DATA)
        return fail(CKR_DATA_LEN_RANGE,
                    "the backup is too large to pass through the daemon, whose limit is %d MiB; "
                    "as the store's owner, unset GPUHSM_SOCKET and set GPUHSM_STORE",
                    WIRE_MAX_DATA >> 20);
    if (!buffer_reserve(contents, (size_t)status.st_size))
        return fail(CKR_HOST_MEMORY, "no memory for a backup of %jd bytes", (intmax_t)status.st_size);
    return archive_read_some(&(struct archive){ .descriptor = descriptor }, contents->data,
                             (size_t)status.st_size, &contents->size);
}

CK_RV backup_file_write(int descriptor, const uint8_t *contents, size_t size)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    return archive_write_all(&(struct archive){ .descriptor = descriptor },
                             &(struct buffer){ .data = (uint8_t *)contents, .size = size });
}
