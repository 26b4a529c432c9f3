/* A damaged store gives the right answer or an error. */
#include "common/log.h"
#include "crypto/digest.h"
#include "store/records/envelope.h"
#include "store/records/record.h"
#include "tests/unit/store/support.h"

#include <stdio.h>
#include <unistd.h>

static const char *const names[KINDS] = { "public", "with a secret", "private" };

/* Object kind + 1 is of that kind. */
static struct fixture *fixture_filled(void)
{
    struct fixture *fixture = fixture_token();

    for (enum kind kind = 0; kind < KINDS; kind++)
        CHECK_EQ(sample_create(&fixture->user, kind, names[kind]), kind + 1);
    return fixture;
}

/* Fails on a wrong answer, which includes "no such object". Returns whether there was no error either. */
static bool usable(const struct store_access *access, enum kind kind)
{
    CK_RV by_label = fixture_find(access, names[kind], kind + 1);
    CK_RV listed = fixture_find(access, NULL, kind + 1);
    CK_RV read = sample_read(access, kind + 1, kind, names[kind]);

    CHECK(read != CKR_OBJECT_HANDLE_INVALID && read != CKR_DEVICE_REMOVED);
    return by_label == CKR_OK && listed == CKR_OK && read == CKR_OK;
}

TEST(a_damaged_row_is_an_error_and_the_others_stay_usable)
{
    static const char *const changes[] = {
        "DELETE FROM objects",
        "DELETE FROM catalog",
        "UPDATE objects SET id = 9",
        "UPDATE objects SET slot = 1",
        "UPDATE catalog SET slot = 1",
        "UPDATE objects SET revision = 2",
        "UPDATE catalog SET revision = 2",
        "UPDATE objects SET sealing = sealing + 1",
        "UPDATE objects SET label_tag = 0",
        "UPDATE catalog SET label_tag = NULL",
        "UPDATE objects SET format = 3",
        "UPDATE objects SET checksum = NULL",
        "UPDATE objects SET clear = substr(clear, 2), sealed = substr(sealed, 2)",
        ("UPDATE objects SET (checksum, clear, sealed) = "
         "(SELECT checksum, clear, sealed FROM objects AS other WHERE other.id = objects.id % 3 + 1)"),
    };
    struct fixture *fixture = fixture_filled();
    struct bytes whole = read_file(fixture->path);

    for (size_t i = 0; i < TEST_COUNT(changes) * KINDS; i++) {
        enum kind victim = (enum kind)(i % KINDS);
        const char *change = test_format("%s WHERE id = %u", changes[i / KINDS], victim + 1);

        test_context("%s", change);
        write_file(fixture->path, whole.data, whole.size);
        fixture_sql(fixture, change);
        struct store_access access = fixture_reopen(fixture);
        for (enum kind kind = 0; kind < KINDS; kind++)
            CHECK_EQ(usable(&access, kind), kind != victim);
    }
}

TEST(a_damaged_object_can_be_deleted_with_the_key)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "DELETE FROM objects WHERE id = 3");
    CHECK_EQ(store_object_delete(&fixture->nobody, 3), CKR_USER_NOT_LOGGED_IN);
    OK(store_object_delete(&fixture->user, 3));
    CHECK_EQ(fixture_count(&fixture->user), 2);
}

TEST(an_old_revision_put_back_is_an_error)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "CREATE TABLE saved AS SELECT * FROM objects WHERE id = 3");
    OK(store_object_update(&fixture->user, 3, 1, sample(KIND_PRIVATE, "stricter")));
    fixture_sql(fixture, "REPLACE INTO objects SELECT * FROM saved");
    CHECK_EQ(sample_read(&fixture->user, 3, KIND_PRIVATE, "stricter"), CKR_DEVICE_ERROR);
}

/* Rewrites an object as someone who knows the format, and not the key, could: with a valid checksum. */
static void forge(const struct fixture *fixture, uint64_t id,
                  void (*edit)(struct head *, struct buffer *clear))
{
    struct buffer clear = { 0 }, sealed = { 0 }, hashed = { 0 };
    uint8_t checksum[SHA256_DIGEST_LENGTH];
    struct head head;
    struct body body;

    OK(record_begin_access(&fixture->nobody, TRANSACTION_WRITE));
    OK(row_get_head(fixture->store, 0, id, &head));
    OK(row_get_body(fixture->store, id, &body));
    buffer_put(&clear, body.clear.data, body.clear.size);
    buffer_put(&sealed, body.sealed.data, body.sealed.size);
    edit(&head, &clear);

    buffer_put(&hashed, "O\0\0\0\1", 5);
    buffer_put(&hashed, fixture->user.token.instance, STORE_INSTANCE_SIZE);
    const int64_t numbers[] = {
        head.id, head.revision, head.sealing, head.tags[0], head.tags[1], head.tags[2]
    };
    for (size_t i = 0; i < TEST_COUNT(numbers); i++)
        buffer_put_u64(&hashed, (uint64_t)numbers[i]);
    buffer_put_field(&hashed, clear.data, clear.size);
    buffer_put(&hashed, sealed.data, sealed.size);
    digest_once(&digest_sha256, hashed.data, hashed.size, checksum);

    body.checksum = (struct reader){ .data = checksum, .size = sizeof checksum };
    body.clear = (struct reader){ .data = clear.data, .size = clear.size };
    body.sealed = (struct reader){ .data = sealed.data, .size = sealed.size };
    OK(row_delete(fixture->store, fixture->user.token.slot, id));
    OK(transaction_end(fixture->store, row_insert(fixture->store, &head, &body)));
    buffer_clear(&clear);
    buffer_clear(&sealed);
    buffer_clear(&hashed);
}

