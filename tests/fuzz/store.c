/*
 * A store changed by someone who can write its file and compute its checksums, but has no PIN. The module
 * then reads, uses, checks and repairs it, and must never reveal the guarded key.
 */
#include "store/object.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"
#include "store/records/token_key.h"
#include "tests/fuzz/support/token.h"

#include <openssl/sha.h>
#include <sqlite3.h>
#include <string.h>

enum { RECORD, COLUMN, ROW, OBJECT, FILE_BYTES, KINDS };
enum { MAX_EDITS = 6, RECORD_TABLES = 5 };

static const char *const tables[] = { "counters", "tokens",   "pins",    "keyrings",
                                      "ledgers",  "removals", "catalog", "objects" };
static const char *const columns[] = { "id",        "slot",   "revision", "sealing", "class_tag", "id_tag",
                                       "label_tag", "format", "checksum", "clear",   "sealed" };

/* Replaces a value by the same bytes changed. In a record, the checksum is then made good. */
static void change_blob(sqlite3_context *context, int count, sqlite3_value **values)
{
    struct buffer *bytes = fuzz_buffer();
    size_t size = (size_t)sqlite3_value_bytes(values[0]);
    bool is_record = count == 2 && size >= SHA256_DIGEST_LENGTH;
    uint8_t checksum[SHA256_DIGEST_LENGTH];

    buffer_put(bytes, sqlite3_value_blob(values[0]), is_record ? size - sizeof checksum : size);
    draw_changes(sqlite3_user_data(context), bytes);
    if (is_record) {
        buffer_put_u32(bytes, (uint32_t)sqlite3_value_int64(values[1]));
        SHA256(bytes->data, bytes->size, checksum);
        bytes->size -= sizeof(uint32_t);
        buffer_put(bytes, checksum, sizeof checksum);
    }
    sqlite3_result_blob64(context, bytes->data, bytes->size, SQLITE_TRANSIENT);
}

/* The statement may well fail, after an earlier edit. */
static void run_sql(struct reader *input, const char *sql)
{
    sqlite3 *db = NULL;

    CHECK_EQ(sqlite3_open(fuzz_store_file, &db), SQLITE_OK);
    CHECK_EQ(sqlite3_create_function(db, "changed", -1, SQLITE_UTF8, input, change_blob, NULL, NULL),
             SQLITE_OK);
    (void)sqlite3_exec(db, sql, NULL, NULL, NULL);
    CHECK_EQ(sqlite3_close(db), SQLITE_OK);
}

static void edit_record(struct reader *input)
{
    const char *table = tables[draw_below(input, RECORD_TABLES)];
    long long from = (long long)draw_number(input), to = from ^ (long long)draw_number(input);

    run_sql(input, test_format("REPLACE INTO %s SELECT %lld, changed(record, %lld) FROM %s WHERE id = %lld",
                               table, to, to, table, from));
}

static void edit_column(struct reader *input)
{
    const char *column = columns[draw_below(input, TEST_COUNT(columns))];
    size_t id = 1 + draw_below(input, SPECIMENS), where = draw_below(input, 3);
    const char *values[] = { test_format("%lld", (long long)draw_number(input)),
                             test_format("changed(%s)", column), "NULL", "'text'", "0.5" };
    const char *change =
        test_format("SET %s = %s WHERE id = %zu;", column, values[draw_below(input, TEST_COUNT(values))], id);

    if (where != 1)
        run_sql(input, test_format("UPDATE objects %s", change));
    if (where != 2)
        run_sql(input, test_format("UPDATE catalog %s", change));
}

static void delete_row(struct reader *input)
{
    const char *table = tables[draw_below(input, TEST_COUNT(tables))];

    run_sql(input, test_format("DELETE FROM %s WHERE id = %lld", table, (long long)draw_number(input)));
}

/* The store's own code writes the forgery, with a key that is not the token's. */
static void forge_object(struct reader *input)
{
    uint64_t id = 1 + draw_below(input, SPECIMENS);
    struct buffer *encoded = fuzz_buffer();
    struct store_object object = { 0 };
    struct attrs forged = { 0 };
    struct store_token token;
    struct store_key *key = NULL;
    struct store *store = NULL;

    CHECK_EQ(store_open(fuzz_store, &store), CKR_OK);
    if (store_token_read(store, 0, &token) == CKR_OK &&
        token_key_from_root(&token.id, NULL, &key) == CKR_OK) {
        if (store_object_read(&(struct store_access){ store, token.id, NULL }, id, &object) == CKR_OK)
            encoding_put_attrs(encoded, &object.attrs, ENCODING_WHOLE);
        draw_changes(input, encoded);
        if (encoding_get(&forged, encoded->data, encoded->size, ENCODING_WHOLE) == CKR_OK &&
            transaction_begin(store, TRANSACTION_WRITE) == CKR_OK) {
            CK_RV rv = row_delete(store, 0, id);
            if (rv == CKR_OK)
                rv = envelope_put(&(struct store_access){ store, token.id, key }, id,
                                  STORE_FIRST_REVISION + 1, &forged);
            test_context("a forgery that gave %#lx", transaction_end(store, rv));
        }
    }
    attrs_clear(&forged);
    attrs_clear(&object.attrs);
    store_key_release(key);
    store_close(store);
}

static void edit_file(struct reader *input)
{
    struct buffer *bytes = fuzz_read_file(fuzz_store_file);

    draw_changes(input, bytes);
    fuzz_write_file(fuzz_store_file, bytes->data, bytes->size);
}

void fuzz_set_up(void)
{
    fuzz_token_set_up();
    for (unsigned i = 0; i < RECORD_TABLES; i++)
        FUZZ_SEED(RECORD, (uint8_t)i, 0, 0, 1, 0, 8, 1, 1);
    for (size_t i = 0; i < TEST_COUNT(columns); i++)
        FUZZ_SEED(COLUMN, (uint8_t)i, SPECIMEN_GUARDED, 0, 7, 0);
    for (size_t i = 0; i < TEST_COUNT(tables); i++)
        FUZZ_SEED(ROW, (uint8_t)i, i < RECORD_TABLES ? 0 : 1);
    for (unsigned i = 0; i < SPECIMENS; i++)
        FUZZ_SEED(OBJECT, (uint8_t)i, 1, 0, 20, 1, 1);
    FUZZ_SEED(FILE_BYTES, 1, 0, 0xf0, 0x10, 0x08, 1, 1);
}

void fuzz_one(struct reader *input)
{
    static void (*const edits[KINDS])(struct reader *) = { edit_record, edit_column, delete_row, forge_object,
                                                           edit_file };
    uint64_t faults = 0;

    fuzz_token_reset();
    for (size_t count = 0; count < MAX_EDITS && input->size > 0 && !input->failed; count++)
        edits[draw_below(input, KINDS)](input);

    CK_RV rv = fuzz_p11->C_Initialize(NULL);
    if (rv != CKR_OK)
        return;
    fuzz_token_use_all(0);
    CHECK(fuzz_token_check(GPUHSM_WHOLE_STORE, GPUHSM_REPAIR, &faults) != CKR_HOST_MEMORY);
    CHECK(fuzz_token_check(0, GPUHSM_REPAIR, &faults) != CKR_HOST_MEMORY);
    CHECK_EQ(fuzz_p11->C_Finalize(NULL), CKR_OK);
}
