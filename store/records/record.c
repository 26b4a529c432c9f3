#include "store/records/record.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "crypto/random.h"
#include "store/object.h"
#include "store/records/token_key.h"
#include "store/sqlite/schema.h"

#include <string.h>

/* The first byte of whatever is hashed or authenticated, so that no record can pass for another kind. */
enum { KIND_COUNTERS = 'C', KIND_TOKEN = 'T', KIND_PIN = 'P', KIND_KEYRING = 'K', KIND_LEDGER = 'L' };

enum { CHECKSUM_SIZE = SHA256_DIGEST_LENGTH, KDF_ARGON2ID = 1 };

struct table {
    const char *noun;
    const char *select;
    const char *replace;
};

#define TABLE(name, noun)                                                                                    \
    {                                                                                                        \
        noun, "SELECT record FROM " name " WHERE id = ?", "REPLACE INTO " name " VALUES (?, ?)"              \
    }

static const struct table counters_table = TABLE("counters", "counter record");
static const struct table tokens_table = TABLE("tokens", "token");
static const struct table pins_table = TABLE("pins", "PIN record");
static const struct table keyrings_table = TABLE("keyrings", "keyring record");
static const struct table ledgers_table = TABLE("ledgers", "the ledger of token");

static void put_start(struct buffer *out, uint8_t kind, uint32_t format)
{
    buffer_put_u8(out, kind);
    buffer_put_u32(out, format);
}

static void checksum_of(uint32_t id, const uint8_t *body, size_t size, uint8_t checksum[CHECKSUM_SIZE])
{
    const uint8_t row[] = { (uint8_t)(id >> 24), (uint8_t)(id >> 16), (uint8_t)(id >> 8), (uint8_t)id };
    struct digest digest;

    digest_init(&digest, &digest_sha256);
    digest_update(&digest, body, size);
    digest_update(&digest, row, sizeof row);
    digest_final(&digest, checksum);
}

/* Clears the body. */
static CK_RV put_record(struct store *store, const struct table *table, uint32_t id, struct buffer *body)
{
    size_t size = body->size;
    uint8_t *checksum = buffer_extend(body, CHECKSUM_SIZE);
    CK_RV rv;

    if (checksum) {
        checksum_of(id, body->data, size, checksum);
        rv = transaction_change(store, table->replace,
                                SQL_VALUES(SQL_INT(id), SQL_BLOB(body->data, body->size)));
    } else {
        rv = fail(CKR_HOST_MEMORY, "no memory to write a %s", table->noun);
    }
    buffer_clear(body);
    return rv;
}

/* Leaves body after the record's kind and format. If there is no such row, body->data is NULL. */
static CK_RV get_record(struct store *store, const struct table *table, uint32_t id, uint8_t kind,
                        struct reader *body, uint32_t *format)
{
    uint8_t checksum[CHECKSUM_SIZE];
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql, table->select, SQL_VALUES(SQL_INT(id)), &row);

    *body = (struct reader){ 0 };
    if (rv != CKR_OK || !row || (rv = sql_blob(&store->sql, row, 0, body)) != CKR_OK)
        return rv;
    if (body->size < CHECKSUM_SIZE)
        return transaction_damage(store, table->noun, id, "is truncated");
    body->size -= CHECKSUM_SIZE;
    checksum_of(id, body->data, body->size, checksum);
    if (memcmp(checksum, body->data + body->size, CHECKSUM_SIZE) != 0)
        return transaction_damage(store, table->noun, id, "fails its checksum");
    bool known = reader_get_u8(body) == kind;
    uint32_t found = reader_get_u32(body);
    if (!known || found == 0 || found > SCHEMA_FORMAT)
        return transaction_damage(store, table->noun, id, "is of another kind or format");
    if (format)
        *format = found;
    return CKR_OK;
}

static CK_RV count_token_rows(struct store *store, uint32_t *count)
{
    sqlite3_stmt *row;
    CK_RV rv = sql_query(&store->sql, "SELECT max(id) + 1 FROM tokens WHERE id >= 0 AND id < ?",
                         SQL_VALUES(SQL_INT(STORE_MAX_TOKENS)), &row);

    *count = row ? (uint32_t)sqlite3_column_int(row, 0) : 0;
    return rv;
}

