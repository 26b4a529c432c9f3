/*
 * The file is read once to check all of it with no lock held, and again inside the transaction, where a file
 * that has changed meanwhile fails in the same way and rolls everything back.
 */
#include "store/backup/backup.h"

#include "common/log.h"
#include "store/backup/archive.h"
#include "store/backup/losses.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"
#include "store/records/pin_attempt.h"
#include "store/records/record.h"

#include <inttypes.h>
#include <string.h>

struct restoration {
    struct archive archive;
    struct buffer record;
    struct store_backup_summary summary;
    struct store_key *key;
    struct pin_record pins[STORE_ROLES];
    struct backup_contents contents; /* listed while it has a key */
};

static struct reader record_reader(const struct restoration *restore)
{
    return (struct reader){ .data = restore->record.data, .size = restore->record.size };
}

static void get_pin(struct restoration *restore, struct reader *in, enum store_role role)
{
    record_decode_pin(in, restore->archive.format > 1 ? reader_get_u32(in) : 1, &restore->pins[role]);
}

static CK_RV get_token(struct restoration *restore)
{
    struct store_token *token = &restore->summary.token;
    CK_RV rv = archive_get(&restore->archive, &restore->record);

    if (rv != CKR_OK)
        return rv;
    struct reader in = record_reader(restore);
    uint8_t kind = reader_get_u8(&in);
    restore->summary.time = reader_get_u64(&in);
    reader_copy(&in, token->id.instance, sizeof token->id.instance);
    reader_copy(&in, token->label, sizeof token->label);
    reader_copy(&in, token->serial, sizeof token->serial);
    const uint8_t *root = reader_get(&in, SEAL_KEY_SIZE);
    token->has_user_pin = reader_get_u8(&in) != 0;
    get_pin(restore, &in, STORE_SO);
    if (token->has_user_pin)
        get_pin(restore, &in, STORE_USER);
    if (kind != ARCHIVE_TOKEN || in.failed || (restore->archive.format == 1 && in.size > 0))
        return archive_damage(&restore->archive, "does not describe a token");

    store_key_release(restore->key);
    if ((rv = token_key_from_root(&token->id, root, &restore->key)) != CKR_OK)
        return rv;
    if (restore->archive.format > 1)
        rv = keyring_decode(restore->key, in, NULL);
    token->last_reset = restore->key->ring.last_reset;
    return rv == CKR_DATA_INVALID ? archive_damage(&restore->archive, "has a malformed keyring") : rv;
}

/* Counts the objects up to the end of the file. Given access, it also stores them under ids after last_id. */
static CK_RV get_objects(struct restoration *restore, const struct store_access *access, uint64_t last_id)
{
    CK_RV rv;

    restore->summary.objects = 0;
    while ((rv = archive_get(&restore->archive, &restore->record)) == CKR_OK) {
        struct reader in = record_reader(restore);
        struct attrs attrs = { 0 };
        uint8_t kind = reader_get_u8(&in);

        if (kind == ARCHIVE_END && reader_done(&in))
            return archive_check_end(&restore->archive);
        uint64_t id = last_id + ++restore->summary.objects;
        rv = kind == ARCHIVE_OBJECT ? encoding_get(&attrs, in.data, in.size, ENCODING_WHOLE)
                                    : CKR_DATA_INVALID;
        if (rv == CKR_OK && access)
            rv = envelope_put(access, id, STORE_FIRST_REVISION, &attrs);
        else if (rv == CKR_OK && restore->contents.key)
            rv = losses_add_saved(&restore->contents, &attrs);
        attrs_clear(&attrs);
        if (rv != CKR_OK)
            break;
    }
    return rv == CKR_DATA_INVALID ? archive_damage(&restore->archive, "does not describe an object") : rv;
}

static CK_RV check_file(struct restoration *restore, const struct store_backup_file *file)
{
    CK_RV rv;

    if ((rv = archive_open(&restore->archive, file)) != CKR_OK || (rv = get_token(restore)) != CKR_OK)
        return rv;
    return get_objects(restore, NULL, 0);
}

static void release(struct restoration *restore)
{
    archive_close(&restore->archive);
    buffer_clear(&restore->record);
    buffer_clear(&restore->contents.fingerprints);
    store_key_release(restore->key);
}

CK_RV store_backup_check(const struct store_backup_file *file, struct store_backup_summary *summary)
{
    struct restoration restore = { 0 };
    CK_RV rv = check_file(&restore, file);

    *summary = rv == CKR_OK ? restore.summary : (struct store_backup_summary){ 0 };
    release(&restore);
    return rv;
}

static CK_RV put_token(struct store *store, struct restoration *restore,
                       const struct store_restore_target *target, uint32_t count)
{
    struct store_token *token = &restore->summary.token;
    CK_RV rv;

    token->id.slot = target->slot;
    memcpy(token->label, target->label, sizeof token->label);
    if ((rv = record_choose_serial(store, count, token)) != CKR_OK ||
        (rv = record_replace_pin(store, &token->id, STORE_SO, &restore->pins[STORE_SO])) != CKR_OK ||
        (token->has_user_pin &&
         (rv = record_replace_pin(store, &token->id, STORE_USER, &restore->pins[STORE_USER])) != CKR_OK))
        return rv;
    /* A PIN that the restore replaces, or one of another copy, must open no later object. */
    return keyring_advance(store, token, restore->key, STORE_SO, NULL);
}

