#include "daemon/connection.h"

#include "common/clock.h"
#include "common/handles.h"
#include "common/secret.h"
#include "daemon/requests.h"
#include "remote/tls/stream.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* After the daemon is told to stop, how long it still takes further parts of batches that have begun. */
#define LONGEST_DRAIN (60 * SECONDS)

/* After so many rounds of reading and writing, other connections get their turn. */
enum { ROUNDS_AT_ONCE = 8 };

/* With those of enum connection_signal. */
enum { OWNED = 1 << 2, READABLE = 1 << 3, WRITABLE = 1 << 4, HUNG_UP = 1 << 5, FINISHED = 1 << 6 };

#define CONNECTION_OF(pointer, member)                                                                       \
    ((struct daemon_connection *)(void *)((char *)(pointer)-offsetof(struct daemon_connection, member)))

struct daemon_connection {
    struct connection_host *host;
    CK_ULONG id;
    struct peer peer;
    struct task turn;
    _Atomic uint32_t signals;
    atomic_bool wants_tick;

    /* The rest is its owner's. */
    struct transport transport;
    struct client *client; /* NULL until it has greeted */
    struct requests requests;
    struct inbox inbox;
    struct buffer out;
    size_t sent;
    uint64_t expects_since; /* more of a frame that has begun; 0 if it does not */
    uint64_t active_at;
    time_t expiry; /* of the peer's certificate; 0 if it has none */
    bool stranger, readable, blocked, watches_writes, said_goodbye, closed;
};

CK_ULONG connection_id(const struct daemon_connection *connection)
{
    return connection->id;
}

static bool has_outlasted_timeout(const struct daemon_connection *connection, uint64_t since)
{
    return clock_now() > since + connection->host->server->config->timeout * SECONDS;
}

static bool watch(struct daemon_connection *connection, int change, bool writes)
{
    connection->watches_writes = writes;
    return workers_watch(connection->host->workers, change, connection->transport.socket, connection->id,
                         EPOLLIN | EPOLLRDHUP | EPOLLET | (writes ? EPOLLOUT : 0));
}

/* ---- Closing */

static void settle_stranger(struct daemon_connection *connection)
{
    connection->host->strangers -= connection->stranger;
    connection->stranger = false;
}

static void close_now(struct daemon_connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    connection->transport.close(&connection->transport);
    inbox_clear(&connection->inbox);
    buffer_clear(&connection->out);
    settle_stranger(connection);
    if (connection->client)
        requests_abandon(&connection->requests);
}

static void drop(struct daemon_connection *connection, const char *fault)
{
    connection->host->server->metrics.dropped_connections++;
    log_error("a connection of %s is closed: %s", connection->peer.origin, fault);
    close_now(connection);
}

/* It stays owned, so that later signals do nothing. */
static void end(struct daemon_connection *connection)
{
    struct connection_host *host = connection->host;
    struct peer peer = connection->peer;
    host->server->metrics.connections--;
    if (connection->client) {
        requests_trim(&connection->requests);
        client_leave(connection->client);
    }
    handles_remove(host->connections, connection->id);
    host->count_out(host, &peer);
    peer_clear(&peer);
}

void connection_free(void *connection)
{
    free(connection);
}

/* ---- Greetings */

/* It never waits: a new socket has room for so little. */
static void send_welcome(struct server *server, struct transport *transport, const struct peer *peer,
                         const struct wire_welcome *welcome)
{
    struct buffer frame = { 0 };
    if (welcome->rv != CKR_OK) {
        server->metrics.refused_connections++;
        log_error("%s of %s is refused: %s", peer->origin, peer_name(peer), welcome->reason);
    }
    wire_frame_begin(&frame);
    wire_put_welcome(&frame, welcome);
    if (wire_frame_end(&frame))
        transport->write(transport, frame.data, frame.size, &(size_t){ 0 });
    buffer_clear(&frame);
}

