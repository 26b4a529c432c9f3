#include "tests/unit/store/support.h"

#include "crypto/openssl/context.h"
#include "store/records/token_key.h"
#include "store/sqlite/schema.h"

#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void close_context(void *unused)
{
    (void)unused;
    crypto_context_close();
}

static void close_store(void *store)
{
    store_close(store);
}

static void release_key(void *key)
{
    store_key_release(key);
}

static void clear_attrs(void *attrs)
{
    attrs_clear(attrs);
}

static struct store *open_store(const char *directory)
{
    struct store *store;

    OK(crypto_context_open());
    test_defer(close_context, NULL);
    OK(store_open(directory, &store));
    test_defer(close_store, store);
    return store;
}

struct fixture *fixture_blank(void)
{
    struct fixture *fixture = test_alloc(sizeof *fixture);

    fixture->directory = test_format("%s/share/gpu?hsm", test_scratch_dir());
    fixture->path = test_format("%s/store.db", fixture->directory);
    fixture->store = open_store(fixture->directory);
    return fixture;
}

struct fixture *fixture_from_dump(const char *name)
{
    const char *sources = getenv("TEST_SRCDIR");
    struct fixture *fixture = fixture_blank();

    CHECK_EQ(mkdir(test_format("%.*s", (int)(strrchr(fixture->directory, '/') - fixture->directory),
                               fixture->directory),
                   0700),
             0);
    CHECK_EQ(mkdir(fixture->directory, 0700), 0);
    fixture_sql(fixture,
                (char *)read_file(test_format("%s/tests/data/%s", sources ? sources : ".", name)).data);
    return fixture;
}

struct fixture *fixture_token(void)
{
    struct fixture *fixture = fixture_blank();

    OK(fixture_init(fixture->store, 0, true, "first", SO_PIN));
    fixture->nobody = fixture->user = fixture_login(fixture->store, 0, STORE_SO, SO_PIN);
    fixture->nobody.key = NULL;
    return fixture;
}

struct fixture *fixture_token_with_user(void)
{
    struct fixture *fixture = fixture_token();

    OK(store_pin_init(fixture->store, &fixture->user.token, fixture->user.key, TEXT(USER_PIN)));
    return fixture;
}

static void put_format_1_pin(const struct store_access *access, enum store_role role, const char *pin)
{
    struct pin_record record = { .format = 1 };
    struct buffer context = { 0 }, wrapped = { 0 };
    uint8_t stretched[PIN_KEY_SIZE];

    OK(pin_parameters_new(&record.parameters));
    OK(pin_stretch(&record.parameters, TEXT(pin), stretched));
    record_pin_context(&context, &access->token, role, &record);
    OK(seal_encrypt(stretched, &context, access->key->root, SEAL_KEY_SIZE, &wrapped));
    memcpy(record.wrapped_key, wrapped.data, wrapped.size);
    buffer_clear(&context);
    buffer_clear(&wrapped);
    OK(record_put_pin(access->store, &access->token, role, &record));
}

/* The released store in tests/data would need Argon2id at its full cost. */
struct fixture *fixture_format_1(void)
{
    struct fixture *fixture = fixture_blank();
    struct store_token token;

    OK(fixture_init(fixture->store, 0, true, "first", SO_PIN));
    OK(store_token_read(fixture->store, 0, &token));
    fixture->nobody = fixture->user = (struct store_access){ fixture->store, token.id, NULL };
    OK(token_key_from_root(&token.id, NULL, &fixture->user.key));
    test_defer(release_key, fixture->user.key);
    memset(token.commitment, 0, sizeof token.commitment);
    token.has_user_pin = true;
    OK(transaction_begin(fixture->store, TRANSACTION_WRITE));
    put_format_1_pin(&fixture->user, STORE_SO, SO_PIN);
    put_format_1_pin(&fixture->user, STORE_USER, USER_PIN);
    OK(transaction_end(fixture->store, record_put_token(fixture->store, &token)));
    for (enum kind kind = 0; kind < KINDS; kind++)
        sample_create(&fixture->user, kind, "old");
    for (const struct schema_part *part = schema_parts; part->name; part++)
        if (part->format > 1 && strstr(part->create, "CREATE TABLE"))
            fixture_sql(fixture, test_format("DROP TABLE %s", part->name));
    fixture_sql(fixture, "PRAGMA user_version = 1; VACUUM");
    return fixture;
}

struct store_access fixture_reopen(const struct fixture *fixture)
{
    struct store_access access = fixture->user;

    access.store = open_store(fixture->directory);
    return access;
}

struct store_access fixture_login(struct store *store, uint32_t slot, enum store_role role, const char *pin)
{
    struct store_token token;
    struct store_key *key;

    OK(store_token_read(store, slot, &token));
    OK(store_login(store, &token.id, role, TEXT(pin), &key));
    test_defer(release_key, key);
    return (struct store_access){ .store = store, .token = token.id, .key = key };
}

CK_RV fixture_init(struct store *store, uint32_t slot, bool blank, const char *label, const char *pin)
{
    return store_token_init(store, slot, blank, (unsigned char *)test_format("%-32s", label), TEXT(pin));
}

