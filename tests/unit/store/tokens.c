/* Tokens and PINs. */
#include "store/records/record.h"
#include "tests/unit/store/support.h"

#include <unistd.h>

static CK_RV try_pin(const struct store_access *access, enum store_role role, const char *pin)
{
    return store_login(access->store, &access->token, role, TEXT(pin), NULL);
}

TEST(reading_a_missing_store_makes_nothing)
{
    struct fixture *fixture = fixture_blank();
    struct store_token token;
    uint32_t count;

    OK(store_token_count(fixture->store, &count));
    CHECK_EQ(count, 0);
    CHECK_EQ(store_token_read(fixture->store, 0, &token), CKR_TOKEN_NOT_PRESENT);
    CHECK_EQ(fixture_init(fixture->store, 1, true, "past the blank slot", SO_PIN), CKR_SLOT_ID_INVALID);
    CHECK(store_generation(fixture->store) != 0);
    CHECK(access(fixture->directory, F_OK) != 0);
}

TEST(only_the_owner_can_reach_a_new_store)
{
    struct fixture *fixture = fixture_blank();
    const char *paths[] = { fixture->path, fixture->directory, test_format("%s/..", fixture->directory) };
    mode_t before = umask(0);
    struct stat status;

    OK(fixture_init(fixture->store, 0, true, "first", SO_PIN));
    umask(before);
    for (size_t i = 0; i < TEST_COUNT(paths); i++)
        CHECK(stat(paths[i], &status) == 0 && (status.st_mode & 077) == 0);
}

TEST(initialising_again_replaces_one_token_and_keeps_its_serial)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_token before, after;
    uint64_t old = sample_create(&fixture->user, KIND_PRIVATE, "old"), id;

    OK(fixture_init(fixture->store, 1, true, "second", "other"));
    struct store_access second = fixture_login(fixture->store, 1, STORE_SO, "other");
    uint64_t kept = sample_create(&second, KIND_PRIVATE, "kept");
    CHECK_EQ(sample_read(&fixture->user, kept, KIND_PRIVATE, "kept"), CKR_OBJECT_HANDLE_INVALID);

    OK(store_token_read(fixture->store, 0, &before));
    CHECK_EQ(fixture_init(fixture->store, 0, true, "again", SO_PIN), CKR_DEVICE_REMOVED);
    CHECK_EQ(fixture_init(fixture->store, 0, false, "again", "wrong"), CKR_PIN_INCORRECT);
    OK(sample_read(&fixture->user, old, KIND_PRIVATE, "old"));
    OK(fixture_init(fixture->store, 0, false, "again", SO_PIN));
    OK(store_token_read(fixture->store, 0, &after));
    CHECK_MEM(after.serial, before.serial, sizeof after.serial);
    CHECK_MEM(after.label, "again ", 6);
    CHECK(before.has_user_pin && !after.has_user_pin && after.failures[STORE_SO] == 0);

    CHECK_EQ(sample_try_create(&fixture->user, KIND_PRIVATE, "late", &id), CKR_DEVICE_REMOVED);
    struct store_access fresh = fixture_login(fixture->store, 0, STORE_SO, SO_PIN);
    CHECK_EQ(fixture_count(&fresh), 0);
    CHECK(sample_create(&fresh, KIND_PUBLIC, "new") > kept);
    fresh.key = fixture->user.key;
    CHECK_EQ(sample_try_create(&fresh, KIND_PRIVATE, "under the old key", &id), CKR_USER_NOT_LOGGED_IN);
    OK(sample_read(&second, kept, KIND_PRIVATE, "kept"));
}

/* Each child leaves a file named after its answer, for the parent to count. */
static void leave_answer(const struct fixture *fixture, CK_RV rv)
{
    int number = 0;

    while (mkdir(test_format("%s/%lx-%d", fixture->directory, rv, number), 0700) != 0)
        CHECK(++number < 100);
}

static int count_answers(const struct fixture *fixture, CK_RV rv)
{
    int number = 0;

    while (access(test_format("%s/%lx-%d", fixture->directory, rv, number), F_OK) == 0)
        number++;
    return number;
}

static void in_parallel(size_t count, void (*body)(void *), struct fixture *fixture)
{
    pid_t *children = test_alloc(count * sizeof *children);

    for (size_t i = 0; i < count; i++)
        children[i] = test_fork(body, fixture);
    for (size_t i = 0; i < count; i++)
        test_wait(children[i]);
}

static void claim_blank_slot(void *fixture)
{
    leave_answer(fixture, fixture_init(fixture_reopen(fixture).store, 0, true, "racer", SO_PIN));
}

TEST(one_process_wins_the_blank_slot)
{
    struct fixture *fixture = fixture_blank();
    uint32_t count;

    in_parallel(4, claim_blank_slot, fixture);
    CHECK_EQ(count_answers(fixture, CKR_OK), 1);
    CHECK_EQ(count_answers(fixture, CKR_DEVICE_REMOVED), 3);
    OK(store_token_count(fixture->store, &count));
    CHECK_EQ(count, 1);
}