CK_RV record_get_counters(struct store *store, struct counters *counters)
{
    struct reader body;
    uint32_t rows;
    CK_RV rv;

    *counters = (struct counters){ 0 };
    if ((rv = count_token_rows(store, &rows)) != CKR_OK ||
        (rv = get_record(store, &counters_table, 0, KIND_COUNTERS, &body, NULL)) != CKR_OK)
        return rv;
    if (!body.data)
        return rows ? transaction_damage(store, counters_table.noun, 0, "is missing") : CKR_OK;
    counters->tokens = reader_get_u32(&body);
    counters->last_object = reader_get_u64(&body);
    if (!reader_done(&body) || counters->tokens < rows || counters->tokens > STORE_MAX_TOKENS ||
        counters->last_object > STORE_MAX_OBJECT_ID)
        return transaction_damage(store, counters_table.noun, 0, "is malformed or out of date");
    return CKR_OK;
}

CK_RV record_put_counters(struct store *store, const struct counters *counters)
{
    struct buffer body = { 0 };

    put_start(&body, KIND_COUNTERS, SCHEMA_FORMAT);
    buffer_put_u32(&body, counters->tokens);
    buffer_put_u64(&body, counters->last_object);
    return put_record(store, &counters_table, 0, &body);
}

CK_RV record_take_ids(const struct store *store, struct counters *counters, uint64_t count)
{
    if (count > STORE_MAX_OBJECT_ID - counters->last_object)
        return fail(CKR_DEVICE_MEMORY, "the store %s has used all its object ids", store->file.path);
    counters->last_object += count;
    return CKR_OK;
}

CK_RV record_count_tokens(struct store *store, uint32_t *count)
{
    struct counters counters;
    CK_RV rv = record_get_counters(store, &counters);

    *count = counters.tokens;
    if (rv != CKR_DEVICE_ERROR)
        return rv;
    CK_RV counted = count_token_rows(store, count);
    return counted != CKR_OK || *count > 0 ? counted : rv;
}

CK_RV record_get_token(struct store *store, uint32_t slot, struct store_token *token)
{
    struct reader body;
    uint32_t count, format = 0;
    CK_RV rv = get_record(store, &tokens_table, slot, KIND_TOKEN, &body, &format);

    *token = (struct store_token){ .id.slot = slot };
    if (rv != CKR_OK)
        return rv;
    if (!body.data) {
        if ((rv = record_count_tokens(store, &count)) != CKR_OK)
            return rv;
        return slot < count ? transaction_damage(store, "token", slot, "is missing") : CKR_TOKEN_NOT_PRESENT;
    }
    reader_copy(&body, token->id.instance, sizeof token->id.instance);
    reader_copy(&body, token->label, sizeof token->label);
    reader_copy(&body, token->serial, sizeof token->serial);
    token->has_user_pin = reader_get_u8(&body) != 0;
    if (format > 1) {
        reader_copy(&body, token->commitment, sizeof token->commitment);
        token->last_reset = reader_get_u64(&body);
    }
    if (!reader_done(&body) || slot >= STORE_MAX_TOKENS)
        return transaction_damage(store, "token", slot, "is malformed");
    return CKR_OK;
}

CK_RV record_put_token(struct store *store, const struct store_token *token)
{
    struct buffer body = { 0 };

    put_start(&body, KIND_TOKEN, SCHEMA_FORMAT);
    buffer_put(&body, token->id.instance, sizeof token->id.instance);
    buffer_put(&body, token->label, sizeof token->label);
    buffer_put(&body, token->serial, sizeof token->serial);
    buffer_put_u8(&body, token->has_user_pin);
    buffer_put(&body, token->commitment, sizeof token->commitment);
    buffer_put_u64(&body, token->last_reset);
    return put_record(store, &tokens_table, token->id.slot, &body);
}

CK_RV record_get_instance(struct store *store, const struct store_token_id *id, struct store_token *token)
{
    CK_RV rv = record_get_token(store, id->slot, token);

    if (rv == CKR_TOKEN_NOT_PRESENT ||
        (rv == CKR_OK && memcmp(token->id.instance, id->instance, sizeof id->instance) != 0))
        return fail(CKR_DEVICE_REMOVED, "token %u of the store %s is gone or has been initialised again",
                    id->slot, store->file.path);
    return rv;
}

