/*
 * The file is read twice: once to check all of it with no lock held, and again inside the transaction, where
 * a file that has changed meanwhile fails in the same way and rolls everything back.
 */
#include "store/backup/backup.h"

#include "store/backup/archive.h"
#include "store/records/blank.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"
#include "store/records/pin_attempt.h"

#include <string.h>

struct restoration {
    struct archive archive;
    struct buffer record;
    struct store_backup_summary summary;
    struct store_key *key;
    struct pin_record pins[STORE_ROLES];
};

static struct reader record_reader(const struct restoration *job)
{
    return (struct reader){ .data = job->record.data, .size = job->record.size };
}

static void get_pin(struct reader *in, struct pin_record *pin)
{
    pin->parameters.memory_kib = reader_get_u32(in);
    pin->parameters.passes = reader_get_u32(in);
    reader_copy(in, pin->parameters.salt, sizeof pin->parameters.salt);
    reader_copy(in, pin->wrapped_key, sizeof pin->wrapped_key);
    in->failed |= !pin_parameters_valid(&pin->parameters);
}

static CK_RV get_token(struct restoration *job)
{
    struct store_token *token = &job->summary.token;
    CK_RV rv = archive_get(&job->archive, &job->record);

    if (rv != CKR_OK)
        return rv;
    struct reader in = record_reader(job);
    uint8_t kind = reader_get_u8(&in);
    job->summary.time = reader_get_u64(&in);
    reader_copy(&in, token->id.instance, sizeof token->id.instance);
    reader_copy(&in, token->label, sizeof token->label);
    reader_copy(&in, token->serial, sizeof token->serial);
    const uint8_t *root = reader_get(&in, SEAL_KEY_SIZE);
    token->has_user_pin = reader_get_u8(&in) != 0;
    get_pin(&in, &job->pins[STORE_SO]);
    if (token->has_user_pin)
        get_pin(&in, &job->pins[STORE_USER]);
    if (kind != ARCHIVE_TOKEN || !reader_done(&in))
        return archive_damage(&job->archive, "does not describe a token");

    store_key_release(job->key);
    return key_from_root(&token->id, root, &job->key);
}

/* Counts the objects up to the end of the file. Given access, it also stores them under ids after last_id. */
static CK_RV get_objects(struct restoration *job, const struct store_access *access, uint64_t last_id)
{
    CK_RV rv;

    job->summary.objects = 0;
    while ((rv = archive_get(&job->archive, &job->record)) == CKR_OK) {
        struct reader in = record_reader(job);
        struct attrs attrs = { 0 };
        uint8_t kind = reader_get_u8(&in);

        if (kind == ARCHIVE_END && reader_done(&in))
            return archive_check_end(&job->archive);
        uint64_t id = last_id + ++job->summary.objects;
        rv = kind == ARCHIVE_OBJECT ? encoding_get(&attrs, in.data, in.size, ENCODING_WHOLE)
                                    : CKR_DATA_INVALID;
        if (rv == CKR_OK && access)
            rv = envelope_put(access, id, STORE_FIRST_REVISION, &attrs);
        attrs_clear(&attrs);
        if (rv != CKR_OK)
            break;
    }
    return rv == CKR_DATA_INVALID ? archive_damage(&job->archive, "does not describe an object") : rv;
}

static CK_RV check_file(struct restoration *job, const struct store_backup_file *file)
{
    CK_RV rv;

    if ((rv = archive_open(&job->archive, file)) != CKR_OK || (rv = get_token(job)) != CKR_OK)
        return rv;
    return get_objects(job, NULL, 0);
}

static void release(struct restoration *job)
{
    archive_close(&job->archive);
    buffer_clear(&job->record);
    store_key_release(job->key);
}

CK_RV store_backup_check(const struct store_backup_file *file, struct store_backup_summary *summary)
{
    struct restoration job = { 0 };
    CK_RV rv = check_file(&job, file);

    *summary = rv == CKR_OK ? job.summary : (struct store_backup_summary){ 0 };
    release(&job);
    return rv;
}

/* Clients tell tokens apart by serial number, so a copy beside its original gets a new one. */
static CK_RV choose_serial(struct store *store, uint32_t count, struct store_token *token)
{
    for (uint32_t slot = 0; slot < count; slot++) {
        struct store_token other;
        CK_RV rv = record_get_token(store, slot, &other);

        if (rv != CKR_OK && !transaction_found_damage(store, rv))
            return rv;
        if (rv == CKR_OK && slot != token->id.slot &&
            memcmp(other.serial, token->serial, STORE_SERIAL_SIZE) == 0)
            return blank_draw_serial(token->serial);
    }
    return CKR_OK;
}

static CK_RV put_token(struct store *store, struct restoration *job,
                       const struct store_restore_target *target, uint32_t count)
{
    struct store_token *token = &job->summary.token;
    CK_RV rv;

    token->id.slot = target->slot;
    memcpy(token->label, target->label, sizeof token->label);
    if ((rv = choose_serial(store, count, token)) != CKR_OK ||
        (rv = record_put_token(store, token)) != CKR_OK ||
        (rv = record_put_pin(store, &token->id, STORE_SO, &job->pins[STORE_SO])) != CKR_OK)
        return rv;
    return token->has_user_pin ? record_put_pin(store, &token->id, STORE_USER, &job->pins[STORE_USER])
                               : record_delete_pin(store, target->slot, STORE_USER);
}

/* Objects get new ids, so that no process takes one for the object that it has cached. */
static CK_RV put_all(struct store *store, struct restoration *job, const struct store_restore_target *target,
                     const struct attempt *officer)
{
    struct counters counters;
    CK_RV rv = record_get_counters(store, &counters);

    if (rv != CKR_OK)
        return rv;
    if (!target->so_pin)
        rv = blank_check(store, target->slot, counters.tokens);
    else if ((rv = attempt_confirm(officer)) == CKR_OK)
        rv = row_delete_all(store, target->slot);
    archive_rewind(&job->archive);
    if (rv != CKR_OK || (rv = get_token(job)) != CKR_OK ||
        (rv = put_token(store, job, target, counters.tokens)) != CKR_OK)
        return rv;

    struct store_access access = { store, job->summary.token.id, job->key };
    if ((rv = get_objects(job, &access, counters.last_object)) != CKR_OK ||
        (rv = record_take_ids(store, &counters, job->summary.objects)) != CKR_OK)
        return rv;
    counters.tokens += !target->so_pin;
    return record_put_counters(store, &counters);
}

CK_RV store_backup_restore(struct store *store, const struct store_backup_file *file,
                           const struct store_restore_target *target)
{
    struct restoration job = { 0 };
    struct store_token old;
    struct attempt officer = { .store = store, .token = &old.id, .role = STORE_SO };
    CK_RV rv = check_file(&job, file);

    if (rv == CKR_OK && target->so_pin && (rv = store_token_read(store, target->slot, &old)) == CKR_OK)
        rv = attempt_run(&officer, target->so_pin, target->so_pin_size);
    if (rv == CKR_OK &&
        (rv = transaction_begin(store, target->so_pin ? TRANSACTION_WRITE : TRANSACTION_CREATE)) == CKR_OK)
        rv = transaction_end(store, put_all(store, &job, target, &officer));
    store_key_release(officer.key);
    release(&job);
    return rv;
}
