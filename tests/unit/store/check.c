/* A check names what is damaged, and a repair keeps all that can be trusted. */
#include "store/check/check.h"
#include "store/removals.h"
#include "tests/unit/store/support.h"

#include <sqlite3.h>
#include <sys/stat.h>

enum { ROOM = 4096, KEY = 3 };

#define IN_BOTH(start, end) start " objects " end "; " start " catalog " end

/* A public object and a private one, both labelled "www", between two others. */
static struct fixture *fixture_filled(void)
{
    struct fixture *fixture = fixture_token_with_user();

    sample_create(&fixture->user, KIND_PUBLIC_WITH_SECRET, "first");
    sample_create(&fixture->user, KIND_PUBLIC, "www");
    CHECK_EQ(sample_create(&fixture->user, KIND_PRIVATE, "www"), KEY);
    sample_create(&fixture->user, KIND_PRIVATE, "last");
    return fixture;
}

static struct store_check check_all(const struct store_access *access, bool repair)
{
    struct store_check check = { .repair = repair, .report = test_alloc(ROOM), .room = ROOM };

    OK(store_check_file(access->store, &check));
    OK(store_check_token(access, &check));
    return check;
}

/* Returns the token as a new process would have it after the repair. */
static struct store_access check_one_fault(const struct fixture *fixture, const char *line)
{
    struct store_access access = fixture_reopen(fixture);
    struct store_check check = check_all(&access, false);

    CHECK_CONTAINS(check.report, line);
    CHECK_MSG(check.faults == 1, "%s", check.report);
    check_all(&access, true);
    access = fixture_reopen(fixture);
    CHECK_STR(check_all(&access, false).report, "");
    OK(sample_read(&access, KEY + 1, KIND_PRIVATE, "last"));
    return access;
}

TEST(a_sound_store_has_no_faults_and_is_left_alone)
{
    struct fixture *fixture = fixture_filled();

    OK(store_object_update(&fixture->user, 1, 1, sample(KIND_PUBLIC_WITH_SECRET, "changed")));
    OK(store_object_delete(&fixture->user, 2));
    struct bytes before = read_file(fixture->path);
    struct store_check with_key = check_all(&fixture->user, false),
                       without = check_all(&fixture->nobody, false);
    struct bytes after = read_file(fixture->path);
    CHECK(with_key.faults == 0 && with_key.objects == 3 && with_key.unopened == 0);
    CHECK(without.faults == 0 && without.objects == 3 && without.unopened == 3);
    CHECK_BYTES(after.data, after.size, before.data, before.size);
    CHECK_EQ(store_check_token(&fixture->nobody, &(struct store_check){ .repair = true }),
             CKR_USER_NOT_LOGGED_IN);
}

TEST(a_damaged_object_is_named_and_is_mended_if_its_body_is_whole)
{
    static const struct {
        const char *change, *fault;
        bool mended;
    } cases[] = {
        { "DELETE FROM catalog", "is not in the catalog", true },
        { "UPDATE catalog SET label_tag = 1", "disagrees with the catalog", true },
        { "UPDATE catalog SET slot = 7", "disagrees with the catalog", true },
        { "UPDATE objects SET slot = -1", "is missing", true },
        { "UPDATE objects SET format = 77", "is of an unknown format", true },
        { "UPDATE objects SET checksum = NULL", "fails its checksum", true },
        { "UPDATE objects SET clear = x'00'", "fails its checksum", true },
        { "UPDATE objects SET id_tag = 1 WHERE id = 3; UPDATE catalog SET class_tag = 1",
          "disagrees with the catalog", true },
        { "DELETE FROM objects", "is missing", false },
        { "UPDATE objects SET sealed = substr(sealed, 2)", "fails its checksum", false },
        { "UPDATE objects SET (checksum, sealed) = (SELECT checksum, sealed FROM objects WHERE id = 4)",
          "fails its checksum", false },
    };
    struct fixture *fixture = fixture_filled();
    struct bytes whole = read_file(fixture->path);

    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        test_context("%s", cases[i].change);
        write_file(fixture->path, whole.data, whole.size);
        fixture_sql(fixture, test_format("%s WHERE id = 3", cases[i].change));
        struct store_access access =
            check_one_fault(fixture, test_format("object 3 (secret key \"www\") %s; a repair %s it\n",
                                                 cases[i].fault, cases[i].mended ? "mends" : "removes"));
        CHECK_EQ(sample_read(&access, KEY, KIND_PRIVATE, "www"),
                 cases[i].mended ? CKR_OK : CKR_OBJECT_HANDLE_INVALID);
        CHECK_EQ(fixture_count(&access), 3 + cases[i].mended);
    }
}

