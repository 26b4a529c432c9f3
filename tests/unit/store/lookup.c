/* A search by subject, or by issuer and serial number, lists few candidates and misses none. */
#include "store/check/check.h"
#include "tests/unit/store/support.h"

#include <stdlib.h>

enum { COUNT = 9, ROOM = 4096 };

/* Object n has the subject "subject-n" and the serial number "n". Every third one is private. */
static struct attrs *certificate(int n)
{
    struct attrs *attrs = sample((enum kind)((n - 1) % KINDS), "same");
    const char *subject = test_format("subject-%d", n), *serial = test_format("%d", n);

    OK(attrs_set_bytes(attrs, CKA_SUBJECT, TEXT(subject)));
    OK(attrs_set_bytes(attrs, CKA_ISSUER, TEXT("the issuer")));
    OK(attrs_set_bytes(attrs, CKA_SERIAL_NUMBER, TEXT(serial)));
    return attrs;
}

static struct fixture *fixture_filled(void)
{
    struct fixture *fixture = fixture_token_with_user();

    for (int n = 1; n <= COUNT; n++)
        OK(store_object_create(&fixture->user, 0, &(const struct attrs *){ certificate(n) }, 1,
                               &(uint64_t){ 0 }));
    return fixture;
}

/* Searches for object n in both ways. id must be listed, unless it is 0. Returns the longer list's length. */
static size_t candidates(const struct store_access *access, int n, uint64_t id)
{
    char *subject = (char *)test_format("subject-%d", n), *serial = (char *)test_format("%d", n),
         issuer[] = "the issuer";
    CK_ATTRIBUTE search[] = { { CKA_SUBJECT, TEXT(subject) },
                              { CKA_ISSUER, TEXT(issuer) },
                              { CKA_SERIAL_NUMBER, TEXT(serial) } };
    size_t most = 0;

    for (size_t way = 0; way < 2; way++) {
        uint64_t *ids;
        size_t found;
        bool listed = id == 0;

        OK(store_object_find(access, search + way, 1 + way, &ids, &found));
        for (size_t i = 0; i < found; i++)
            listed |= ids[i] == id;
        free(ids);
        CHECK_MSG(listed, "object %d is not listed", n);
        most = found > most ? found : most;
    }
    return most;
}

static void check_each_is_found_alone(const struct store_access *access)
{
    for (int n = 1; n <= COUNT; n++)
        CHECK_EQ(candidates(access, n, (uint64_t)n), 1);
}

static const char *faults(const struct store_access *access, bool repair)
{
    struct store_check check = { .repair = repair, .report = test_alloc(ROOM), .room = ROOM };

    OK(store_check_file(access->store, &check));
    OK(store_check_token(access, &check));
    return check.report;
}

TEST(the_index_follows_every_change_and_shows_no_private_value)
{
    struct fixture *fixture = fixture_filled();

    check_each_is_found_alone(&fixture->user);
    CHECK_EQ(candidates(&fixture->nobody, 1, 1), 1);
    CHECK_EQ(candidates(&fixture->nobody, 3, 0), 0);
    struct bytes file = read_file(fixture->path);
    CHECK(!memmem(file.data, file.size, TEXT("subject-3")));

    OK(store_object_update(&fixture->user, 1, 1, certificate(10)));
    OK(store_object_delete(&fixture->user, 2));
    CHECK_EQ(candidates(&fixture->user, 10, 1), 1);
    CHECK_EQ(candidates(&fixture->user, 1, 0) + candidates(&fixture->user, 2, 0), 0);
    CHECK_STR(faults(&fixture->user, false), "");
}

TEST(objects_from_before_the_index_are_found_and_then_indexed)
{
    struct fixture *fixture = fixture_filled();

    fixture_sql(fixture, "DROP TABLE objects_lookup; DROP TABLE catalog_lookup; PRAGMA user_version = 1");
    CHECK_EQ(candidates(&fixture->nobody, 1, 1), COUNT - COUNT / KINDS);
    sample_create(&fixture->nobody, KIND_PUBLIC, "this upgrades the store");
    CHECK_STR(faults(&fixture->user, false), "");
    CHECK_EQ(candidates(&fixture->nobody, 1, 1), 1);
    CHECK_STR(faults(&fixture->user, false), "");
    check_each_is_found_alone(&fixture->user);
}

TEST(damage_to_one_copy_hides_nothing_and_is_repaired)
{
    static const char *const changes[] = {
        "DELETE FROM %s_lookup WHERE id = 3",
        "UPDATE %s_lookup SET id = 77 WHERE id = 3",
        "UPDATE %s_lookup SET slot = 1 WHERE id = 3",
        "UPDATE %s_lookup SET subject_tag = NULL WHERE id = 3",
        "UPDATE %s_lookup SET subject_tag = -subject_tag WHERE id = 3",
        "UPDATE %s_lookup SET serial_tag = 5 WHERE id = 3",
    };
    struct fixture *fixture = fixture_filled();

    for (size_t i = 0; i < 2 * TEST_COUNT(changes); i++) {
        const char *change = changes[i / 2], *table = strstr(change, "%s");

        change =
            test_format("%.*s%s%s", (int)(table - change), change, i % 2 ? "objects" : "catalog", table + 2);
        test_context("%s", change);
        fixture_sql(fixture, change);
        candidates(&fixture->user, 3, 3);
        CHECK_CONTAINS(faults(&fixture->user, true), "index by subject");
        check_each_is_found_alone(&fixture->user);
        CHECK_STR(faults(&fixture->user, false), "");
    }
}

TEST(rows_lost_from_both_copies_come_back_and_the_same_edit_of_both_is_reported)
{
    struct fixture *fixture = fixture_filled();

    check_each_is_found_alone(&fixture->user);
    fixture_sql(fixture, "DELETE FROM objects_lookup WHERE id = 3; DELETE FROM catalog_lookup WHERE id = 3");
    check_each_is_found_alone(&fixture->user);
    fixture_sql(fixture, "UPDATE objects_lookup SET subject_tag = 1 WHERE id = 3;"
                         "UPDATE catalog_lookup SET subject_tag = 1 WHERE id = 3");
    CHECK_CONTAINS(faults(&fixture->user, true),
                   "object 3 (secret key \"same\") is indexed under a wrong subject");
    check_each_is_found_alone(&fixture->user);
}
