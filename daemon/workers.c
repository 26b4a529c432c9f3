#include "daemon/workers.h"

#include "common/threads.h"
#include "daemon/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SPARE_LIFETIME_MS = 1000,
    KEPT_DESCRIPTORS = 128, /* for the store, the logs and the GPU's driver */
    MAX_PER_USER = 16384,   /* connections, each of which may take a thread */
};

#define PAUSE_AFTER_FAILURE (100 * MILLISECONDS)

/* Longer than most stops take, so that a passed socket keeps its new connections for the next daemon. */
#define PAUSE_WHILE_STOPPING (250 * MILLISECONDS)

struct workers {
    struct server *server;
    int listener, epoll, stop; /* stop becomes readable, and stays so */
    size_t max_connections;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t all_ended;
    size_t threads, waiting;
    pthread_t last_ended; /* each thread that ends joins the one before */
    bool any_ended;
    LIST_HEAD(, daemon_connection) connections;
};

static void *work(void *argument);

static bool add_thread_inlock(struct workers *workers)
{
    pthread_t thread;
    if (!threads_create(&thread, work, workers))
        return fail(false, "no further thread can start, so calls will wait for one another");
    workers->threads++;
    workers->waiting++;
    return true;
}

/* Once: the thread that gets the event has the descriptor to itself. */
static bool watch(const struct workers *workers, int change, int descriptor, void *owner)
{
    struct epoll_event event = { EPOLLIN | EPOLLONESHOT, { .ptr = owner } };
    return epoll_ctl(workers->epoll, change, descriptor, &event) == 0;
}

/* No user but the owner gets more than half of all the connections that there can be. */
static bool add_connection(struct workers *workers, struct daemon_connection *connection)
{
    size_t all = 0, own = 0, share = workers->max_connections;
    if (!access_is_owner(&workers->server->access, &connection->peer))
        share /= 2;
    pthread_mutex_lock(&workers->lock);
    for (const struct daemon_connection *each = LIST_FIRST(&workers->connections); each;
         each = LIST_NEXT(each, in_workers), all++)
        own += each->peer.uid == connection->peer.uid;
    bool room = all < workers->max_connections && own < share && own < MAX_PER_USER;
    if (room)
        LIST_INSERT_HEAD(&workers->connections, connection, in_workers);
    pthread_mutex_unlock(&workers->lock);
    return room;
}

static struct daemon_connection *accept_connection(struct workers *workers)
{
    int socket = accept4(workers->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        log_error("cannot accept a connection: %m");
        clock_sleep(PAUSE_AFTER_FAILURE);
    }
    watch(workers, EPOLL_CTL_MOD, workers->listener, &workers->listener);
    struct daemon_connection *connection = socket >= 0 ? connection_new(workers->server, socket) : NULL;
    if (!connection || add_connection(workers, connection))
        return connection;
    connection_refuse(connection, "it has no room for another connection of this user");
    connection_free(connection);
    return NULL;
}

static void remove_connection(struct workers *workers, struct daemon_connection *connection)
{
    pthread_mutex_lock(&workers->lock);
    LIST_REMOVE(connection, in_workers);
    pthread_mutex_unlock(&workers->lock);
    connection_free(connection);
}

static void serve(struct workers *workers, struct daemon_connection *connection)
{
    int change = connection->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    bool goes_on = connection_serve(connection);
    pthread_mutex_lock(&workers->lock); /* which the thread that serves it next takes first */
    connection->watched = goes_on;
    goes_on = goes_on && watch(workers, change, connection->socket, connection);
    pthread_mutex_unlock(&workers->lock);
    if (!goes_on)
        remove_connection(workers, connection);
}

/* The owner of the next event, or NULL if this thread is to end. */
static void *await_event_inlock(struct workers *workers)
{
    for (;;) {
        struct epoll_event event;
        int timeout = workers->waiting > 1 ? SPARE_LIFETIME_MS : -1;
        pthread_mutex_unlock(&workers->lock);
        int count = epoll_wait(workers->epoll, &event, 1, timeout);
        pthread_mutex_lock(&workers->lock);
        if (count == 1 || (count == 0 && workers->waiting > 1)) {
            workers->waiting--;
            return count == 1 && !workers->server->stopped_at ? event.data.ptr : NULL;
        }
    }
}

