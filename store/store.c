#include "store/store.h"

#include "common/log.h"
#include "store/sqlite/fork.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

CK_RV store_open(const char *directory, struct store **store)
{
    struct store *made = calloc(1, sizeof *made);
    /* A path that began with "file:" would be a URI to SQLite. */
    const char *prefix = directory[0] == '/' ? "" : "./";
    size_t size = strlen(directory) + sizeof ".//store.db";

    *store = NULL;
    if (!made || !(made->file.path = malloc(size))) {
        free(made);
        return fail(CKR_HOST_MEMORY, "no memory to open the store in %s", directory);
    }
    snprintf(made->file.path, size, "%s%s/store.db", prefix, directory);
    made->owner = getpid();
    made->file.fd = -1;
    made->sql.path = made->file.path;
    pthread_mutex_init(&made->looking, NULL);
    pthread_mutex_init(&made->mutex, NULL);

    CK_RV rv = fork_register(made);
    if (rv == CKR_OK)
        *store = made;
    else
        store_close(made);
    return rv;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    /* A child must not close its parent's connection ("How To Corrupt An SQLite Database File", 2.7). */
    if (store->owner == getpid()) {
        fork_gate_enter();
        sql_close(&store->sql);
        file_close(&store->file);
        fork_gate_exit();
        fork_unregister(store);
        pthread_mutex_destroy(&store->mutex);
        pthread_mutex_destroy(&store->looking);
    }
    free(store->file.path);
    free(store);
}

/* A store that cannot be reached counts as changed, so that no caller trusts its copy. */
static void look_under_lock(struct store *store)
{
    pthread_mutex_lock(&store->looking);
    if (watch_needs_lock(&store->watch, &store->file) &&
        (transaction_begin(store, TRANSACTION_READ) != CKR_OK || transaction_end(store, CKR_OK) != CKR_OK))
        store->watch.changes++;
    pthread_mutex_unlock(&store->looking);
}

uint64_t store_generation(struct store *store)
{
    if (watch_needs_lock(&store->watch, &store->file))
        look_under_lock(store);
    return watch_generation(&store->watch, &store->file);
}

void store_invalidate(struct store *store)
{
    store->watch.changes++;
}
