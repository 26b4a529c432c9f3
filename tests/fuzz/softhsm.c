/* SoftHSM's files and databases, as far as the module's verdict on each object. Nothing is stored. */
#include "include/gpuhsm.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/support/client.h"
#include "tools/softhsm/source.h"

#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

enum { OBJECT_FILE, TEMPLATE_BLOB, DATABASE, WAYS };

static const struct gpuhsm_functions *vendor;
static const char *folder, *database;
static struct buffer *sample;
static struct record record;

static int get(void *source, CK_ULONG index, struct gpuhsm_template *object)
{
    if (source) {
        record_clear(&record);
        source_read(source, index, &record, (char[SOURCE_NAME_SIZE]){ 0 });
    }
    *object = (struct gpuhsm_template){ record.items, record.count };
    return !record.fault;
}

static int report(void *source, CK_ULONG index, CK_RV finding)
{
    (void)source, (void)index;
    CHECK(finding != CKR_OK);
    return true;
}

static int decline(void *source)
{
    (void)source;
    return false;
}

/* Without a source, its one object is the record. */
static void offer(struct source *source)
{
    struct gpuhsm_migration migration = { .size = sizeof migration,
                                          .so_pin = (CK_UTF8CHAR *)SO_PIN,
                                          .so_pin_size = strlen(SO_PIN),
                                          .pin = (CK_UTF8CHAR *)USER_PIN,
                                          .pin_size = strlen(USER_PIN),
                                          .count = source ? source->count : 1,
                                          .context = source,
                                          .get = get,
                                          .report = report,
                                          .confirm = decline };

    CHECK_EQ(vendor->migrate_token(0, &migration), CKR_FUNCTION_CANCELED);
    record_clear(&record);
}

/* The record as a file of an object that is not private, so that a change reaches the module. */
static void seed_with_record(void)
{
    struct buffer *file = fuzz_buffer();

    buffer_put_u8(file, OBJECT_FILE);
    buffer_put_u64(file, 1);
    for (CK_ULONG i = 0; i < record.count; i++) {
        const CK_ATTRIBUTE *item = &record.items[i];
        enum record_form form = record.forms[i];
        size_t count = form == RECORD_MECHANISMS ? item->ulValueLen / sizeof(CK_ULONG) : 0;

        buffer_put_u64(file, item->type);
        buffer_put_u64(file, form);
        if (form == RECORD_BOOL)
            buffer_put_u8(file, item->type != CKA_PRIVATE && record_get_number(&record, item->type));
        else if (form == RECORD_NUMBER)
            buffer_put_u64(file, record_get_number(&record, item->type));
        else
            buffer_put_u64(file, form == RECORD_BYTES ? item->ulValueLen : count);
        if (form == RECORD_BYTES)
            buffer_put(file, item->pValue, item->ulValueLen);
        for (size_t k = 0; k < count; k++)
            buffer_put_u64(file, ((const CK_ULONG *)item->pValue)[k]);
    }
    fuzz_seed(file->data, file->size);
}

void fuzz_set_up(void)
{
    const char *sources = getenv("TEST_SRCDIR");
    struct buffer *script = fuzz_read_file(test_format("%s/tests/data/softhsm.sql", sources ? sources : "."));
    struct source source;
    CK_INTERFACE *interface;
    sqlite3 *connection;

    folder = test_scratch_dir();
    database = test_format("%s/sqlite3.db", folder);
    buffer_put_u8(script, 0);
    CHECK(sqlite3_open(database, &connection) == SQLITE_OK &&
          sqlite3_exec(connection, "PRAGMA page_size = 512", NULL, NULL, NULL) == SQLITE_OK &&
          sqlite3_exec(connection, (const char *)script->data, NULL, NULL, NULL) == SQLITE_OK &&
          sqlite3_close(connection) == SQLITE_OK);
    sample = fuzz_read_file(database);

    CHECK(source_open(&source, folder, NULL) && source_unlock(&source, USER_PIN));
    for (size_t i = 0; i < source.count; i++) {
        CHECK(get(&source, i, &(struct gpuhsm_template){ 0 }));
        seed_with_record();
    }
    record_clear(&record);
    source_close(&source);
    FUZZ_SEED(TEMPLATE_BLOB, 0x61, 1, 0, 0, RECORD_NUMBER, 0, 0, 0, 32, 0, 0, 0);
    FUZZ_SEED(DATABASE, 1, 0, 200);

    test_setenv("GPUHSM_STORE", test_scratch_dir());
    test_setenv("GPUHSM_ENGINE", "cpu");
    CHECK_OK(C_Initialize(NULL));
    CHECK_OK(C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0));
    vendor = interface->pFunctionList;
}

void fuzz_one(struct reader *input)
{
    size_t way = reader_get_u8(input) % WAYS;

    if (way == DATABASE) {
        struct buffer *changed = fuzz_buffer();
        struct source source;

        buffer_put(changed, sample->data, sample->size);
        draw_changes(input, changed);
        fuzz_write_file(database, changed->data, changed->size);
        if (source_open(&source, folder, NULL) && source_unlock(&source, USER_PIN))
            offer(&source);
        source_close(&source);
        return;
    }
    if (way == OBJECT_FILE) {
        record_add_file(&record, *input);
        record_decrypt(&record, (uint8_t[RECORD_KEY_SIZE]){ 0 });
    } else {
        record_add_number(&record, CKA_CLASS, RECORD_NUMBER, CKO_SECRET_KEY);
        record_add_number(&record, CKA_KEY_TYPE, RECORD_NUMBER, CKK_AES);
        record_add_blob(&record, CKA_WRAP_TEMPLATE, RECORD_TEMPLATE, *input);
    }
    offer(NULL);
}