/* Each setting of a PIN draws a new salt. */
static CK_RV compare_pin(struct store *store, const struct restoration *restore,
                         const struct store_token *token, enum store_role role, bool *differs)
{
    struct pin_record pin;

    if (role == STORE_USER && !(token->has_user_pin && restore->summary.token.has_user_pin)) {
        *differs = token->has_user_pin != restore->summary.token.has_user_pin;
        return CKR_OK;
    }
    CK_RV rv = record_get_pin(store, &token->id, role, &pin);
    *differs =
        rv != CKR_OK || memcmp(pin.parameters.salt, restore->pins[role].parameters.salt, PIN_SALT_SIZE) != 0;
    return transaction_found_damage(store, rv) ? CKR_OK : rv;
}

/* Runs in the restore's transaction, so that no key can be made between this and the removal. */
static CK_RV compare(struct store *store, struct restoration *restore, const struct pin_attempt *so_attempt,
                     struct store_losses *losses)
{
    struct store_token token;
    CK_RV rv;

    archive_rewind(&restore->archive);
    restore->contents.key = restore->archive.key;
    restore->contents.token = (struct store_access){ store, *so_attempt->token, so_attempt->key };
    if ((rv = pin_attempt_confirm(so_attempt)) != CKR_OK ||
        (rv = record_get_instance(store, so_attempt->token, &token)) != CKR_OK ||
        (rv = get_token(restore)) != CKR_OK || (rv = get_objects(restore, NULL, 0)) != CKR_OK ||
        (rv = compare_pin(store, restore, &token, STORE_SO, &losses->pin_differs[STORE_SO])) != CKR_OK ||
        (rv = compare_pin(store, restore, &token, STORE_USER, &losses->pin_differs[STORE_USER])) != CKR_OK)
        return rv;
    return losses_find(&restore->contents, losses);
}

static CK_RV remove_objects(struct store *store, struct restoration *restore,
                            const struct store_restore_target *target, const struct pin_attempt *so_attempt)
{
    struct store_losses losses = { 0 };
    CK_RV rv = compare(store, restore, so_attempt, &losses);

    if (rv == CKR_OK && losses.keys > 0 && (target->drop_keys == 0 || losses.newest_key > target->drop_keys))
        return fail(STORE_KEYS_WOULD_BE_LOST, "the backup lacks %" PRIu64 " of the token's keys",
                    losses.keys);
    return rv == CKR_OK ? row_delete_all(store, target->slot) : rv;
}

/* Objects get new ids, so that no process takes one for the object that it has cached. */
static CK_RV put_all(struct store *store, struct restoration *restore,
                     const struct store_restore_target *target, const struct pin_attempt *so_attempt)
{
    struct counters counters;
    CK_RV rv = record_get_counters(store, &counters);

    if (rv != CKR_OK)
        return rv;
    if (!target->so_pin)
        rv = record_check_blank_slot(store, target->slot, counters.tokens);
    else
        rv = remove_objects(store, restore, target, so_attempt);
    archive_rewind(&restore->archive);
    if (rv != CKR_OK || (rv = get_token(restore)) != CKR_OK ||
        (rv = put_token(store, restore, target, counters.tokens)) != CKR_OK)
        return rv;

    struct store_access access = { store, restore->summary.token.id, restore->key };
    if ((rv = get_objects(restore, &access, counters.last_object)) != CKR_OK ||
        (rv = record_take_ids(store, &counters, restore->summary.objects)) != CKR_OK)
        return rv;
    counters.tokens += !target->so_pin;
    return record_put_counters(store, &counters);
}

CK_RV store_backup_restore(struct store *store, const struct store_backup_file *file,
                           const struct store_restore_target *target, struct store_losses *preview)
{
    enum transaction_mode mode = preview          ? TRANSACTION_READ
                                 : target->so_pin ? TRANSACTION_WRITE
                                                  : TRANSACTION_CREATE;
    struct restoration restore = { 0 };
    struct store_token old;
    struct pin_attempt so_attempt = { .store = store, .token = &old.id, .role = STORE_SO };
    CK_RV rv = check_file(&restore, file);

    if (rv == CKR_OK && target->so_pin && (rv = store_token_read(store, target->slot, &old)) == CKR_OK)
        rv = pin_attempt_run(&so_attempt, target->so_pin, target->so_pin_size);
    if (rv == CKR_OK && (rv = transaction_begin(store, mode)) == CKR_OK) {
        if (!preview)
            rv = put_all(store, &restore, target, &so_attempt);
        else if (target->so_pin)
            rv = compare(store, &restore, &so_attempt, preview);
        rv = transaction_end(store, rv);
    }
    store_key_release(so_attempt.key);
    release(&restore);
    return rv;
}
