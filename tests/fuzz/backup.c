/*
 * Backups. The input holds the records, which are sealed here as anyone with the passphrase could seal them,
 * and then changes to the file. What passes the check must restore to a sound token, and nothing else may.
 */
#include "store/backup/archive.h"
#include "tests/fuzz/support/token.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>
#include <unistd.h>

#define PASSPHRASE "passphrase"

enum { MAX_RECORDS = 8, CHECKED_SIZE = 72 /* the header's bytes before its checksum */ };

static void close_descriptor(void *descriptor)
{
    close(*(int *)descriptor);
}

static struct store_backup_file open_file(const char *path)
{
    int *descriptor = test_alloc(sizeof *descriptor);

    CHECK((*descriptor = open(path, O_RDWR)) >= 0);
    test_defer(close_descriptor, descriptor);
    return (struct store_backup_file){ *descriptor, PASSPHRASE, strlen(PASSPHRASE) };
}

static void write_backup(const struct store_backup_file *file)
{
    struct store_backup_summary summary;
    struct store_token token;
    struct store_key *key = NULL;
    struct store *store = NULL;

    CHECK_EQ(store_open(fuzz_store, &store), CKR_OK);
    CHECK_EQ(store_token_read(store, 0, &token), CKR_OK);
    CHECK_EQ(store_login(store, &token.id, STORE_USER, fuzz_user_pin, strlen(fuzz_user_pin), &key), CKR_OK);
    CHECK_EQ(store_backup_write(&(struct store_access){ store, token.id, key }, file, &summary), CKR_OK);
    store_key_release(key);
    store_close(store);
}

/* One seed for each object of a real backup, but the guarded key. */
void fuzz_set_up(void)
{
    struct buffer *token = fuzz_buffer(), *object = fuzz_buffer();
    struct archive archive;

    fuzz_token_set_up();
    struct store_backup_file file = open_file(fuzz_file("", 0));
    write_backup(&file);
    CHECK_EQ(archive_open(&archive, &file), CKR_OK);
    CHECK_EQ(archive_get(&archive, token), CKR_OK);
    for (size_t i = 0; i < SPECIMEN_GUARDED; i++) {
        struct buffer *seed = fuzz_buffer();

        CHECK_EQ(archive_get(&archive, object), CKR_OK);
        buffer_put_u8(seed, 3);
        buffer_put_field(seed, token->data, token->size);
        buffer_put_field(seed, object->data, object->size);
        buffer_put_field(seed, (uint8_t[]){ ARCHIVE_END }, 1);
        fuzz_seed(seed->data, seed->size);
    }
    archive_close(&archive);
}

static void seal_records(struct reader *input, const struct store_backup_file *file)
{
    struct archive archive;

    CHECK_EQ(archive_create(&archive, file), CKR_OK);
    for (size_t left = draw_below(input, MAX_RECORDS); left > 0; left--) {
        struct buffer record = { 0 };
        size_t size = 0;
        const uint8_t *data = reader_get_field(input, &size);

        buffer_put(&record, data, data ? size : 0);
        CHECK_EQ(archive_put(&archive, &record), CKR_OK);
    }
    archive_close(&archive);
}

static void change_file(struct reader *input, const char *path)
{
    struct buffer *bytes = fuzz_read_file(path);

    draw_changes(input, bytes);
    if (reader_get_u8(input) % 2 && bytes->size >= CHECKED_SIZE + SHA256_DIGEST_LENGTH)
        SHA256(bytes->data, CHECKED_SIZE, bytes->data + CHECKED_SIZE);
    fuzz_write_file(path, bytes->data, bytes->size);
}

void fuzz_one(struct reader *input)
{
    const char *path = fuzz_file("", 0);
    struct store_backup_file file = open_file(path);
    struct gpuhsm_backup backup = { .size = sizeof backup,
                                    .descriptor = file.descriptor,
                                    .passphrase = file.passphrase,
                                    .passphrase_size = file.passphrase_size };
    uint64_t faults = 0;

    seal_records(input, &file);
    change_file(input, path);
    fuzz_token_reset();
    fuzz_token_initialize();
    CK_RV checked = fuzz_vendor->check_backup(&backup);
    memset(backup.label, 'r', sizeof backup.label);
    CHECK_EQ(fuzz_vendor->restore_backup(1, NULL, 0, &backup), checked);
    if (checked != CKR_OK)
        return;
    CHECK_EQ(fuzz_token_check(GPUHSM_WHOLE_STORE, 0, &faults), CKR_OK);
    CHECK_EQ(faults, 0);
    fuzz_token_use_all(1);
}