static void clear_sensitive(struct head *head, struct buffer *clear)
{
    static const uint8_t sensitive[] = { 0, 0, 0, 0, 0, 0, 1, 3, 0, 0, 0, 0, 1, CK_TRUE };
    uint8_t *found = memmem(clear->data, clear->size, sensitive, sizeof sensitive);

    (void)head;
    CHECK(found);
    found[sizeof sensitive - 1] = CK_FALSE;
}

static void raise_revision(struct head *head, struct buffer *clear)
{
    (void)clear;
    head->revision++;
}

static void claim_unsealed(struct head *head, struct buffer *clear)
{
    (void)clear;
    head->sealing = SEALING_NONE;
}

TEST(a_valid_checksum_cannot_weaken_a_sealed_object)
{
    struct fixture *fixture = fixture_filled();
    uint64_t another = sample_create(&fixture->user, KIND_PUBLIC_WITH_SECRET, "another");
    struct store_object object;

    /* The forgery is sound: an object with nothing sealed accepts it. */
    forge(fixture, 1, raise_revision);
    CHECK(usable(&fixture->user, KIND_PUBLIC));

    forge(fixture, 2, clear_sensitive);
    forge(fixture, 3, raise_revision);
    forge(fixture, another, claim_unsealed);
    for (uint64_t id = 2; id <= another; id++)
        CHECK_EQ(store_object_read(&fixture->user, id, &object), CKR_DEVICE_ERROR);
}

TEST(a_lost_token_is_not_a_blank_slot)
{
    struct fixture *fixture = fixture_filled();
    struct store_token token;
    uint32_t count;

    fixture_sql(fixture, "DELETE FROM tokens");
    OK(store_token_count(fixture->store, &count));
    CHECK_EQ(count, 1);
    CHECK_EQ(store_token_read(fixture->store, 0, &token), CKR_DEVICE_ERROR);
    CHECK_EQ(fixture_init(fixture->store, 0, false, "over it", SO_PIN), CKR_DEVICE_ERROR);
}

TEST(lost_counters_stop_only_creation)
{
    struct fixture *fixture = fixture_filled();
    uint32_t count;
    uint64_t id;

    fixture_sql(fixture, "DELETE FROM counters");
    OK(store_token_count(fixture->store, &count));
    CHECK(count == 1 && usable(&fixture->user, KIND_PRIVATE));
    CHECK_EQ(sample_try_create(&fixture->user, KIND_PUBLIC, "new", &id), CKR_DEVICE_ERROR);
}

/* Returns whether everything was usable. */
static bool audit(const struct fixture *fixture)
{
    struct store_access access = fixture->user;
    uint32_t count;

    OK(store_open(fixture->directory, &access.store));
    bool whole = store_token_count(access.store, &count) == CKR_OK;
    CHECK(!whole || count == 1);
    for (enum kind kind = 0; kind < KINDS; kind++)
        whole &= usable(&access, kind);
    store_close(access.store);
    return whole;
}

TEST(changed_bytes_give_the_right_answer_or_an_error)
{
    struct fixture *fixture = fixture_filled();
    struct bytes file = read_file(fixture->path);
    size_t noticed = 0;

    for (size_t at = 0; at < file.size; at++) {
        uint8_t original = file.data[at];

        if (original == 0 && test_random_below(200) != 0) /* mostly free space */
            continue;
        file.data[at] ^= (uint8_t)(1U << test_random_below(8));
        test_context("byte %zu changed from %#x to %#x", at, original, file.data[at]);
        write_file(fixture->path, file.data, file.size);
        noticed += !audit(fixture);
        file.data[at] = original;
    }
    CHECK(noticed > 500);
}

TEST(a_truncated_file_is_an_error_even_when_empty)
{
    struct fixture *fixture = fixture_filled();
    struct bytes file = read_file(fixture->path);

    for (size_t size = 0; size < file.size; size += 2048) {
        test_context("%zu bytes", size);
        write_file(fixture->path, file.data, size);
        /* The loss of part of the last page shows only to a call that needs that page. */
        CHECK(!audit(fixture) || size > file.size - 4096);
        CHECK(store_generation(fixture->store) != 0);
    }
}

TEST(damage_is_logged_with_the_path)
{
    struct fixture *fixture = fixture_filled();
    const char *log = test_format("%s/log", fixture->directory);
    FILE *file = fopen(log, "w");
    int saved = dup(STDERR_FILENO);

    fixture_sql(fixture, "DELETE FROM objects WHERE id = 3");
    CHECK(file && saved >= 0 && dup2(fileno(file), STDERR_FILENO) >= 0);
    log_set_level(LOG_LEVEL_ERROR);
    bool whole = usable(&fixture->user, KIND_PRIVATE);
    log_set_level(LOG_LEVEL_OFF);
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0 && fclose(file) == 0 && !whole);
    CHECK_CONTAINS((char *)read_file(log).data,
                   test_format("%s is damaged: object 3 is missing", fixture->path));
}