unsigned fixture_failures(const struct store_access *access, enum store_role role)
{
    struct store_token token;

    OK(store_token_read(access->store, access->token.slot, &token));
    return token.failures[role];
}

static struct attrs *new_attrs(void)
{
    struct attrs *attrs = test_alloc(sizeof *attrs);

    test_defer(clear_attrs, attrs);
    return attrs;
}

struct attrs *sample(enum kind kind, const char *name)
{
    const CK_ULONG mechanisms[] = { CKM_RSA_PKCS, CKM_VENDOR_DEFINED + 1, CK_UNAVAILABLE_INFORMATION };
    struct attrs *attrs = new_attrs(), *nested = new_attrs();
    const char *id = test_format("id of %s", name);

    OK(attrs_set_bool(nested, CKA_SENSITIVE, true));
    OK(attrs_set_ulong(nested, CKA_KEY_TYPE, CKK_AES));
    OK(attrs_set_template(attrs, CKA_WRAP_TEMPLATE, nested));
    OK(attrs_set_ulongs(attrs, CKA_ALLOWED_MECHANISMS, mechanisms, sizeof mechanisms));
    OK(attrs_set_ulong(attrs, CKA_CLASS, kind == KIND_PUBLIC ? CKO_DATA : CKO_SECRET_KEY));
    OK(attrs_set_bool(attrs, CKA_PRIVATE, kind == KIND_PRIVATE));
    OK(attrs_set_bool(attrs, CKA_SENSITIVE, true));
    OK(attrs_set_bytes(attrs, CKA_LABEL, TEXT(name)));
    OK(attrs_set_bytes(attrs, CKA_ID, TEXT(id)));
    OK(attrs_set_bytes(attrs, CKA_START_DATE, NULL, 0));
    if (kind != KIND_PUBLIC)
        OK(attrs_set_secret(attrs, CKA_VALUE, TEXT(SECRET)));
    return attrs;
}

CK_RV sample_try_create(const struct store_access *access, enum kind kind, const char *name, uint64_t *id)
{
    const struct attrs *list = sample(kind, name);

    return store_object_create(access, 0, &list, 1, id);
}

uint64_t sample_create(const struct store_access *access, enum kind kind, const char *name)
{
    uint64_t id;

    OK(sample_try_create(access, kind, name, &id));
    return id;
}

void check_same_attrs(const struct attrs *got, const struct attrs *want)
{
    CHECK_EQ(got->count, want->count);
    for (size_t i = 0; i < want->count; i++) {
        const struct attr *a = &got->items[i], *b = &want->items[i];
        CHECK(a->type == b->type && a->kind == b->kind && a->secret == b->secret &&
              a->withheld == b->withheld);
        CHECK_BYTES(a->value, a->size, b->value, b->size);
        if (b->nested)
            check_same_attrs(a->nested, b->nested);
    }
}

CK_RV sample_read(const struct store_access *access, uint64_t id, enum kind kind, const char *name)
{
    struct store_object object;
    CK_RV rv = store_object_read(access, id, &object);

    if (rv == CKR_OK)
        check_same_attrs(&object.attrs, sample(kind, name));
    else
        CHECK_EQ(object.attrs.count, 0);
    attrs_clear(&object.attrs);
    return rv;
}

CK_RV fixture_find(const struct store_access *access, const char *label, uint64_t id)
{
    CK_ATTRIBUTE search = { CKA_LABEL, (void *)label, label ? strlen(label) : 0 };
    bool listed = false;
    uint64_t *ids;
    size_t found;
    CK_RV rv = store_object_find(access, &search, label != NULL, &ids, &found);

    for (size_t i = 0; i < found; i++)
        listed |= ids[i] == id;
    free(ids);
    CHECK_MSG(listed || rv != CKR_OK, "object %ju is silently missing", (uintmax_t)id);
    return rv;
}

size_t fixture_count(const struct store_access *access)
{
    uint64_t *ids;
    size_t found;

    OK(store_object_find(access, NULL, 0, &ids, &found));
    free(ids);
    return found;
}

void fixture_sql(const struct fixture *fixture, const char *sql)
{
    sqlite3 *db;

    CHECK_EQ(sqlite3_open(fixture->path, &db), SQLITE_OK);
    CHECK_MSG(sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK, "%s", sqlite3_errmsg(db));
    CHECK_EQ(sqlite3_close(db), SQLITE_OK);
}

struct bytes read_file(const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "rb");

    CHECK_MSG(file && fstat(fileno(file), &status) == 0, "cannot read %s", path);
    struct bytes bytes = { .data = test_alloc((size_t)status.st_size + 1), .size = (size_t)status.st_size };
    CHECK_EQ(fread(bytes.data, 1, bytes.size, file), bytes.size);
    CHECK_EQ(fclose(file), 0);
    return bytes;
}

void write_file(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wb");

    CHECK_MSG(file, "cannot write %s", path);
    CHECK_EQ(fwrite(data, 1, size, file), size);
    CHECK_EQ(fclose(file), 0);
}
