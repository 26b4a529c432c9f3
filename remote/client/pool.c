#include "remote/client/pool.h"

#include "common/log.h"
#include "common/secret.h"

#include <pthread.h>
#include <string.h>

/* A host that is out of descriptors, or has dropped its privileges, makes do with the connections it has. */
#define PAUSE_AFTER_REFUSAL SECONDS

struct waiter {
    pthread_cond_t wake;
    bool woken;
    struct connection *given;
    CK_RV rv; /* of the attempt to create a client that it waited for */
    STAILQ_ENTRY(waiter) next;
};

struct pool {
    const struct config *config;
    pthread_mutex_t lock; /* guards the rest */
    enum { POOL_NO_CLIENT, POOL_CREATING, POOL_CREATED } state;
    uint32_t generation;
    uint8_t ticket[WIRE_TICKET_SIZE];
    uint32_t count, limit; /* of this generation's connections, those being made included */
    uint64_t next_join_at;
    SLIST_HEAD(, connection) idle;
    STAILQ_HEAD(, waiter) waiters;
};

struct pool *pool_new(const struct config *config)
{
    struct pool *pool = secret_alloc(sizeof *pool);
    if (pool) {
        *pool = (struct pool){ .config = config, .lock = PTHREAD_MUTEX_INITIALIZER };
        STAILQ_INIT(&pool->waiters);
    }
    return pool;
}

static struct connection *take_idle_inlock(struct pool *pool)
{
    struct connection *connection = SLIST_FIRST(&pool->idle);
    if (connection)
        SLIST_REMOVE_HEAD(&pool->idle, idle);
    return connection;
}

static void close_idle_inlock(struct pool *pool)
{
    while (!SLIST_EMPTY(&pool->idle))
        connection_close(take_idle_inlock(pool));
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    close_idle_inlock(pool);
    pthread_mutex_destroy(&pool->lock);
    secret_free(pool);
}

static void wake_first_inlock(struct pool *pool, struct connection *given, CK_RV rv)
{
    struct waiter *waiter = STAILQ_FIRST(&pool->waiters);
    STAILQ_REMOVE_HEAD(&pool->waiters, next);
    waiter->woken = true;
    waiter->given = given;
    waiter->rv = rv;
    pthread_cond_signal(&waiter->wake);
}

static void wake_all_inlock(struct pool *pool, CK_RV rv)
{
    while (!STAILQ_EMPTY(&pool->waiters))
        wake_first_inlock(pool, NULL, rv);
}

static CK_RV wait_inlock(struct pool *pool, struct connection **connection)
{
    struct waiter waiter = { .wake = PTHREAD_COND_INITIALIZER };
    STAILQ_INSERT_TAIL(&pool->waiters, &waiter, next);
    while (!waiter.woken)
        pthread_cond_wait(&waiter.wake, &pool->lock);
    pthread_cond_destroy(&waiter.wake);
    *connection = waiter.given;
    return waiter.rv;
}

/* Lets go of the lock meanwhile. */
static struct connection *open_inlock(struct pool *pool, enum wire_purpose purpose,
                                      struct wire_welcome *welcome)
{
    struct wire_greeting greeting = { .purpose = purpose, .generation = pool->generation };
    memcpy(greeting.ticket, pool->ticket, sizeof greeting.ticket);
    pthread_mutex_unlock(&pool->lock);
    struct connection *connection = connection_open(pool->config, &greeting, welcome);
    pthread_mutex_lock(&pool->lock);
    if (connection)
        connection->generation = greeting.generation;
    secret_wipe(&greeting, sizeof greeting);
    return connection;
}

static CK_RV create_inlock(struct pool *pool, struct connection **connection)
{
    struct wire_welcome welcome = { 0 };
    pool->state = POOL_CREATING;
    *connection = open_inlock(pool, WIRE_CREATE, &welcome);
    pool->state = *connection ? POOL_CREATED : POOL_NO_CLIENT;
    pool->count = *connection != NULL;
    pool->limit = welcome.connections;
    pool->next_join_at = 0;
    memcpy(pool->ticket, welcome.ticket, sizeof pool->ticket);
    secret_wipe(welcome.ticket, sizeof welcome.ticket);
    wake_all_inlock(pool, welcome.rv);
    if (!*connection)
        return fail(welcome.rv, "cannot use the daemon at %s: %s", pool->config->socket, welcome.reason);
    return CKR_OK;
}

static struct connection *join_inlock(struct pool *pool)
{
    struct wire_welcome welcome = { 0 };
    uint32_t generation = pool->generation;
    pool->count++;
    struct connection *connection = open_inlock(pool, WIRE_JOIN, &welcome);
    if (!connection && generation == pool->generation) {
        log_info("calls will share %u connections to the daemon, for want of another: %s", --pool->count,
                 welcome.reason);
        pool->next_join_at = clock_now() + PAUSE_AFTER_REFUSAL;
    }
    return connection;
}

CK_RV pool_take(struct pool *pool, struct connection **connection)
{
    CK_RV rv = CKR_OK;
    *connection = NULL;
    pthread_mutex_lock(&pool->lock);
    while (rv == CKR_OK && !*connection && !(*connection = take_idle_inlock(pool))) {
        if (pool->state == POOL_NO_CLIENT)
            rv = create_inlock(pool, connection);
        else if (pool->state == POOL_CREATED && pool->count < pool->limit &&
                 clock_now() >= pool->next_join_at)
            *connection = join_inlock(pool);
        else
            rv = wait_inlock(pool, connection);
    }
    pthread_mutex_unlock(&pool->lock);
    return rv;
}

void pool_return(struct pool *pool, struct connection *connection, bool broken)
{
    wire_frame_reset(&connection->request);
    wire_frame_reset(&connection->reply);
    pthread_mutex_lock(&pool->lock);
    if (broken && connection->generation == pool->generation) {
        pool->generation++;
        pool->state = POOL_NO_CLIENT;
        close_idle_inlock(pool);
        wake_all_inlock(pool, CKR_OK);
    }
    if (connection->generation != pool->generation)
        connection_close(connection);
    else if (!STAILQ_EMPTY(&pool->waiters))
        wake_first_inlock(pool, connection, CKR_OK);
    else
        SLIST_INSERT_HEAD(&pool->idle, connection, idle);
    pthread_mutex_unlock(&pool->lock);
}