void connection_turn_away(struct server *server, struct transport *transport, const struct peer *peer,
                          const char *reason, bool passing)
{
    struct wire_welcome welcome = { .rv = CKR_DEVICE_ERROR, .passing = passing };
    snprintf(welcome.reason, sizeof welcome.reason, "%s", reason);
    send_welcome(server, transport, peer, &welcome);
    transport->close(transport);
}

/* Whatever the log's level, but at most once a minute: such a module tries again at each call. */
static void report_version(struct server *server, const struct peer *peer)
{
    uint64_t now = clock_now(), due = server->version_report_due;
    if (now >= due && atomic_compare_exchange_strong(&server->version_report_due, &due, now + 60 * SECONDS))
        server_say("%s of %s is refused: its libgpuhsm.so is of another version. Upgrade that, and "
                   "restart the process",
                   peer->origin, peer_name(peer));
}

static void announce(struct requests *requests, bool in_worker);

static void greet(struct daemon_connection *connection, const struct buffer *frame)
{
    struct server *server = connection->host->server;
    struct wire_greeting greeting;
    struct wire_welcome welcome = { .rv = CKR_OK };
    enum wire_verdict verdict =
        frame->failed ? WIRE_MALFORMED : wire_get_greeting(wire_frame_body(frame), &greeting);
    if (verdict == WIRE_MALFORMED) {
        drop(connection, "its greeting is malformed");
        return;
    }
    if (verdict == WIRE_INCOMPATIBLE)
        welcome =
            (struct wire_welcome){ .rv = CKR_DEVICE_ERROR, .reason = "the module is of another version" };
    else if (greeting.purpose != WIRE_PROBE)
        connection->client = client_admit(server, &connection->peer, &greeting, &welcome);
    if (verdict == WIRE_INCOMPATIBLE && !connection->stranger)
        report_version(server, &connection->peer);
    send_welcome(server, &connection->transport, &connection->peer, &welcome);
    secret_wipe(&greeting, sizeof greeting);
    secret_wipe(&welcome, sizeof welcome);
    settle_stranger(connection);
    connection->expects_since = 0;
    if (connection->client)
        requests_init(&connection->requests, connection->client, connection->host->workers, announce);
    else
        close_now(connection);
}

/* Returns whether more has to be read. */
static bool take_greeting(struct daemon_connection *connection)
{
    struct buffer frame = { 0 };
    if (inbox_peek(&connection->inbox, &(uint32_t){ 0 }) > WIRE_MAX_GREETING) {
        drop(connection, "its greeting is malformed");
    } else if (inbox_has_frame(&connection->inbox)) {
        inbox_take(&connection->inbox, &frame);
        greet(connection, &frame);
        buffer_clear(&frame);
    } else if (inbox_reserve(&connection->inbox)) {
        return true;
    } else {
        drop(connection, "the daemon is out of memory");
    }
    return false;
}

/* ---- Reading and writing */

/* Returns whether more has to be read. */
static bool take_requests(struct daemon_connection *connection)
{
    enum admission admission = requests_admit(&connection->requests, &connection->inbox);
    if (admission == ADMISSION_MALFORMED)
        drop(connection, "a request is malformed");
    else if (admission == ADMISSION_NO_MEMORY)
        drop(connection, "the daemon is out of memory");
    return admission == ADMISSION_HUNGRY;
}

/* A peer may take as long as it likes to read: its limits bound what waits for it. Returns whether any left.
 */
static bool write_replies(struct daemon_connection *connection)
{
    struct buffer *out = &connection->out;
    uint32_t before = connection->requests.count;
    while (!connection->closed && !connection->blocked) {
        if (connection->sent == out->size) {
            connection->sent = 0;
            wire_frame_reset(out);
            requests_take_replies(&connection->requests, out);
        }
        if (out->failed)
            drop(connection, "a reply is too large, or the daemon is out of memory");
        if (out->size == 0)
            break;
        enum transport_status status =
            connection->transport.write(&connection->transport, out->data + connection->sent,
                                        out->size - connection->sent, &connection->sent);
        connection->blocked = status == TRANSPORT_BLOCKED;
        if (status == TRANSPORT_BROKEN)
            close_now(connection);
    }
    if (!connection->closed && connection->blocked != connection->watches_writes &&
        !watch(connection, EPOLL_CTL_MOD, connection->blocked))
        drop(connection, "the daemon is out of memory");
    return connection->requests.count < before;
}

