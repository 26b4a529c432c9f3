#include "store/backup/archive.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/digest.h"
#include "crypto/pin.h"
#include "store/object.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char magic[] = "gpuhsm backup\r\n";

enum {
    FORMAT = 2,
    PASSES = 8, /* more than a PIN gets: a backup travels, and is opened rarely */
    PREAMBLE_SIZE = sizeof magic + 3 * sizeof(uint32_t) + PIN_SALT_SIZE,
    CHECKED_SIZE = PREAMBLE_SIZE + SEAL_OVERHEAD,
    HEADER_SIZE = CHECKED_SIZE + SHA256_DIGEST_LENGTH,
    MAX_SEALED_SIZE = 1 + STORE_MAX_OBJECT_SIZE + SEAL_OVERHEAD,
};

CK_RV archive_write_all(struct archive *archive, const struct buffer *bytes)
{
    if (bytes->failed)
        return fail(CKR_HOST_MEMORY, "no memory to write a backup");
    for (size_t done = 0; done < bytes->size;) {
        ssize_t count = pwrite(archive->descriptor, bytes->data + done, bytes->size - done, archive->offset);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0) {
            bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
            return fail(full ? CKR_DEVICE_MEMORY : CKR_FUNCTION_FAILED, "cannot write the backup: %m");
        }
        done += (size_t)count;
        archive->offset += count;
    }
    return CKR_OK;
}

CK_RV archive_read_some(struct archive *archive, uint8_t *out, size_t size, size_t *got)
{
    for (*got = 0; *got < size;) {
        ssize_t count = pread(archive->descriptor, out + *got, size - *got, archive->offset);
        if (count == 0)
            break;
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return fail(CKR_FUNCTION_FAILED, "cannot read the backup: %m");
        *got += (size_t)count;
        archive->offset += count;
    }
    return CKR_OK;
}

static CK_RV truncated(void)
{
    return fail(CKR_ENCRYPTED_DATA_LEN_RANGE, "the backup ends too soon");
}

static CK_RV read_all(struct archive *archive, uint8_t *out, size_t size)
{
    size_t got;
    CK_RV rv = archive_read_some(archive, out, size, &got);

    return rv == CKR_OK && got < size ? truncated() : rv;
}

/* The store stays locked while records pass, so the file must not be a pipe or socket that could stall. */
static CK_RV start(struct archive *archive, const struct store_backup_file *file)
{
    struct stat status;

    *archive = (struct archive){ .descriptor = file->descriptor };
    if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(CKR_ARGUMENTS_BAD, "a backup must be a regular file");
    archive->key = secret_alloc(SEAL_KEY_SIZE);
    return archive->key ? CKR_OK : fail(CKR_HOST_MEMORY, "no memory for a backup's key");
}

static void put_preamble(struct buffer *out, uint32_t format, const struct pin_parameters *cost)
{
    buffer_put(out, magic, sizeof magic);
    buffer_put_u32(out, format);
    buffer_put_u32(out, cost->memory_kib);
    buffer_put_u32(out, cost->passes);
    buffer_put(out, cost->salt, sizeof cost->salt);
}

CK_RV archive_create(struct archive *archive, const struct store_backup_file *file)
{
    struct buffer preamble = { 0 }, header = { 0 };
    uint8_t checksum[DIGEST_MAX_SIZE];
    struct pin_parameters cost;
    CK_RV rv;

    if ((rv = start(archive, file)) != CKR_OK || (rv = pin_parameters_new(&cost)) != CKR_OK)
        return rv;
    if (lseek(file->descriptor, 0, SEEK_END) != 0)
        return fail(CKR_ARGUMENTS_BAD, "a backup must be written to an empty file");
    cost.passes = PASSES;
    put_preamble(&preamble, FORMAT, &cost);
    put_preamble(&header, FORMAT, &cost);
    if ((rv = pin_stretch(&cost, file->passphrase, file->passphrase_size, archive->key)) == CKR_OK &&
        (rv = seal_encrypt(archive->key, &preamble, NULL, 0, &header)) == CKR_OK) {
        digest_once(&digest_sha256, header.data, header.size, checksum);
        buffer_put(&header, checksum, SHA256_DIGEST_LENGTH);
        rv = archive_write_all(archive, &header);
    }
    buffer_clear(&preamble);
    buffer_clear(&header);
    return rv;
}