static void check_all_come_back(const struct fixture *fixture)
{
    struct store_access access = fixture_reopen(fixture);

    CHECK(check_all(&access, false).faults > 0);
    check_all(&access, true);
    CHECK_STR(check_all(&access, false).report, "");
    OK(sample_read(&access, 1, KIND_PUBLIC_WITH_SECRET, "first"));
    OK(sample_read(&access, 2, KIND_PUBLIC, "www"));
    OK(sample_read(&access, KEY, KIND_PRIVATE, "www"));
    OK(sample_read(&access, KEY + 1, KIND_PRIVATE, "last"));
    CHECK_EQ(fixture_count(&access), 4);
}

TEST(any_one_number_in_either_row_of_any_kind_of_object_is_mended)
{
    static const char *const columns[] = { "id",        "slot",   "revision",  "sealing",
                                           "class_tag", "id_tag", "label_tag", "format" };
    static const int steps[] = { 64, -9 };
    struct fixture *fixture = fixture_filled();
    struct bytes whole = read_file(fixture->path);

    for (size_t i = 0; i < 2 * TEST_COUNT(columns) - 1; i++) {
        const char *table = i < TEST_COUNT(columns) ? "objects" : "catalog",
                   *column = columns[i % TEST_COUNT(columns)];

        for (int trial = 0; trial < KINDS * 2; trial++) {
            const char *change = test_format("UPDATE %s SET %s = %s + %d WHERE id = %d", table, column,
                                             column, steps[trial % 2], 1 + trial / 2);
            test_context("%s", change);
            write_file(fixture->path, whole.data, whole.size);
            fixture_sql(fixture, change);
            check_all_come_back(fixture);
        }
    }
}

TEST(bodies_that_have_changed_places_are_put_back)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "UPDATE objects SET id = 9 WHERE id = 3; UPDATE objects SET id = 3 WHERE id = 4;"
                         "UPDATE objects SET id = 4 WHERE id = 9");
    check_all_come_back(fixture);
}

static void flip_last_bit(const struct fixture *fixture, const char *column, int id)
{
    sqlite3 *db;
    sqlite3_blob *blob;
    uint8_t byte;

    CHECK_EQ(sqlite3_open(fixture->path, &db), SQLITE_OK);
    CHECK_EQ(sqlite3_blob_open(db, "main", "objects", column, id, 1, &blob), SQLITE_OK);
    CHECK_EQ(sqlite3_blob_read(blob, &byte, 1, sqlite3_blob_bytes(blob) - 1), SQLITE_OK);
    byte ^= 1;
    CHECK_EQ(sqlite3_blob_write(blob, &byte, 1, sqlite3_blob_bytes(blob) - 1), SQLITE_OK);
    CHECK_EQ(sqlite3_blob_close(blob), SQLITE_OK);
    sqlite3_close(db);
}

TEST(one_flipped_bit_of_a_body_or_a_checksum_is_mended)
{
    static const struct {
        const char *column;
        int id;
    } cases[] = { { "checksum", 1 }, { "checksum", 2 }, { "checksum", KEY }, { "clear", 1 },
                  { "clear", 2 },    { "sealed", 1 },   { "sealed", KEY } };
    struct fixture *fixture = fixture_filled();

    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        test_context("%s of %d", cases[i].column, cases[i].id);
        flip_last_bit(fixture, cases[i].column, cases[i].id);
        check_all_come_back(fixture);
    }
}

