/* Several threads and processes on one store, and the change detector. */
#include "common/clock.h"
#include "tests/unit/store/support.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { WRITERS = 4, WRITES = 25 };

/* The generation once the store has been read, as a cache would hold it. */
static uint64_t settled(struct store *store)
{
    uint32_t count;

    OK(store_token_count(store, &count));
    return store_generation(store);
}

TEST(the_generation_rests_until_the_store_appears_changes_or_goes)
{
    struct fixture *fixture = fixture_blank();
    struct store *other = fixture_reopen(fixture).store;
    uint64_t generation = settled(fixture->store);

    clock_sleep_fully(20 * MILLISECONDS);
    CHECK_EQ(settled(fixture->store), generation);
    OK(fixture_init(other, 0, true, "first", SO_PIN));
    CHECK(store_generation(fixture->store) > generation);

    generation = settled(fixture->store);
    clock_sleep_fully(20 * MILLISECONDS);
    CHECK_EQ(settled(fixture->store), generation);

    const char *moved = test_format("%s.moved", fixture->path), *copy = test_format("%s.copy", fixture->path);
    struct bytes file = read_file(fixture->path);
    write_file(copy, file.data, file.size);
    CHECK_EQ(rename(copy, fixture->path), 0);
    clock_sleep_fully(20 * MILLISECONDS);
    CHECK(store_generation(fixture->store) > generation);

    generation = settled(fixture->store);
    OK(fixture_init(other, 1, true, "in the new file", SO_PIN));
    CHECK(store_generation(fixture->store) > generation);

    generation = settled(fixture->store);
    CHECK_EQ(rename(fixture->path, moved), 0);
    clock_sleep_fully(20 * MILLISECONDS);
    CHECK(store_generation(fixture->store) > generation);
    struct store_token token;
    CHECK_EQ(store_token_read(fixture->store, 0, &token), CKR_TOKEN_NOT_PRESENT);
}

static atomic_bool stop;

static void *keep_lease_fresh(void *store)
{
    while (!stop)
        store_generation(store);
    return NULL;
}

TEST(every_write_shows_as_soon_as_it_returns)
{
    struct fixture *fixture = fixture_token();
    struct store_access other = fixture_reopen(fixture);
    pthread_t thread;
    int missed = 0;

    stop = false;
    CHECK_EQ(pthread_create(&thread, NULL, keep_lease_fresh, fixture->store), 0);
    for (int i = 0; i < 100; i++) {
        uint64_t generation = settled(fixture->store);
        sample_create(i % 2 ? &other : &fixture->user, KIND_PUBLIC, "new");
        missed += store_generation(fixture->store) == generation;
    }
    stop = true;
    CHECK(pthread_join(thread, NULL) == 0 && missed == 0);
}

/* Adds objects, and adds to a count in object 1 by read, change and write. */
static void write_many(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    for (int i = 0; i < WRITES; i++) {
        struct store_object object;
        CK_RV rv;

        OK(sample_read(&own, sample_create(&own, KIND_PRIVATE, "mine"), KIND_PRIVATE, "mine"));
        do {
            OK(store_object_read(&own, 1, &object));
            OK(attrs_set_ulong(&object.attrs, CKA_VALUE_LEN,
                               attrs_get_ulong(&object.attrs, CKA_VALUE_LEN, 0) + 1));
            rv = store_object_update(&own, 1, object.revision, &object.attrs);
            attrs_clear(&object.attrs);
        } while (rv == STORE_STALE);
        OK(rv);
    }
}

TEST(writers_in_several_processes_lose_nothing)
{
    struct fixture *fixture = fixture_token();
    struct store_object object;
    pid_t children[WRITERS];

    sample_create(&fixture->user, KIND_PRIVATE, "count");
    for (int i = 0; i < WRITERS; i++)
        children[i] = test_fork(write_many, fixture);
    for (int i = 0; i < WRITERS; i++)
        test_wait(children[i]);
    CHECK_EQ(fixture_count(&fixture->user), 1 + WRITERS * WRITES);
    OK(store_object_read(&fixture->user, 1, &object));
    CHECK_EQ(attrs_get_ulong(&object.attrs, CKA_VALUE_LEN, 0), WRITERS * WRITES);
    attrs_clear(&object.attrs);
}

static atomic_size_t written;
static const struct attrs *to_write;

static void *keep_writing(void *access)
{
    for (uint64_t id; !stop; written++)
        OK(store_object_create(access, 0, &to_write, 1, &id));
    return NULL;
}

static void write_afresh(void *argument)
{
    struct fixture *fixture = argument;
    uint32_t count;

    CHECK_EQ(store_token_count(fixture->store, &count), CKR_DEVICE_ERROR);
    store_close(fixture->store);
    struct store_access own = fixture_reopen(fixture);
    sample_create(&own, KIND_PRIVATE, "child");
}

TEST(a_child_forked_beside_a_busy_writer_opens_the_store_afresh)
{
    enum { FORKS = 20 };
    test_need_fork_among_threads();
    struct fixture *fixture = fixture_token();
    pthread_t thread;

    stop = false;
    written = 0;
    to_write = sample(KIND_PUBLIC, "parent");
    CHECK_EQ(pthread_create(&thread, NULL, keep_writing, &fixture->user), 0);
    for (int i = 0; i < FORKS; i++)
        test_wait(test_fork(write_afresh, fixture));
    stop = true;
    CHECK(pthread_join(thread, NULL) == 0 && written > 0);
    CHECK_EQ(fixture_count(&fixture->user), written + FORKS);
}

static void *count_objects(void *access)
{
    CHECK_EQ(fixture_count(access), 0);
    return NULL;
}

TEST(a_transaction_of_plain_sqlite_is_waited_for)
{
    struct fixture *fixture = fixture_token();
    pthread_t thread;
    sqlite3 *db;

    sample_create(&fixture->user, KIND_PUBLIC, "doomed");
    CHECK_EQ(sqlite3_open(fixture->path, &db), SQLITE_OK);
    CHECK_EQ(sqlite3_exec(db, "BEGIN; DELETE FROM objects; DELETE FROM catalog; DELETE FROM ledgers", NULL,
                          NULL, NULL),
             SQLITE_OK);
    CHECK_EQ(pthread_create(&thread, NULL, count_objects, &fixture->user), 0);
    clock_sleep_fully(50 * MILLISECONDS);
    CHECK_EQ(sqlite3_exec(db, "COMMIT", NULL, NULL, NULL), SQLITE_OK);
    CHECK(pthread_join(thread, NULL) == 0 && sqlite3_close(db) == SQLITE_OK);
}