/*
 * A daemon that is stopping waits only for calls that it has begun, and for the rest of their batches.
 * A certificate's expiry ends a connection with the same goodbye, so that a peer with a new one loses no
 * call.
 */
static bool takes_requests(const struct daemon_connection *connection)
{
    uint64_t stopped_at = connection->host->server->stopped_at;
    if (connection->expiry && time(NULL) > connection->expiry)
        return false;
    return !stopped_at ||
           (connection->requests.open_batches > 0 && clock_now() < stopped_at + LONGEST_DRAIN &&
            !has_outlasted_timeout(connection, connection->active_at));
}

static void wind_down(struct daemon_connection *connection)
{
    if (connection->client && connection->requests.count == 0 && !connection->blocked &&
        !connection->said_goodbye) {
        connection->said_goodbye = true;
        wire_frame_begin(&connection->out);
        buffer_put_u32(&connection->out, WIRE_GOODBYE);
        if (wire_frame_end(&connection->out))
            write_replies(connection);
    }
    if (connection->blocked ? has_outlasted_timeout(connection, connection->active_at)
                            : connection->requests.count == 0)
        close_now(connection);
}

/* One read, and what follows from it. Returns whether another round is due. */
static bool run_round(struct daemon_connection *connection)
{
    bool takes = !connection->said_goodbye && takes_requests(connection), hungry = false;
    if (takes && !connection->client)
        hungry = take_greeting(connection);
    if (connection->client && !connection->closed && (takes || connection->requests.starved))
        hungry = take_requests(connection) && takes;
    bool made_room = connection->client && write_replies(connection) && !hungry;
    if (connection->closed)
        return false;
    if (!takes && !made_room)
        wind_down(connection);

    bool reads = hungry && connection->readable;
    if (connection->client && (!hungry || inbox_is_empty(&connection->inbox)))
        connection->expects_since = 0;
    else if (connection->client && (reads || !connection->expects_since))
        connection->expects_since = connection->active_at;
    if (!reads)
        return made_room;
    enum transport_status status = inbox_fill(&connection->inbox, &connection->transport);
    connection->readable = status == TRANSPORT_READY;
    if (status == TRANSPORT_BROKEN)
        close_now(connection);
    return true;
}

/* ---- Signals */

/* Also at its start, since the certificates may have changed during its handshake. */
static void recheck(struct daemon_connection *connection)
{
    struct server *server = connection->host->server;
    const char *fault =
        connection->transport.tls ? tls_distrust(&connection->transport, server->certificates) : NULL;
    if (!fault && connection->client && !client_is_allowed(connection->client))
        fault = "no rule lets it in any more";
    if (!fault)
        return;
    server->metrics.refused_connections++;
    log_error("%s of %s is cut off: %s", connection->peer.origin, peer_name(&connection->peer), fault);
    close_now(connection);
}

static void take_signals(struct daemon_connection *connection, uint32_t signals)
{
    if (signals & (READABLE | WRITABLE | FINISHED))
        connection->active_at = clock_now_coarse();
    if (signals & READABLE)
        connection->readable = true;
    if (signals & WRITABLE)
        connection->blocked = false;
    if ((signals & CONNECTION_RECHECK) && !connection->closed)
        recheck(connection);
    if (signals & HUNG_UP)
        close_now(connection);
    if (signals & FINISHED)
        requests_collect(&connection->requests);
}

