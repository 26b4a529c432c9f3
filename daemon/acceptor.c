#include "daemon/acceptor.h"

#include "common/clock.h"
#include "common/handles.h"
#include "common/secret.h"
#include "daemon/connection.h"
#include "daemon/network/handshakes.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    KEPT_DESCRIPTORS = 128, /* for the store, the logs and the GPU's driver */
    KEPT_BYTES = 128 << 20, /* of the buffers of batches, for the next ones, until the timer's next tick */
    MAX_HANDSHAKES = 1024,
    MAX_PER_USER = 16384,
    MAX_STRANGERS = 256, /* connections of peers that no rule names, until their greetings have been judged */
};

/* The ids of the other events are handles of connections. */
#define LISTENER_ID UINT64_MAX
#define TIMER_ID (UINT64_MAX - 1)

/* Longer than most stops take, so that a passed socket keeps its new connections for the next daemon. */
#define PAUSE_WHILE_STOPPING (250 * MILLISECONDS)

/* The connections of one peer. */
struct user {
    char *name;
    size_t connections;
    LIST_ENTRY(user) in_acceptor;
};

struct acceptor {
    struct connection_host host; /* first, for its callbacks */
    int listener, timer;
    struct handshakes *handshakes;
    size_t max_connections, max_handshakes;
    atomic_bool timer_is_set, any_ended;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t all_ended;
    size_t count;
    LIST_HEAD(, user) users;
};

/* ---- Counting connections */

static struct user *find_user_inlock(struct acceptor *acceptor, const struct peer *peer)
{
    struct user *user = LIST_FIRST(&acceptor->users);
    while (user && strcmp(user->name, peer_name(peer)) != 0)
        user = LIST_NEXT(user, in_acceptor);
    return user;
}

/* No user but the owner gets more than half of all the connections that there can be. */
static bool count_in(struct acceptor *acceptor, const struct peer *peer)
{
    size_t share =
        acceptor->max_connections / (access_is_owner(&acceptor->host.server->access, peer) ? 1 : 2);
    pthread_mutex_lock(&acceptor->lock);
    struct user *user = find_user_inlock(acceptor, peer);
    bool room = acceptor->count < acceptor->max_connections &&
                (!user || user->connections < wire_at_most(share, MAX_PER_USER));
    if (room && !user && (user = calloc(1, sizeof *user + strlen(peer_name(peer)) + 1))) {
        user->name = memcpy(user + 1, peer_name(peer), strlen(peer_name(peer)));
        LIST_INSERT_HEAD(&acceptor->users, user, in_acceptor);
    }
    if (room && user) {
        user->connections++;
        acceptor->count++;
    }
    pthread_mutex_unlock(&acceptor->lock);
    return room && user;
}

static void count_out(struct connection_host *host, const struct peer *peer)
{
    struct acceptor *acceptor = (struct acceptor *)host;
    acceptor->any_ended = true;
    host->set_timer(host);
    pthread_mutex_lock(&acceptor->lock);
    struct user *user = find_user_inlock(acceptor, peer);
    if (--user->connections == 0) {
        LIST_REMOVE(user, in_acceptor);
        free(user);
    }
    if (--acceptor->count == 0)
        pthread_cond_signal(&acceptor->all_ended);
    pthread_mutex_unlock(&acceptor->lock);
}

/* ---- Events */

static void admit(void *context, struct transport transport, const struct peer *peer)
{
    struct acceptor *acceptor = context;
    struct server *server = acceptor->host.server;
    bool stranger = !access_allows(&server->access, peer, NULL);
    if (server->stopped_at)
        connection_turn_away(server, &transport, peer, "it is stopping", true);
    else if (stranger && acceptor->host.strangers >= MAX_STRANGERS)
        connection_turn_away(server, &transport, peer, "too many users that it does not know are waiting",
                             true);
    else if (!count_in(acceptor, peer))
        connection_turn_away(server, &transport, peer, "it has no room for another connection of this user",
                             false);
    else
        connection_start(&acceptor->host, transport, peer, stranger);
}

static bool accept_one(struct acceptor *acceptor)
{
    struct peer peer = { 0 };
    int socket = acceptor->listener >= 0 ? sockets_accept(acceptor->listener, NULL) : -1;
    if (socket < 0)
        return false;
    if (peer_read(socket, &peer))
        admit(acceptor, transport_plain(socket), &peer);
    else
        close(socket);
    peer_clear(&peer);
    return true;
}

static void signal_all(struct acceptor *acceptor, enum connection_signal signal)
{
    struct daemon_connection *connection = NULL;
    for (size_t cursor = 0; (connection = handles_pin_next(acceptor->host.connections, &cursor));) {
        connection_signal(connection, signal);
        handles_unpin(acceptor->host.connections, connection_id(connection));
    }
}