CK_RV record_check_blank_slot(const struct store *store, uint32_t slot, uint32_t count)
{
    if (slot > count)
        return fail(CKR_SLOT_ID_INVALID, "the store %s has no slot %u", store->file.path, slot);
    if (slot < count)
        return fail(CKR_DEVICE_REMOVED,
                    "another application has just made a token in slot %u of the store %s", slot,
                    store->file.path);
    if (count == STORE_MAX_TOKENS)
        return fail(CKR_DEVICE_MEMORY, "the store %s has its limit of %u tokens", store->file.path, count);
    return CKR_OK;
}

CK_RV record_choose_serial(struct store *store, uint32_t count, struct store_token *token)
{
    for (uint32_t slot = 0; slot < count; slot++) {
        struct store_token other;
        CK_RV rv = record_get_token(store, slot, &other);

        if (rv != CKR_OK && !transaction_found_damage(store, rv))
            return rv;
        if (rv == CKR_OK && slot != token->id.slot &&
            memcmp(other.serial, token->serial, STORE_SERIAL_SIZE) == 0)
            return random_hex_digits(token->serial, sizeof token->serial);
    }
    return CKR_OK;
}

CK_RV record_begin_access(const struct store_access *access, enum transaction_mode mode)
{
    struct store_token token;
    CK_RV rv = transaction_begin(access->store, mode);

    if (rv != CKR_OK)
        return rv;
    if ((rv = record_get_instance(access->store, &access->token, &token)) == CKR_OK && access->key) {
        if (mode != TRANSACTION_READ)
            rv = keyring_require_newest(access->store, &token, access->key);
        else if ((rv = token_key_require(access->key, &token.id)) == CKR_OK)
            rv = keyring_follow(access->store, &token, access->key);
    }
    return rv == CKR_OK ? rv : transaction_end(access->store, rv);
}

uint32_t record_role_row(uint32_t slot, enum store_role role)
{
    return 2 * slot + (role == STORE_USER);
}

static void put_parameters(struct buffer *out, const struct pin_parameters *parameters)
{
    buffer_put_u32(out, parameters->memory_kib);
    buffer_put_u32(out, parameters->passes);
    buffer_put(out, parameters->salt, sizeof parameters->salt);
}

static void get_parameters(struct reader *in, struct pin_parameters *parameters)
{
    parameters->memory_kib = reader_get_u32(in);
    parameters->passes = reader_get_u32(in);
    reader_copy(in, parameters->salt, sizeof parameters->salt);
    in->failed |= !pin_parameters_valid(parameters);
}

static void put_role(struct buffer *out, const struct store_token_id *token, enum store_role role)
{
    buffer_put(out, token->instance, sizeof token->instance);
    buffer_put_u8(out, role == STORE_USER);
}

static bool get_role(struct reader *in, const struct store_token_id *token, enum store_role role)
{
    const uint8_t *instance = reader_get(in, sizeof token->instance);

    return reader_get_u8(in) == (role == STORE_USER) && instance &&
           memcmp(instance, token->instance, sizeof token->instance) == 0;
}

static void put_pin_start(struct buffer *out, const struct store_token_id *token, enum store_role role,
                          const struct pin_record *pin)
{
    put_start(out, KIND_PIN, pin->format);
    put_role(out, token, role);
    buffer_put_u8(out, KDF_ARGON2ID);
}

void record_pin_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                        const struct pin_record *pin)
{
    put_pin_start(out, token, role, pin);
    put_parameters(out, &pin->parameters);
}

size_t record_wrapped_size(const struct pin_record *pin)
{
    return sizeof pin->wrapped_key - (pin->format == 1 ? X25519_SIZE : 0);
}

static void put_former(struct buffer *out, const struct pin_record *pin)
{
    buffer_put_u8(out, pin->former_count);
    for (const struct former_pin *former = pin->former; former < pin->former + pin->former_count; former++) {
        put_parameters(out, &former->parameters);
        buffer_put(out, former->verifier, sizeof former->verifier);
    }
}

static void get_former(struct reader *in, struct pin_record *pin)
{
    uint8_t count = reader_get_u8(in);

    in->failed |= count > STORE_FORMER_PINS;
    for (; !in->failed && pin->former_count < count; pin->former_count++) {
        struct former_pin *former = &pin->former[pin->former_count];
        get_parameters(in, &former->parameters);
        reader_copy(in, former->verifier, sizeof former->verifier);
    }
}

