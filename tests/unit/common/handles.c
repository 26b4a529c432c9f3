/* The lock-free handle table. */
#include "common/handles.h"
#include "tests/support/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct item {
    CK_ULONG handle;
};

static atomic_long alive;

static void destroy(void *item)
{
    alive--;
    free(item);
}

static CK_RV try_add(struct handles *table, CK_ULONG *handle)
{
    struct item *item = calloc(1, sizeof *item);
    CHECK(item);
    alive++;
    CK_RV rv = handles_add(table, item, CKR_SESSION_COUNT, &item->handle);
    *handle = item->handle;
    if (rv == CKR_OK)
        handles_unpin(table, *handle);
    else
        destroy(item);
    return rv;
}

static CK_ULONG add(struct handles *table)
{
    CK_ULONG handle = 0;
    CHECK_EQ(try_add(table, &handle), CKR_OK);
    return handle;
}

TEST(a_stale_handle_never_reaches_a_later_item)
{
    struct handles *table = handles_new(1, destroy);
    CK_ULONG first = add(table);
    CHECK(handles_remove(table, first));
    for (int i = 0; i < 100000; i++) {
        CK_ULONG later = add(table);
        CHECK(!handles_pin(table, first) && !handles_remove(table, first));
        CHECK(handles_remove(table, later));
    }
    CHECK(!handles_pin(table, 0) && !handles_pin(table, ~0UL));
    handles_free(table);
}

TEST(a_reserved_handle_is_valid_only_once_published_and_never_if_cancelled)
{
    struct handles *table = handles_new(1, destroy);
    CK_ULONG cancelled = 0, published = 0;

    alive += 2;
    CHECK_EQ(handles_reserve(table, calloc(1, sizeof(struct item)), CKR_SESSION_COUNT, &cancelled), CKR_OK);
    CHECK(!handles_pin(table, cancelled));
    handles_cancel(table, cancelled);
    CHECK_EQ(alive, 1);
    CHECK_EQ(handles_reserve(table, calloc(1, sizeof(struct item)), CKR_SESSION_COUNT, &published), CKR_OK);
    handles_publish(table, published);
    CHECK(!handles_pin(table, cancelled) && handles_remove(table, published));
    handles_unpin(table, published);
    CHECK_EQ(alive, 0);
    handles_free(table);
}

TEST(a_removed_item_lives_until_its_last_pin_is_dropped)
{
    struct handles *table = handles_new(4, destroy);
    CK_ULONG handle = add(table);
    CHECK(handles_pin(table, handle));
    CHECK(handles_remove(table, handle));
    CHECK(!handles_pin(table, handle));
    CHECK_EQ(alive, 1);
    handles_unpin(table, handle);
    CHECK_EQ(alive, 0);
    handles_free(table);
}

TEST(a_full_table_refuses_until_an_item_goes)
{
    enum { CAPACITY = 1000 };
    struct handles *table = handles_new(CAPACITY, destroy);
    CK_ULONG last = 0;
    CK_ULONG refused = 0;
    for (int i = 0; i < CAPACITY; i++)
        last = add(table);
    CHECK_EQ(try_add(table, &refused), CKR_SESSION_COUNT);
    CHECK(handles_remove(table, last));
    add(table);
    handles_free(table);
    CHECK_EQ(alive, 0);
}

static _Atomic CK_ULONG latest;

static void *churn(void *table)
{
    for (int i = 0; i < 50000; i++) {
        handles_remove(table, atomic_exchange(&latest, add(table)));
        CK_ULONG handle = latest;
        struct item *item = handles_pin(table, handle);
        if (item) {
            CHECK_EQ(item->handle, handle);
            handles_unpin(table, handle);
        }
    }
    return NULL;
}

TEST(threads_add_pin_and_remove_at_once)
{
    pthread_t threads[8];
    struct handles *table = handles_new(64, destroy);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn, table), 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK_EQ(alive, 1);
    handles_free(table);
}
