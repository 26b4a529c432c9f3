#include "store/records/record.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "store/object.h"
#include "store/sqlite/schema.h"

#include <string.h>

/* The first byte of whatever is hashed or authenticated, so that no record can pass for another kind. */
enum { KIND_COUNTERS = 'C', KIND_TOKEN = 'T', KIND_PIN = 'P', KIND_LEDGER = 'L' };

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
static const struct table ledgers_table = TABLE("ledgers", "the ledger of token");

static void put_start(struct buffer *out, uint8_t kind)
{
    buffer_put_u8(out, kind);
    buffer_put_u32(out, SCHEMA_FORMAT);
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
                        struct reader *body)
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
    if (reader_get_u8(body) != kind || reader_get_u32(body) != SCHEMA_FORMAT)
        return transaction_damage(store, table->noun, id, "is of another kind or format");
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
        (rv = get_record(store, &counters_table, 0, KIND_COUNTERS, &body)) != CKR_OK)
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

    put_start(&body, KIND_COUNTERS);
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
    uint32_t count;
    CK_RV rv = get_record(store, &tokens_table, slot, KIND_TOKEN, &body);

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
    if (!reader_done(&body) || slot >= STORE_MAX_TOKENS)
        return transaction_damage(store, "token", slot, "is malformed");
    return CKR_OK;
}

CK_RV record_put_token(struct store *store, const struct store_token *token)
{
    struct buffer body = { 0 };

    put_start(&body, KIND_TOKEN);
    buffer_put(&body, token->id.instance, sizeof token->id.instance);
    buffer_put(&body, token->label, sizeof token->label);
    buffer_put(&body, token->serial, sizeof token->serial);
    buffer_put_u8(&body, token->has_user_pin);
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

CK_RV record_begin_access(const struct store_access *access, enum transaction_mode mode)
{
    struct store_token token;
    CK_RV rv = transaction_begin(access->store, mode);

    if (rv == CKR_OK && (rv = record_get_instance(access->store, &access->token, &token)) != CKR_OK)
        return transaction_end(access->store, rv);
    return rv;
}

static uint32_t pin_row(uint32_t slot, enum store_role role)
{
    return 2 * slot + (role == STORE_USER);
}

void record_pin_context(struct buffer *out, const struct store_token_id *token, enum store_role role,
                        const struct pin_parameters *parameters)
{
    put_start(out, KIND_PIN);
    buffer_put(out, token->instance, sizeof token->instance);
    buffer_put_u8(out, role == STORE_USER);
    buffer_put_u8(out, KDF_ARGON2ID);
    buffer_put_u32(out, parameters->memory_kib);
    buffer_put_u32(out, parameters->passes);
    buffer_put(out, parameters->salt, sizeof parameters->salt);
}

CK_RV record_get_pin(struct store *store, const struct store_token_id *token, enum store_role role,
                     struct pin_record *pin)
{
    const char *noun = role == STORE_USER ? "the user's PIN of token" : "the SO PIN of token";
    struct reader body;
    CK_RV rv = get_record(store, &pins_table, pin_row(token->slot, role), KIND_PIN, &body);

    *pin = (struct pin_record){ 0 };
    if (rv != CKR_OK)
        return rv;
    if (!body.data)
        return transaction_damage(store, noun, token->slot, "is missing");

    const uint8_t *instance = reader_get(&body, sizeof token->instance);
    uint8_t is_user = reader_get_u8(&body);
    uint8_t kdf = reader_get_u8(&body);
    pin->parameters.memory_kib = reader_get_u32(&body);
    pin->parameters.passes = reader_get_u32(&body);
    reader_copy(&body, pin->parameters.salt, sizeof pin->parameters.salt);
    reader_copy(&body, pin->wrapped_key, sizeof pin->wrapped_key);
    pin->failures = reader_get_u32(&body);
    if (!reader_done(&body) || kdf != KDF_ARGON2ID || !pin_parameters_valid(&pin->parameters) ||
        pin->failures > STORE_PIN_TRIES)
        return transaction_damage(store, noun, token->slot, "is malformed or out of bounds");
    if (memcmp(instance, token->instance, sizeof token->instance) != 0 || is_user != (role == STORE_USER))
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

    record_pin_context(&body, token, role, &pin->parameters);
    buffer_put(&body, pin->wrapped_key, sizeof pin->wrapped_key);
    buffer_put_u32(&body, pin->failures);
    return put_record(store, &pins_table, pin_row(token->slot, role), &body);
}

CK_RV record_delete_pin(struct store *store, uint32_t slot, enum store_role role)
{
    return transaction_change(store, "DELETE FROM pins WHERE id = ?",
                              SQL_VALUES(SQL_INT(pin_row(slot, role))));
}

CK_RV record_get_pin_instance(struct store *store, enum store_role role, struct store_token_id *token)
{
    struct reader body;
    CK_RV rv = get_record(store, &pins_table, pin_row(token->slot, role), KIND_PIN, &body);

    if (rv != CKR_OK)
        return rv;
    reader_copy(&body, token->instance, sizeof token->instance);
    return body.failed ? transaction_damage(store, "a PIN of token", token->slot, "is missing") : CKR_OK;
}

CK_RV record_get_ledger(struct store *store, uint32_t slot, struct ledger *ledger)
{
    struct reader body;
    CK_RV rv = get_record(store, &ledgers_table, slot, KIND_LEDGER, &body);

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

    put_start(&body, KIND_LEDGER);
    buffer_put_u64(&body, ledger->objects);
    buffer_put_u64(&body, ledger->ids);
    buffer_put_u64(&body, ledger->revisions);
    return put_record(store, &ledgers_table, slot, &body);
}