/* Closes it if it has stalled, and gives back the memory that it is not using. */
static void tick(struct daemon_connection *connection)
{
    struct pollfd arrived = { connection->transport.socket, POLLIN, 0 }; /* while the daemon was stopped */
    if (connection->expects_since && has_outlasted_timeout(connection, connection->expects_since) &&
        poll(&arrived, 1, 0) == 0)
        drop(connection, "it has stalled");
    if (connection->client)
        requests_trim(&connection->requests);
    if (inbox_is_empty(&connection->inbox))
        inbox_clear(&connection->inbox);
    if (connection->out.size == 0)
        buffer_clear(&connection->out);
}

static void pass_turn(struct daemon_connection *connection)
{
    workers_post(connection->host->workers, &connection->turn);
}

static void serve(struct daemon_connection *connection)
{
    struct connection_host *host = connection->host;
    for (uint32_t rounds = 0; rounds < ROUNDS_AT_ONCE; rounds++) {
        uint32_t signals = atomic_exchange(&connection->signals, OWNED);
        take_signals(connection, signals);
        bool again = !connection->closed && run_round(connection);
        if (!connection->closed && (signals & CONNECTION_TICK))
            tick(connection);
        if (connection->closed && connection->requests.count == 0) {
            end(connection);
            return;
        }
        if (!connection->wants_tick &&
            (signals != (OWNED | CONNECTION_TICK) || connection->expects_since || host->server->stopped_at)) {
            connection->wants_tick = true;
            host->set_timer(host);
        }
        if (!again && atomic_compare_exchange_strong(&connection->signals, &(uint32_t){ OWNED }, 0))
            return;
        if (rounds > 0)
            workers_wake(host->workers);
    }
    pass_turn(connection);
}

static void take_turn(struct task *turn)
{
    serve(CONNECTION_OF(turn, turn));
}

/* Returns whether the caller has become the owner. If not, the connection may be gone. */
static bool raise_signals(struct daemon_connection *connection, uint32_t signals)
{
    return !(atomic_fetch_or(&connection->signals, signals | OWNED) & OWNED);
}

static void announce(struct requests *requests, bool in_worker)
{
    struct daemon_connection *connection = CONNECTION_OF(requests, requests);
    if (raise_signals(connection, FINISHED))
        (in_worker ? serve : pass_turn)(connection);
}

void connection_handle(struct daemon_connection *connection, uint32_t events)
{
    if (raise_signals(connection, (events & EPOLLIN ? READABLE : 0) | (events & EPOLLOUT ? WRITABLE : 0) |
                                      (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR) ? HUNG_UP : 0)))
        serve(connection);
}

void connection_signal(struct daemon_connection *connection, enum connection_signal signal)
{
    if ((signal != CONNECTION_TICK || atomic_exchange(&connection->wants_tick, false)) &&
        raise_signals(connection, signal))
        pass_turn(connection);
}

void connection_start(struct connection_host *host, struct transport transport, const struct peer *peer,
                      bool stranger)
{
    struct daemon_connection *connection = malloc(sizeof *connection);
    uint64_t now = clock_now();
    if (connection)
        *connection = (struct daemon_connection){ .host = host,
                                                  .turn = { .run = take_turn },
                                                  .signals = OWNED | READABLE | CONNECTION_RECHECK,
                                                  .transport = transport,
                                                  .expects_since = now,
                                                  .expiry = transport.tls ? tls_peer_expiry(&transport) : 0,
                                                  .stranger = stranger };
    if (!connection || !peer_copy(&connection->peer, peer) ||
        handles_add(host->connections, connection, CKR_HOST_MEMORY, &connection->id) != CKR_OK) {
        connection_turn_away(host->server, &transport, peer, "it is out of memory", false);
        if (connection)
            peer_clear(&connection->peer);
        free(connection);
        host->count_out(host, peer);
        return;
    }
    handles_unpin(host->connections, connection->id);
    host->server->metrics.connections++;
    host->strangers += stranger;
    if (!watch(connection, EPOLL_CTL_ADD, false))
        drop(connection, "the daemon is out of memory");
    pass_turn(connection);
}
