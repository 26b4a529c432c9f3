/* Stores of each released format open whole, and newer ones are refused. */
#include "tests/unit/store/support.h"

TEST(format_1_opens_whole)
{
    struct fixture *fixture = fixture_from_dump("store-format-1.sql");
    struct store_token token;
    uint64_t revision;
    uint32_t count;

    OK(store_token_count(fixture->store, &count));
    CHECK_EQ(count, 2);
    OK(store_token_read(fixture->store, 1, &token));
    CHECK_MEM(token.label, "second ", 7);
    CHECK(!token.has_user_pin && token.failures[STORE_SO] == 1);

    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct store_access access =
            fixture_login(fixture->store, 0, role, role == STORE_SO ? SO_PIN : USER_PIN);
        CHECK_EQ(fixture_count(&access), KINDS);
        for (enum kind kind = 0; kind < KINDS; kind++) {
            const char *name = test_format("kind %u", kind);
            OK(fixture_find(&access, name, kind + 1));
            OK(sample_read(&access, kind + 1, kind, name));
        }
        OK(store_object_revision(&access, KIND_PRIVATE + 1, &revision));
        CHECK_EQ(revision, 2);
    }

    /* Object 4 was made and deleted. */
    struct store_access second = fixture_login(fixture->store, 1, STORE_SO, "other");
    CHECK_EQ(sample_create(&second, KIND_PRIVATE, "new"), 5);
}

TEST(a_newer_format_is_refused_untouched)
{
    struct fixture *fixture = fixture_token();
    const char *journal = test_format("%s-journal", fixture->path);
    uint32_t count;
    uint64_t id;

    fixture_sql(fixture, "PRAGMA user_version = 3");
    write_file(journal, TEXT("what a newer writer left"));
    struct bytes before = read_file(fixture->path);
    CHECK_EQ(store_token_count(fixture_reopen(fixture).store, &count), CKR_TOKEN_NOT_RECOGNIZED);
    CHECK_EQ(sample_try_create(&fixture->user, KIND_PUBLIC, "new", &id), CKR_TOKEN_NOT_RECOGNIZED);
    CHECK_EQ(fixture_init(fixture->store, 1, true, "new", SO_PIN), CKR_TOKEN_NOT_RECOGNIZED);
    struct bytes after = read_file(fixture->path);
    CHECK_BYTES(after.data, after.size, before.data, before.size);
    CHECK_STR((char *)read_file(journal).data, "what a newer writer left");
}

TEST(another_program_s_database_is_refused)
{
    struct fixture *fixture = fixture_token();

    fixture_sql(fixture, "PRAGMA application_id = 0");
    CHECK_EQ(fixture_init(fixture->store, 1, true, "new", SO_PIN), CKR_DEVICE_ERROR);
}