void record_encode_pin(struct buffer *out, const struct pin_record *pin)
{
    put_parameters(out, &pin->parameters);
    buffer_put(out, pin->wrapped_key, record_wrapped_size(pin));
    if (pin->format == 1)
        return;
    buffer_put(out, pin->verifier, sizeof pin->verifier);
    put_former(out, pin);
}

void record_decode_pin(struct reader *in, uint32_t format, struct pin_record *pin)
{
    *pin = (struct pin_record){ .format = format };
    in->failed |= format == 0 || format > SCHEMA_FORMAT;
    get_parameters(in, &pin->parameters);
    reader_copy(in, pin->wrapped_key, record_wrapped_size(pin));
    if (format == 1)
        return;
    reader_copy(in, pin->verifier, sizeof pin->verifier);
    get_former(in, pin);
}

/* Reads what follows the role. Returns whether it is well formed. */
static bool get_pin_rest(struct reader *in, uint32_t format, struct pin_record *pin)
{
    uint8_t kdf = reader_get_u8(in);

    record_decode_pin(in, format, pin);
    pin->failures = reader_get_u32(in);
    if (format == 1 && in->size > 0)
        get_former(in, pin);
    return reader_done(in) && kdf == KDF_ARGON2ID && pin->failures <= STORE_PIN_TRIES;
}

CK_RV record_get_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                     struct pin_record *pin)
{
    const char *noun = role == STORE_USER ? "the user's PIN of token" : "the SO PIN of token";
    struct reader body;
    uint32_t format = 0;
    CK_RV rv = get_record(store, &pins_table, record_role_row(token->slot, role), KIND_PIN, &body, &format);

    *pin = (struct pin_record){ 0 };
    if (rv != CKR_OK)
        return rv;
    if (!body.data)
        return transaction_damage(store, noun, token->slot, "is missing");

    bool ours = get_role(&body, token, role);
    if (!get_pin_rest(&body, format, pin))
        return transaction_damage(store, noun, token->slot, "is malformed or out of bounds");
    if (!ours)
        return transaction_damage(store, noun, token->slot, "belongs to another token or role");

    const struct unsaved_failures *unsaved = &store->unsaved[token->slot][role];
    if (unsaved->count > pin->failures && memcmp(unsaved->salt, pin->parameters.salt, PIN_SALT_SIZE) == 0)
        pin->failures = unsaved->count;
    return CKR_OK;
}

CK_RV record_put_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                     const struct pin_record *pin)
{
    struct buffer body = { 0 };

    put_pin_start(&body, token, role, pin);
    record_encode_pin(&body, pin);
    buffer_put_u32(&body, pin->failures);
    if (pin->format == 1 && pin->former_count > 0) /* it has been restored over a later PIN */
        put_former(&body, pin);
    return put_record(store, &pins_table, record_role_row(token->slot, role), &body);
}

static void remember(struct pin_record *pin, const struct pin_parameters *parameters, const uint8_t *verifier)
{
    if (pin->former_count == STORE_FORMER_PINS ||
        memcmp(parameters->salt, pin->parameters.salt, sizeof parameters->salt) == 0)
        return;
    pin->former[pin->former_count].parameters = *parameters;
    memcpy(pin->former[pin->former_count++].verifier, verifier, SEAL_MAC_SIZE);
}

/* The old record may be of another instance: a verifier is bound to none. */
CK_RV record_replace_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                         const struct pin_record *pin)
{
    struct pin_record old = { 0 }, merged = *pin;
    struct reader body;
    uint32_t format = 0;
    CK_RV rv = get_record(store, &pins_table, record_role_row(token->slot, role), KIND_PIN, &body, &format);

    if (rv != CKR_OK && !transaction_found_damage(store, rv))
        return rv;
    bool found = rv == CKR_OK && body.data;
    if (found)
        (void)get_role(&body, token, role);
    if (found && get_pin_rest(&body, format, &old) && (format > 1 || old.former_count > 0)) {
        merged.former_count = 0;
        if (format > 1)
            remember(&merged, &old.parameters, old.verifier);
        for (size_t i = 0; i < old.former_count; i++)
            remember(&merged, &old.former[i].parameters, old.former[i].verifier);
    }
    return record_put_pin(store, token, role, &merged);
}