TEST(pins_change_and_objects_stay)
{
    struct fixture *fixture = fixture_token();
    const struct store_token_id *token = &fixture->user.token;
    uint64_t id = sample_create(&fixture->user, KIND_PRIVATE, "key");

    CHECK_EQ(try_pin(&fixture->user, STORE_USER, SO_PIN), CKR_USER_PIN_NOT_INITIALIZED);
    OK(store_pin_init(fixture->store, token, fixture->user.key, TEXT(USER_PIN)));
    CHECK_EQ(store_pin_change(fixture->store, token, STORE_USER, NULL, TEXT(SO_PIN), TEXT("new")),
             CKR_PIN_INCORRECT);
    struct store_access later = fixture_reopen(fixture);
    CHECK(fixture_failures(&later, STORE_USER) == 1 && fixture_failures(&later, STORE_SO) == 0);
    OK(store_pin_change(fixture->store, token, STORE_USER, NULL, TEXT(USER_PIN), TEXT("new")));
    CHECK_EQ(try_pin(&later, STORE_USER, USER_PIN), STORE_FORMER_PIN);
    later = fixture_login(later.store, 0, STORE_USER, "new");
    CHECK_EQ(fixture_failures(&later, STORE_USER), 0);
    OK(sample_read(&later, id, KIND_PRIVATE, "key"));
}

/* Writes the user's record back with a valid checksum. A field given as 0 is kept. */
static void edit_pin(const struct fixture *fixture, uint32_t failures, uint32_t memory_kib)
{
    struct pin_record record;

    OK(transaction_begin(fixture->store, TRANSACTION_WRITE));
    CK_RV rv = record_get_pin(fixture->store, &fixture->user.token, STORE_USER, &record);
    if (failures)
        record.failures = failures;
    if (memory_kib)
        record.parameters.memory_kib = memory_kib;
    if (rv == CKR_OK)
        rv = record_put_pin(fixture->store, &fixture->user.token, STORE_USER, &record);
    OK(transaction_end(fixture->store, rv));
}

static void guess_wrong(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    leave_answer(fixture, try_pin(&own, STORE_USER, "wrong"));
}

TEST(parallel_guesses_get_no_more_tries_and_the_so_unlocks)
{
    struct fixture *fixture = fixture_token_with_user();

    edit_pin(fixture, STORE_PIN_TRIES - 2, 0);
    in_parallel(5, guess_wrong, fixture);
    CHECK_EQ(count_answers(fixture, CKR_PIN_INCORRECT), 2);
    CHECK_EQ(count_answers(fixture, CKR_PIN_LOCKED), 3);
    CHECK_EQ(try_pin(&fixture->user, STORE_USER, USER_PIN), CKR_PIN_LOCKED);
    OK(store_pin_init(fixture->store, &fixture->user.token, fixture->user.key, TEXT("fresh")));
    OK(try_pin(&fixture->user, STORE_USER, "fresh"));
}

static void log_in(void *fixture)
{
    fixture_login(fixture_reopen(fixture).store, 0, STORE_USER, USER_PIN);
}

TEST(right_pins_in_parallel_do_not_lock_each_other_out)
{
    struct fixture *fixture = fixture_token_with_user();

    edit_pin(fixture, STORE_PIN_TRIES - 1, 0);
    in_parallel(4, log_in, fixture);
    CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), 0);
}

static int die_at_second_commit(void *unused)
{
    static int commits;

    (void)unused;
    if (++commits == 2)
        _exit(0);
    return 0;
}

static int hook_commits(sqlite3 *db, char **error, const sqlite3_api_routines *api)
{
    (void)error;
    (void)api;
    sqlite3_commit_hook(db, die_at_second_commit, NULL);
    return SQLITE_OK;
}

static void die_while_logging_in(void *fixture)
{
    CHECK_EQ(sqlite3_auto_extension((void (*)(void))hook_commits), SQLITE_OK);
    log_in(fixture);
    FAIL("the login did not commit twice");
}

TEST(an_attempt_is_counted_before_its_answer_is_known)
{
    struct fixture *fixture = fixture_token_with_user();

    test_wait(test_fork(die_while_logging_in, fixture));
    CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), 1);
}

TEST(stored_costs_are_bounded_and_authenticated)
{
    struct fixture *fixture = fixture_token_with_user();

    edit_pin(fixture, 0, 8);
    CHECK_EQ(try_pin(&fixture->user, STORE_USER, USER_PIN), CKR_PIN_INCORRECT);
    edit_pin(fixture, 0, PIN_MAX_MEMORY_KIB + 1);
    CHECK_EQ(try_pin(&fixture->user, STORE_USER, USER_PIN), CKR_DEVICE_ERROR);
    CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), STORE_PIN_TRIES);
    OK(try_pin(&fixture->user, STORE_SO, SO_PIN));
}