static void *work(void *argument)
{
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    for (void *owner; (owner = await_event_inlock(workers)); workers->waiting++) {
        if (workers->waiting == 0)
            add_thread_inlock(workers);
        pthread_mutex_unlock(&workers->lock);
        struct daemon_connection *connection =
            owner == &workers->listener ? accept_connection(workers) : owner;
        if (connection)
            serve(workers, connection);
        pthread_mutex_lock(&workers->lock);
    }
    pthread_t before = workers->last_ended;
    bool joins = workers->any_ended;
    workers->last_ended = pthread_self();
    workers->any_ended = true;
    if (--workers->threads == 0)
        pthread_cond_signal(&workers->all_ended);
    pthread_mutex_unlock(&workers->lock);
    if (joins)
        pthread_join(before, NULL);
    return NULL;
}

static void workers_free(struct workers *workers)
{
    close(workers->epoll);
    close(workers->stop);
    pthread_cond_destroy(&workers->all_ended);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

struct workers *workers_start(struct server *server, int listener)
{
    struct rlimit files;
    struct workers *workers = getrlimit(RLIMIT_NOFILE, &files) == 0 ? malloc(sizeof *workers) : NULL;
    if (!workers)
        return NULL;
    *workers = (struct workers){ .server = server,
                                 .listener = listener,
                                 .epoll = epoll_create1(EPOLL_CLOEXEC),
                                 .stop = eventfd(0, EFD_CLOEXEC),
                                 .max_connections =
                                     files.rlim_cur - wire_at_most(files.rlim_cur / 2, KEPT_DESCRIPTORS),
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .all_ended = PTHREAD_COND_INITIALIZER };
    pthread_mutex_lock(&workers->lock);
    bool started = epoll_ctl(workers->epoll, EPOLL_CTL_ADD, workers->stop,
                             &(struct epoll_event){ EPOLLIN, { NULL } }) == 0 &&
                   watch(workers, EPOLL_CTL_ADD, listener, &workers->listener) && add_thread_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
    if (started)
        return workers;
    workers_free(workers);
    return NULL;
}

/*
 * Other clients must not wait for a daemon that is finishing a slow call. A refusal also answers the health
 * check, without which that call's client would give up. Such a client keeps its idle connections, because
 * with one of them it would lose the rest of its batch.
 */
static void refuse_others_inlock(struct workers *workers)
{
    for (const struct daemon_connection *each = LIST_FIRST(&workers->connections); each;
         each = LIST_NEXT(each, in_workers))
        if (each->watched && each->client->active == 0)
            shutdown(each->socket, SHUT_RDWR);
    for (int left = SOMAXCONN, socket;
         left > 0 && (socket = accept4(workers->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; left--) {
        struct daemon_connection *connection = connection_new(workers->server, socket);
        if (connection) {
            connection_refuse(connection, "it is stopping");
            connection_free(connection);
        }
    }
}

static bool pause_expires_inlock(struct workers *workers)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t later = (uint64_t)now.tv_nsec + PAUSE_WHILE_STOPPING;
    struct timespec end = { now.tv_sec + (time_t)(later / SECONDS), (long)(later % SECONDS) };
    return pthread_cond_timedwait(&workers->all_ended, &workers->lock, &end) == ETIMEDOUT;
}

void workers_stop(struct workers *workers)
{
    workers->server->stopped_at = clock_now();
    eventfd_write(workers->stop, 1);
    pthread_mutex_lock(&workers->lock);
    while (workers->threads > 0)
        if (pause_expires_inlock(workers))
            refuse_others_inlock(workers);
    pthread_mutex_unlock(&workers->lock);
    pthread_join(workers->last_ended, NULL);
    for (struct daemon_connection *connection = LIST_FIRST(&workers->connections), *next = NULL; connection;
         connection = next) {
        next = LIST_NEXT(connection, in_workers);
        connection_free(connection);
    }
    workers_free(workers);
}