TEST(a_repair_makes_no_edited_object_valid)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture,
                "UPDATE objects SET clear = CAST(replace(clear, 'id of', 'ID OF') AS BLOB) WHERE id < 3");
    CHECK_EQ(check_all(&fixture->user, true).faults, 2);
    CHECK_EQ(sample_read(&fixture->user, 1, KIND_PUBLIC_WITH_SECRET, "first"), CKR_OBJECT_HANDLE_INVALID);
    CHECK_EQ(sample_read(&fixture->user, 2, KIND_PUBLIC, "www"), CKR_OBJECT_HANDLE_INVALID);
}

TEST(a_repair_keeps_a_sealed_copy_of_the_rows_for_the_owner_alone)
{
    struct fixture *fixture = fixture_filled();
    struct stat status;

    CHECK_STR(check_all(&fixture->user, true).saved, "");
    fixture_sql(fixture, "UPDATE objects SET sealed = CAST(sealed || 'more' AS BLOB) WHERE id = 3");
    CHECK_STR(check_all(&fixture->user, false).saved, "");
    struct store_check check = check_all(&fixture->user, true);
    CHECK_EQ(fixture_count(&fixture->user), 3);
    CHECK(stat(check.saved, &status) == 0 && (status.st_mode & 0777) == 0600);
    struct bytes copy = read_file(check.saved);
    CHECK(!memmem(copy.data, copy.size, TEXT(SECRET)));

    fixture_sql(fixture,
                test_format("ATTACH '%s' AS saved; INSERT INTO objects SELECT * FROM saved.objects;"
                            "INSERT INTO catalog SELECT * FROM saved.catalog;"
                            "UPDATE objects SET sealed = substr(sealed, 1, length(sealed) - 4) WHERE id = 3",
                            check.saved));
    check_all_come_back(fixture);
}

TEST(a_mended_key_leaves_no_copy_to_outlive_it)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "UPDATE objects SET checksum = NULL WHERE id = 3");
    const char *saved = test_format("%s", check_all(&fixture->user, true).saved);
    OK(sample_read(&fixture->user, KEY, KIND_PRIVATE, "www"));
    OK(store_object_delete(&fixture->user, KEY));
    fixture_sql(fixture,
                test_format("ATTACH '%s' AS saved; INSERT INTO objects SELECT * FROM saved.objects", saved));
    CHECK_EQ(sample_read(&fixture->user, KEY, KIND_PRIVATE, "www"), CKR_OBJECT_HANDLE_INVALID);
}

static struct fixture *fixture_with_an_old_revision(void)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "CREATE TABLE old_objects AS SELECT * FROM objects WHERE id = 3;"
                         "CREATE TABLE old_catalog AS SELECT * FROM catalog WHERE id = 3");
    OK(store_object_update(&fixture->user, KEY, 1, sample(KIND_PRIVATE, "stricter")));
    return fixture;
}

#define PUT_BACK(table) "REPLACE INTO " table " SELECT * FROM old_" table ";"

TEST(a_key_of_which_only_an_old_revision_is_left_is_kept_without_its_rights)
{
    struct fixture *fixture = fixture_filled();
    struct attrs *lax = sample(KIND_PRIVATE, "www");
    struct store_object object;

    OK(attrs_set_bool(lax, CKA_SIGN, true));
    OK(attrs_set_bool(lax, CKA_EXTRACTABLE, true));
    OK(store_object_update(&fixture->user, KEY, 1, lax));
    fixture_sql(fixture, "CREATE TABLE old_objects AS SELECT * FROM objects WHERE id = 3");
    OK(store_object_update(&fixture->user, KEY, 2, sample(KIND_PRIVATE, "stricter")));
    fixture_sql(fixture, PUT_BACK("objects"));
    struct store_access access = check_one_fault(fixture, "keeps the key but turns off its uses");

    OK(attrs_set_bool(lax, CKA_SIGN, false));
    OK(attrs_set_bool(lax, CKA_EXTRACTABLE, false));
    OK(attrs_set_bool(lax, CKA_SENSITIVE, true));
    OK(store_object_read(&access, KEY, &object));
    check_same_attrs(&object.attrs, lax);
    attrs_clear(&object.attrs);
}

