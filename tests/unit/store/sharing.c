/* Several threads and processes on one store, and the change detector. */
#include "store/monotonic.h"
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
    struct rig *rig = rig_blank();
    struct store *other = rig_reopen(rig).store;
    uint64_t generation = settled(rig->store);

    monotonic_sleep(20 * MILLISECOND);
    CHECK_EQ(settled(rig->store), generation);
    OK(rig_init(other, 0, true, "first", SO_PIN));
    CHECK(store_generation(rig->store) > generation);

    generation = settled(rig->store);
    monotonic_sleep(20 * MILLISECOND);
    CHECK_EQ(settled(rig->store), generation);

    const char *moved = test_format("%s.moved", rig->path), *copy = test_format("%s.copy", rig->path);
    struct bytes file = read_file(rig->path);
    write_file(copy, file.data, file.size);
    CHECK_EQ(rename(copy, rig->path), 0);
    monotonic_sleep(20 * MILLISECOND);
    CHECK(store_generation(rig->store) > generation);

    generation = settled(rig->store);
    OK(rig_init(other, 1, true, "in the new file", SO_PIN));
    CHECK(store_generation(rig->store) > generation);

    generation = settled(rig->store);
    CHECK_EQ(rename(rig->path, moved), 0);
    monotonic_sleep(20 * MILLISECOND);
    CHECK(store_generation(rig->store) > generation);
    struct store_token token;
    CHECK_EQ(store_token_read(rig->store, 0, &token), CKR_TOKEN_NOT_PRESENT);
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
    struct rig *rig = rig_token();
    struct store_access other = rig_reopen(rig);
    pthread_t thread;
    int missed = 0;

    stop = false;
    CHECK_EQ(pthread_create(&thread, NULL, keep_lease_fresh, rig->store), 0);
    for (int i = 0; i < 100; i++) {
        uint64_t generation = settled(rig->store);
        sample_create(i % 2 ? &other : &rig->user, KIND_PUBLIC, "new");
        missed += store_generation(rig->store) == generation;
    }
    stop = true;
    CHECK(pthread_join(thread, NULL) == 0 && missed == 0);
}

/* Adds objects, and adds to a count in object 1 by read, change and write. */
static void write_many(void *rig)
{
    struct store_access own = rig_reopen(rig);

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
    struct rig *rig = rig_token();
    struct store_object object;
    pid_t children[WRITERS];

    sample_create(&rig->user, KIND_PRIVATE, "count");
    for (int i = 0; i < WRITERS; i++)
        children[i] = test_fork(write_many, rig);
    for (int i = 0; i < WRITERS; i++)
        test_wait(children[i]);
    CHECK_EQ(rig_count(&rig->user), 1 + WRITERS * WRITES);
    OK(store_object_read(&rig->user, 1, &object));
    CHECK_EQ(attrs_get_ulong(&object.attrs, CKA_VALUE_LEN, 0), WRITERS * WRITES);
    attrs_clear(&object.attrs);
}

static atomic_size_t written;
static const struct attrs *to_write;

static void *keep_writing(void *access)
{
    for (uint64_t id; !stop; written++)
        OK(store_object_create(access, &to_write, 1, &id));
    return NULL;
}

static void write_afresh(void *argument)
{
    struct rig *rig = argument;
    uint32_t count;

    CHECK_EQ(store_token_count(rig->store, &count), CKR_DEVICE_ERROR);
    store_close(rig->store);
    struct store_access own = rig_reopen(rig);
    sample_create(&own, KIND_PRIVATE, "child");
}

TEST(a_child_forked_beside_a_busy_writer_opens_the_store_afresh)
{
    enum { FORKS = 20 };
    test_need_fork_among_threads();
    struct rig *rig = rig_token();
    pthread_t thread;

    stop = false;
    written = 0;
    to_write = sample(KIND_PUBLIC, "parent");
    CHECK_EQ(pthread_create(&thread, NULL, keep_writing, &rig->user), 0);
    for (int i = 0; i < FORKS; i++)
        test_wait(test_fork(write_afresh, rig));
    stop = true;
    CHECK(pthread_join(thread, NULL) == 0 && written > 0);
    CHECK_EQ(rig_count(&rig->user), written + FORKS);
}

static void *count_objects(void *access)
{
    CHECK_EQ(rig_count(access), 0);
    return NULL;
}

TEST(a_transaction_of_plain_sqlite_is_waited_for)
{
    struct rig *rig = rig_token();
    pthread_t thread;
    sqlite3 *db;

    sample_create(&rig->user, KIND_PUBLIC, "doomed");
    CHECK_EQ(sqlite3_open(rig->path, &db), SQLITE_OK);
    CHECK_EQ(sqlite3_exec(db, "BEGIN; DELETE FROM objects; DELETE FROM catalog; DELETE FROM ledgers", NULL,
                          NULL, NULL),
             SQLITE_OK);
    CHECK_EQ(pthread_create(&thread, NULL, count_objects, &rig->user), 0);
    monotonic_sleep(50 * MILLISECOND);
    CHECK_EQ(sqlite3_exec(db, "COMMIT", NULL, NULL, NULL), SQLITE_OK);
    CHECK(pthread_join(thread, NULL) == 0 && sqlite3_close(db) == SQLITE_OK);
}