/* The checksum tells a damaged header from a wrong passphrase, and from a newer format. */
static CK_RV read_header(struct archive *archive, uint8_t header[HEADER_SIZE], struct pin_parameters *cost)
{
    struct reader fields = { .data = header + sizeof magic, .size = PREAMBLE_SIZE - sizeof magic };
    uint8_t checksum[DIGEST_MAX_SIZE];
    size_t got;
    CK_RV rv = archive_read_some(archive, header, HEADER_SIZE, &got);

    if (rv != CKR_OK)
        return rv;
    if (got == 0 || memcmp(header, magic, got < sizeof magic ? got : sizeof magic) != 0)
        return fail(CKR_DATA_INVALID, "the file is not a backup");
    if (got < HEADER_SIZE)
        return truncated();
    digest_once(&digest_sha256, header, CHECKED_SIZE, checksum);
    if (memcmp(checksum, header + CHECKED_SIZE, SHA256_DIGEST_LENGTH) != 0)
        return fail(CKR_ENCRYPTED_DATA_INVALID, "the backup's header fails its checksum");
    archive->format = reader_get_u32(&fields);
    if (archive->format == 0 || archive->format > FORMAT)
        return fail(CKR_MECHANISM_INVALID, "the backup has a newer format than %d", FORMAT);
    cost->memory_kib = reader_get_u32(&fields);
    cost->passes = reader_get_u32(&fields);
    memcpy(cost->salt, fields.data, sizeof cost->salt);
    if (!pin_parameters_valid(cost))
        return fail(CKR_ENCRYPTED_DATA_INVALID, "the backup asks for an Argon2id cost out of bounds");
    return CKR_OK;
}

CK_RV archive_open(struct archive *archive, const struct store_backup_file *file)
{
    struct buffer preamble = { 0 }, nothing = { 0 };
    uint8_t header[HEADER_SIZE];
    struct pin_parameters cost;
    CK_RV rv;

    if ((rv = start(archive, file)) != CKR_OK || (rv = read_header(archive, header, &cost)) != CKR_OK ||
        (rv = pin_stretch(&cost, file->passphrase, file->passphrase_size, archive->key)) != CKR_OK)
        return rv;
    put_preamble(&preamble, archive->format, &cost);
    rv = seal_decrypt(archive->key, &preamble, header + PREAMBLE_SIZE, SEAL_OVERHEAD, &nothing);
    buffer_clear(&preamble);
    buffer_clear(&nothing);
    return rv == CKR_ENCRYPTED_DATA_INVALID
               ? fail(CKR_WRAPPED_KEY_INVALID, "the backup's passphrase is wrong")
               : rv;
}

void archive_close(struct archive *archive)
{
    secret_free(archive->key);
    archive->key = NULL;
}

CK_RV archive_put(struct archive *archive, struct buffer *record)
{
    struct buffer context = { 0 }, field = { 0 };
    CK_RV rv;

    buffer_put_u64(&context, ++archive->records);
    buffer_put_u32(&field, (uint32_t)(record->size + SEAL_OVERHEAD));
    if (record->failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to encode a backup's record");
    else if ((rv = seal_encrypt(archive->key, &context, record->data, record->size, &field)) == CKR_OK)
        rv = archive_write_all(archive, &field);
    buffer_clear(&context);
    buffer_clear(&field);
    buffer_clear(record);
    return rv;
}

CK_RV archive_get(struct archive *archive, struct buffer *record)
{
    struct buffer context = { 0 }, sealed = { 0 };
    uint8_t length[sizeof(uint32_t)];
    CK_RV rv = read_all(archive, length, sizeof length);

    buffer_clear(record);
    archive->records++;
    if (rv != CKR_OK)
        return rv;
    size_t size = reader_get_u32(&(struct reader){ .data = length, .size = sizeof length });
    if (size <= SEAL_OVERHEAD || size > MAX_SEALED_SIZE)
        return archive_damage(archive, "has an impossible length");

    buffer_put_u64(&context, archive->records);
    if (!buffer_extend(&sealed, size))
        rv = fail(CKR_HOST_MEMORY, "no memory to read a backup's record");
    else if ((rv = read_all(archive, sealed.data, size)) == CKR_OK)
        rv = seal_decrypt(archive->key, &context, sealed.data, size, record);
    buffer_clear(&context);
    buffer_clear(&sealed);
    return rv == CKR_ENCRYPTED_DATA_INVALID ? archive_damage(archive, "fails authentication") : rv;
}

CK_RV archive_check_end(struct archive *archive)
{
    uint8_t byte;
    size_t got;
    CK_RV rv = archive_read_some(archive, &byte, 1, &got);

    return rv == CKR_OK && got > 0 ? archive_damage(archive, "is the last, but more follows") : rv;
}

void archive_rewind(struct archive *archive)
{
    archive->offset = HEADER_SIZE;
    archive->records = 0;
}

CK_RV archive_damage(const struct archive *archive, const char *fault)
{
    return fail(CKR_ENCRYPTED_DATA_INVALID, "the backup is damaged: record %" PRIu64 " %s", archive->records,
                fault);
}