CK_RV record_delete_role(struct store *store, uint32_t slot, enum store_role role)
{
    struct sql_values row = SQL_VALUES(SQL_INT(record_role_row(slot, role)));
    CK_RV rv = transaction_change(store, "DELETE FROM pins WHERE id = ?", row);

    return rv == CKR_OK ? transaction_change(store, "DELETE FROM keyrings WHERE id = ?", row) : rv;
}

CK_RV record_has_keyring(struct store *store, uint32_t slot, bool *exists)
{
    sqlite3_stmt *row = NULL;
    CK_RV rv = CKR_OK;

    if (store->format > 1)
        rv = sql_query(
            &store->sql, "SELECT 1 FROM keyrings WHERE id IN (?, ?)",
            SQL_VALUES(SQL_INT(record_role_row(slot, STORE_SO)), SQL_INT(record_role_row(slot, STORE_USER))),
            &row);
    *exists = row != NULL;
    return rv;
}

void record_keyring_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                            const struct keyring_record *keyring)
{
    put_start(out, KIND_KEYRING, 2);
    put_role(out, token, role);
    buffer_put(out, keyring->commitment, sizeof keyring->commitment);
    buffer_put_u64(out, keyring->last_reset);
    buffer_put(out, keyring->ephemeral_key, sizeof keyring->ephemeral_key);
}

CK_RV record_get_keyring(struct store *store, const struct store_token_id *token, enum store_role role,
                         struct keyring_record *keyring)
{
    const char *noun = role == STORE_USER ? "the user's keyring of token" : "the SO's keyring of token";
    struct reader body = { 0 };
    CK_RV rv = CKR_OK;

    *keyring = (struct keyring_record){ 0 };
    if (store->format > 1)
        rv =
            get_record(store, &keyrings_table, record_role_row(token->slot, role), KIND_KEYRING, &body, NULL);
    if (rv != CKR_OK)
        return rv;
    if (!body.data)
        return transaction_damage(store, noun, token->slot, "is missing");
    bool ours = get_role(&body, token, role);
    reader_copy(&body, keyring->commitment, sizeof keyring->commitment);
    keyring->last_reset = reader_get_u64(&body);
    reader_copy(&body, keyring->ephemeral_key, sizeof keyring->ephemeral_key);
    keyring->sealed = body;
    if (body.failed)
        return transaction_damage(store, noun, token->slot, "is malformed");
    return ours ? CKR_OK : transaction_damage(store, noun, token->slot, "belongs to another token or role");
}

CK_RV record_put_keyring(struct store *store, const struct store_token_id *token, enum store_role role,
                         const struct keyring_record *keyring)
{
    struct buffer body = { 0 };

    record_keyring_context(&body, token, role, keyring);
    buffer_put(&body, keyring->sealed.data, keyring->sealed.size);
    return put_record(store, &keyrings_table, record_role_row(token->slot, role), &body);
}

CK_RV record_get_pin_instance(struct store *store, enum store_role role, struct store_token_id *token)
{
    struct reader body;
    CK_RV rv = get_record(store, &pins_table, record_role_row(token->slot, role), KIND_PIN, &body, NULL);

    if (rv != CKR_OK)
        return rv;
    reader_copy(&body, token->instance, sizeof token->instance);
    return body.failed ? transaction_damage(store, "a PIN of token", token->slot, "is missing") : CKR_OK;
}

CK_RV record_get_ledger(struct store *store, uint32_t slot, struct ledger *ledger)
{
    struct reader body;
    CK_RV rv = get_record(store, &ledgers_table, slot, KIND_LEDGER, &body, NULL);

    *ledger = (struct ledger){ 0 };
    if (rv != CKR_OK || !body.data)
        return rv;
    ledger->objects = reader_get_u64(&body);
    ledger->ids = reader_get_u64(&body);
    ledger->revisions = reader_get_u64(&body);
    return reader_done(&body) ? CKR_OK : transaction_damage(store, ledgers_table.noun, slot, "is malformed");
}

CK_RV record_put_ledger(struct store *store, uint32_t slot, const struct ledger *ledger)
{
    struct buffer body = { 0 };

    put_start(&body, KIND_LEDGER, SCHEMA_FORMAT);
    buffer_put_u64(&body, ledger->objects);
    buffer_put_u64(&body, ledger->ids);
    buffer_put_u64(&body, ledger->revisions);
    return put_record(store, &ledgers_table, slot, &body);
}