static void set_timer(struct connection_host *host)
{
    struct acceptor *acceptor = (struct acceptor *)host;
    if (!acceptor->timer_is_set && !atomic_exchange(&acceptor->timer_is_set, true))
        timerfd_settime(acceptor->timer, 0, &(struct itimerspec){ .it_value.tv_sec = 1 }, NULL);
}

static void handle(void *context, uint64_t id, uint32_t events)
{
    struct acceptor *acceptor = context;
    struct connection_host *host = &acceptor->host;
    struct daemon_connection *connection = NULL;
    if (id == LISTENER_ID) {
        if (!host->server->stopped_at) {
            accept_one(acceptor);
            workers_watch(host->workers, EPOLL_CTL_MOD, acceptor->listener, id, EPOLLIN | EPOLLONESHOT);
        }
    } else if (id == TIMER_ID) {
        acceptor->timer_is_set = false;
        signal_all(acceptor, CONNECTION_TICK);
        secret_keep_large(KEPT_BYTES);
        if (atomic_exchange(&acceptor->any_ended, false)) {
            secret_trim();
            malloc_trim(0);
        }
    } else if ((connection = handles_pin(host->connections, (CK_ULONG)id))) {
        connection_handle(connection, events);
        handles_unpin(host->connections, (CK_ULONG)id);
    }
}

/* ---- Starting and stopping */

static void acceptor_free(struct acceptor *acceptor)
{
    if (acceptor->host.workers)
        workers_free(acceptor->host.workers);
    handles_free(acceptor->host.connections);
    close(acceptor->timer);
    pthread_cond_destroy(&acceptor->all_ended);
    pthread_mutex_destroy(&acceptor->lock);
    free(acceptor);
}

struct acceptor *acceptor_start(struct server *server, int listener)
{
    struct rlimit files;
    struct acceptor *acceptor = getrlimit(RLIMIT_NOFILE, &files) == 0 ? malloc(sizeof *acceptor) : NULL;
    if (!acceptor)
        return NULL;
    size_t handshakes = server->certificates ? wire_at_most(files.rlim_cur / 4, MAX_HANDSHAKES) : 0;
    *acceptor = (struct acceptor){
        .host = { .server = server,
                  .connections = handles_new(HANDLES_MAX_CAPACITY, connection_free),
                  .set_timer = set_timer,
                  .count_out = count_out },
        .listener = listener,
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
        .max_connections = files.rlim_cur - wire_at_most(files.rlim_cur / 2, KEPT_DESCRIPTORS) - handshakes,
        .max_handshakes = handshakes,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .all_ended = PTHREAD_COND_INITIALIZER,
    };
    struct workers *workers = acceptor->host.workers = workers_new(server->cores, handle, acceptor);
    if (workers && acceptor->host.connections &&
        workers_watch(workers, EPOLL_CTL_ADD, acceptor->timer, TIMER_ID, EPOLLIN | EPOLLET) &&
        (listener < 0 ||
         workers_watch(workers, EPOLL_CTL_ADD, listener, LISTENER_ID, EPOLLIN | EPOLLONESHOT)))
        return acceptor;
    acceptor_free(acceptor);
    return NULL;
}

bool acceptor_add_tls(struct acceptor *acceptor, const struct sockets *sockets)
{
    acceptor->handshakes =
        handshakes_start(acceptor->host.server, sockets, acceptor->max_handshakes, admit, acceptor);
    return acceptor->handshakes != NULL;
}

void acceptor_cut_off(struct acceptor *acceptor)
{
    signal_all(acceptor, CONNECTION_RECHECK);
}

/* False if connections are left after the pause. */
static bool await_ending(struct acceptor *acceptor)
{
    uint64_t later = clock_now() + PAUSE_WHILE_STOPPING;
    struct timespec end = { (time_t)(later / SECONDS), (long)(later % SECONDS) };
    pthread_mutex_lock(&acceptor->lock);
    while (acceptor->count > 0 &&
           pthread_cond_clockwait(&acceptor->all_ended, &acceptor->lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    bool ended = acceptor->count == 0;
    pthread_mutex_unlock(&acceptor->lock);
    return ended;
}

/*
 * Other clients must not wait for a daemon that is finishing a slow call. A refusal also answers the health
 * check, without which that call's client would give up.
 */
void acceptor_stop(struct acceptor *acceptor)
{
    acceptor->host.server->stopped_at = clock_now();
    signal_all(acceptor, CONNECTION_RECHECK);
    while (!await_ending(acceptor))
        for (int left = SOMAXCONN; left > 0 && accept_one(acceptor); left--)
            continue;
    handshakes_stop(acceptor->handshakes);
    while (!await_ending(acceptor)) /* for one that was being admitted as the stop began */
        continue;
    acceptor_free(acceptor);
}