TEST(a_repair_does_not_bring_back_a_destroyed_key)
{
    struct fixture *fixture = fixture_with_an_old_revision();

    OK(store_object_delete(&fixture->user, KEY));
    fixture_sql(fixture, PUT_BACK("objects"));
    struct store_access access = check_one_fault(fixture, "it has been destroyed");
    CHECK_EQ(sample_read(&access, KEY, KIND_PRIVATE, "www"), CKR_OBJECT_HANDLE_INVALID);
}

TEST(one_repair_mends_every_key_whose_catalog_entry_is_too_new)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "UPDATE catalog SET revision = 65");
    check_all(&fixture->user, true);
    CHECK_STR(check_all(&fixture->user, false).report, "");
    CHECK_EQ(fixture_count(&fixture->user), 4);
}

TEST(both_rows_put_back_are_reported)
{
    struct fixture *fixture = fixture_with_an_old_revision();

    fixture_sql(fixture, PUT_BACK("objects") PUT_BACK("catalog"));
    check_one_fault(fixture, "an old copy");
    OK(store_object_delete(&fixture->user, KEY));
    fixture_sql(fixture, PUT_BACK("objects") PUT_BACK("catalog"));
    check_one_fault(fixture, "an old copy");
}

TEST(a_key_that_has_lost_both_rows_is_not_silently_missing)
{
    struct fixture *fixture = fixture_filled();
    CK_ATTRIBUTE secret_keys = { CKA_CLASS, &(CK_ULONG){ CKO_SECRET_KEY }, sizeof(CK_ULONG) };
    uint64_t *ids;
    size_t found;

    CHECK_EQ(fixture_count(&fixture->user), 4);
    fixture_sql(fixture, IN_BOTH("DELETE FROM", "WHERE id = 1"));
    CHECK_EQ(fixture_find(&fixture->user, "first", 1), CKR_DEVICE_ERROR);
    struct store_access access = fixture_reopen(fixture);
    CHECK_EQ(fixture_find(&access, "first", 1), CKR_DEVICE_ERROR);
    CHECK_EQ(fixture_find(&access, NULL, 1), CKR_DEVICE_ERROR);
    CHECK_EQ(store_object_find(&access, &secret_keys, 1, &ids, &found), CKR_DEVICE_ERROR);
    OK(fixture_find(&access, "www", KEY));
    access = check_one_fault(fixture, "1 object is gone");
    CHECK_EQ(fixture_count(&access), 3);
}

TEST(records_that_others_imply_are_rebuilt)
{
    static const char *const cases[][2] = {
        { "DELETE FROM counters", "the record of counters is missing" },
        { "REPLACE INTO counters SELECT * FROM old_counters", "the record of counters is out of date" },
        { "DELETE FROM ledgers", "the ledger is lost" },
        { "UPDATE ledgers SET record = substr(record, 2)", "the ledger fails its checksum" },
    };
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "CREATE TABLE old_counters AS SELECT * FROM counters");
    uint64_t last = sample_create(&fixture->user, KIND_PRIVATE, "newer");
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        test_context("%s", cases[i][0]);
        fixture_sql(fixture, cases[i][0]);
        OK(store_object_delete(&fixture->user, last)); /* whose id must still not be used again */
        struct store_access access = check_one_fault(fixture, cases[i][1]);
        CHECK_EQ(sample_create(&access, KIND_PRIVATE, "newer"), ++last);
    }
}

TEST(a_token_whose_record_is_lost_comes_back_with_its_keys)
{
    struct fixture *fixture = fixture_filled();
    struct store_check check = { .repair = true, .report = test_alloc(ROOM), .room = ROOM };
    struct store_token token;

    fixture_sql(fixture, "UPDATE tokens SET record = substr(record, 2)");
    OK(store_check_file(fixture->store, &check));
    CHECK_CONTAINS(check.report, "the token in slot 0 fails its checksum");
    struct store_access access = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);
    OK(sample_read(&access, KEY, KIND_PRIVATE, "www"));
    OK(store_token_read(fixture->store, 0, &token));
    CHECK_MEM(token.label, "recovered-0 ", 12);
}

