#include "store/backup/backup.h"

#include "store/backup/archive.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/records/token_key.h"

#include <time.h>

static CK_RV put_pin(const struct store_access *access, enum store_role role, struct buffer *record)
{
    struct pin_record pin;
    CK_RV rv = record_get_pin(access->store, &access->token, role, &pin);

    buffer_put_u32(record, pin.format);
    record_encode_pin(record, &pin);
    return rv;
}

static CK_RV put_token(const struct store_access *access, const struct store_backup_summary *summary,
                       struct archive *archive)
{
    const struct store_token *token = &summary->token;
    struct buffer record = { 0 };

    buffer_put_u8(&record, ARCHIVE_TOKEN);
    buffer_put_u64(&record, summary->time);
    buffer_put(&record, token->id.instance, sizeof token->id.instance);
    buffer_put(&record, token->label, sizeof token->label);
    buffer_put(&record, token->serial, sizeof token->serial);
    buffer_put(&record, access->key->root, sizeof access->key->root);
    buffer_put_u8(&record, token->has_user_pin);
    CK_RV rv = put_pin(access, STORE_SO, &record);
    if (rv == CKR_OK && token->has_user_pin)
        rv = put_pin(access, STORE_USER, &record);
    keyring_encode(&record, &access->key->ring);
    if (rv == CKR_OK)
        rv = archive_put(archive, &record);
    buffer_clear(&record);
    return rv;
}

static CK_RV put_object(const struct store_access *access, uint64_t id, struct archive *archive)
{
    struct buffer record = { 0 };
    struct attrs attrs = { 0 };
    struct head head;
    CK_RV rv = envelope_get(access, id, &head, &attrs);

    if (rv == CKR_OK) {
        buffer_put_u8(&record, ARCHIVE_OBJECT);
        encoding_put_attrs(&record, &attrs, ENCODING_WHOLE);
        rv = archive_put(archive, &record);
    }
    attrs_clear(&attrs);
    return rv == CKR_OBJECT_HANDLE_INVALID
               ? transaction_damage(access->store, "object", id, "is listed but cannot be found")
               : rv;
}

/* Both tables are asked, so that one lost row fails the backup and does not just shorten it. */
static CK_RV put_objects(const struct store_access *access, struct archive *archive, uint64_t *count)
{
    struct sql *sql = &access->store->sql;
    sqlite3_stmt *row = NULL;
    CK_RV rv = ledger_check_none_lost(access->store, access->token.slot);

    if (rv == CKR_OK)
        rv = row_list(access->store, access->token.slot, &row);
    while (row && (rv = put_object(access, (uint64_t)sqlite3_column_int64(row, 0), archive)) == CKR_OK) {
        ++*count;
        rv = sql_next(sql, &row);
    }
    return rv;
}

static CK_RV put_all(const struct store_access *access, struct archive *archive,
                     struct store_backup_summary *summary)
{
    struct buffer end = { 0 };
    CK_RV rv;

    summary->time = (uint64_t)time(NULL);
    if ((rv = record_get_instance(access->store, &access->token, &summary->token)) != CKR_OK ||
        (rv = keyring_require_newest(access->store, &summary->token, access->key)) != CKR_OK ||
        (rv = put_token(access, summary, archive)) != CKR_OK ||
        (rv = put_objects(access, archive, &summary->objects)) != CKR_OK)
        return rv;
    buffer_put_u8(&end, ARCHIVE_END);
    return archive_put(archive, &end);
}

CK_RV store_backup_write(const struct store_access *access, const struct store_backup_file *file,
                         struct store_backup_summary *summary)
{
    struct archive archive = { 0 };
    CK_RV rv;

    *summary = (struct store_backup_summary){ 0 };
    if ((rv = token_key_require(access->key, &access->token)) == CKR_OK &&
        (rv = archive_create(&archive, file)) == CKR_OK &&
        (rv = transaction_begin(access->store, TRANSACTION_READ)) == CKR_OK)
        rv = transaction_end(access->store, put_all(access, &archive, summary));
    archive_close(&archive);
    return rv;
}