TEST(a_damaged_pin_is_named_and_the_so_replaces_it)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "UPDATE pins SET record = (SELECT record FROM pins WHERE id = 0) WHERE id = 1");
    CHECK_CONTAINS(check_all(&fixture->nobody, false).report, "the user's PIN fails its checksum");
    OK(store_pin_init(fixture->store, &fixture->user.token, fixture->user.key, TEXT(USER_PIN)));
    CHECK_EQ(check_all(&fixture->nobody, false).faults, 0);
}

TEST(a_repair_leaves_an_object_that_may_be_another_tokens)
{
    struct fixture *fixture = fixture_filled();

    OK(fixture_init(fixture->store, 1, true, "second", SO_PIN));
    struct store_access second = fixture_login(fixture->store, 1, STORE_SO, SO_PIN);
    fixture_sql(fixture, "UPDATE objects SET slot = 1 WHERE id = 3");
    CHECK_CONTAINS(check_all(&second, true).report, "so a repair leaves it");
    struct store_access access = check_one_fault(fixture, "mends it");
    OK(sample_read(&access, KEY, KIND_PRIVATE, "www"));
}

TEST(an_object_listed_in_the_wrong_slot_stays_in_its_own_tokens_ledger)
{
    struct fixture *fixture = fixture_filled();

    OK(fixture_init(fixture->store, 1, true, "second", SO_PIN));
    struct store_access second = fixture_login(fixture->store, 1, STORE_SO, SO_PIN);
    fixture_sql(fixture, "UPDATE catalog SET slot = 1 WHERE id = 3");
    check_one_fault(fixture, "mends it");
    CHECK_STR(check_all(&second, false).report, "");

    fixture_sql(fixture, "UPDATE catalog SET slot = 1 WHERE id = 3");
    OK(store_object_delete(&fixture->user, KEY));
    CHECK_EQ(fixture_count(&fixture->user), 3);
    CHECK_STR(check_all(&second, false).report, "");
}

static bool all_usable(const struct store_access *access)
{
    return fixture_find(access, "www", KEY) == CKR_OK && fixture_find(access, NULL, KEY) == CKR_OK &&
           sample_read(access, KEY, KIND_PRIVATE, "www") == CKR_OK &&
           sample_read(access, 1, KIND_PUBLIC_WITH_SECRET, "first") == CKR_OK;
}

/* Returns whether the check, or its failure, showed damage. */
static bool shows_damage(const struct store_access *access, bool repair)
{
    struct store_check check = { .repair = repair };

    return store_check_file(access->store, &check) != CKR_OK || store_check_token(access, &check) != CKR_OK ||
           check.faults > 0;
}

TEST(a_changed_byte_that_does_harm_is_reported_and_a_repair_gives_no_wrong_object)
{
    struct fixture *fixture = fixture_filled();
    struct bytes file = read_file(fixture->path);
    struct store_access access = fixture->user;
    size_t harmful = 0, cured = 0;

    for (size_t at = 0; at < file.size; at++) {
        uint8_t original = file.data[at];

        if (test_random_below(original ? 4 : 400) != 0)
            continue;
        file.data[at] ^= (uint8_t)(1U << test_random_below(8));
        test_context("byte %zu changed from %#x to %#x", at, original, file.data[at]);
        write_file(fixture->path, file.data, file.size);
        file.data[at] = original;
        OK(store_open(fixture->directory, &access.store));
        if (!all_usable(&access)) {
            harmful++;
            CHECK(shows_damage(&access, false));
            shows_damage(&access, true);
            cured +=
                sample_read(&access, KEY, KIND_PRIVATE, "www") == CKR_OK && !shows_damage(&access, false);
        }
        store_close(access.store);
    }
    test_note("%zu harmful changes, %zu repaired with the key kept", harmful, cured);
    CHECK(harmful > 100 && cured > 20);
}

TEST(a_lost_page_is_a_finding_and_does_not_end_the_check)
{
    enum { PAGE = 4096, FIRST_AFTER_PINS = 4 };
    struct fixture *fixture = fixture_filled();
    struct bytes whole = read_file(fixture->path);
    struct store_access access = fixture->user;

    for (size_t at = (size_t)FIRST_AFTER_PINS * PAGE; at < whole.size; at += PAGE) {
        uint8_t *damaged = memcpy(test_alloc(whole.size), whole.data, whole.size);

        test_context("the page at %zu", at);
        memset(damaged + at, 0, PAGE);
        write_file(fixture->path, damaged, whole.size);
        OK(store_open(fixture->directory, &access.store));
        const char *report = check_all(&access, false).report;
        CHECK_MSG(*report && !strstr(report, "counters") && !strstr(report, "\\x0a"), "%s", report);
        store_close(access.store);
    }
}

TEST(a_dropped_index_or_table_is_named_and_made_anew)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "DROP INDEX objects_label_tag");
    struct store_access access = check_one_fault(fixture, "objects_label_tag is missing");
    CHECK(all_usable(&access));

    fixture_sql(fixture, "DROP TABLE catalog; DROP TABLE ledgers; DROP TABLE removals");
    CHECK_CONTAINS(check_all(&access, true).report, "ledgers is missing");
    CHECK_STR(check_all(&access, false).report, "");
    CHECK(all_usable(&access));
}

/* As docs/reference/check.md has it. */
TEST(indexes_that_have_lost_a_page_can_be_cut_out_and_made_anew)
{
    enum { PAGE = 4096, LAST_INDEX = 15 };
    struct fixture *fixture = fixture_filled();
    struct bytes file = read_file(fixture->path);

    memset(file.data + (size_t)LAST_INDEX * PAGE, 0, PAGE);
    write_file(fixture->path, file.data, file.size);
    CHECK(!all_usable(&fixture->user));
    fixture_sql(fixture, "PRAGMA writable_schema = ON; DELETE FROM sqlite_master WHERE type = 'index';"
                         "PRAGMA writable_schema = RESET; VACUUM");
    struct store_access access = fixture_reopen(fixture);
    check_all(&access, true);
    CHECK_STR(check_all(&access, false).report, "");
    CHECK(all_usable(&access));
}

TEST(a_report_is_cut_between_lines_and_escapes_labels)
{
    struct fixture *fixture = fixture_filled();
    struct store_check check = { .report = test_alloc(100), .room = 100 };

    sample_create(&fixture->user, KIND_PUBLIC, "two\nlines");
    sample_create(&fixture->user, KIND_PUBLIC, "other");
    fixture_sql(fixture, "DELETE FROM catalog WHERE id > 4");
    OK(store_check_token(&fixture->nobody, &check));
    CHECK_STR(check.report, "object 5 (data \"two\\x0alines\") is not in the catalog; a repair mends it\n");
    CHECK_EQ(check.faults, 2);
}

TEST(the_removals_of_sealed_objects_are_listed_once_and_the_list_stays_short)
{
    struct fixture *fixture = fixture_filled();
    uint64_t position = REMOVALS_FROM_NOW, ids[REMOVALS_AT_ONCE];
    size_t count;

    OK(store_object_delete(&fixture->user, 1));
    OK(store_removals(fixture->store, &position, ids, &count));
    CHECK_EQ(count, 0);
    OK(store_object_delete(&fixture->user, 2));
    OK(store_object_delete(&fixture->user, KEY));
    OK(store_removals(fixture->store, &position, ids, &count));
    CHECK(count == 1 && ids[0] == KEY);

    fixture_sql(fixture, test_format("INSERT INTO removals VALUES (%d, 99)", REMOVALS_KEPT + 2));
    OK(fixture_init(fixture->store, 0, false, "anew", SO_PIN));
    position = 0;
    OK(store_removals(fixture->store, &position, ids, &count));
    CHECK(count == 2 && ids[0] == 99 && ids[1] == KEY + 1);
}
