#include "daemon/connection.h"

#include "common/quota.h"
#include "common/secret.h"
#include "daemon/dispatch.h"
#include "remote/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A thread stays this long with a connection that has gone quiet, so that a busy one never passes through
 * epoll. */
#define LINGER (50 * MILLISECONDS)

/* And this long without sleeping, if there are cores to spare. */
#define SPIN (150 * MICROSECONDS)

/* After the daemon is told to stop, how long it still takes further parts of batches that have begun. */
#define LONGEST_DRAIN (60 * SECONDS)

struct workspace {
    struct buffer request, reply;
    struct arena arena;
    bool continues; /* the next part of a batch is due */
};

static uint64_t deadline_of(const struct daemon_connection *connection)
{
    return clock_now() + connection->server->config->timeout * SECONDS;
}

static bool drop(const struct daemon_connection *connection, const char *fault)
{
    connection->server->metrics.dropped_connections++;
    return fail(false, "a connection of process %d is closed: %s", connection->peer.pid, fault);
}

/* A peer that has gone is at no fault. */
static bool check(const struct daemon_connection *connection, enum transport_status status)
{
    return status == TRANSPORT_TIMED_OUT ? drop(connection, "it has stalled") : status == TRANSPORT_DONE;
}

static bool send_frame(const struct daemon_connection *connection, struct buffer *frame, uint64_t deadline)
{
    size_t sent = 0;
    if (!wire_frame_end(frame))
        return drop(connection, "the reply is too large");
    return check(connection, transport_send(connection->socket, frame, &sent, deadline));
}

/* A peer sends its next request only when it has the reply, so a frame is all that there is to read. */
static bool receive_header(const struct daemon_connection *connection, struct buffer *frame, size_t largest,
                           uint64_t deadline)
{
    if (!check(connection, transport_receive(connection->socket, frame, WIRE_HEADER_SIZE, deadline)))
        return false;
    return wire_frame_size(frame) <= largest || drop(connection, "a message is too large");
}

static bool receive_body(const struct daemon_connection *connection, struct buffer *frame, uint64_t deadline)
{
    size_t size = wire_frame_size(frame);
    if (!check(connection, transport_receive(connection->socket, frame, size, deadline)))
        return false;
    return frame->size == size || drop(connection, "a message is longer than it says");
}

/* ---- Greetings */

/* It never waits: a new socket has room for so little. */
static bool send_welcome(const struct daemon_connection *connection, const struct wire_welcome *welcome)
{
    struct buffer frame = { 0 };
    wire_frame_begin(&frame);
    wire_put_welcome(&frame, welcome);
    bool sent = send_frame(connection, &frame, 0);
    buffer_clear(&frame);
    if (welcome->rv != CKR_OK) {
        connection->server->metrics.refused_connections++;
        log_error("process %d of user %u is refused: %s", connection->peer.pid, connection->peer.uid,
                  welcome->reason);
    }
    return sent;
}

void connection_refuse(struct daemon_connection *connection, const char *reason)
{
    struct wire_welcome welcome = { .rv = CKR_DEVICE_ERROR };
    snprintf(welcome.reason, sizeof welcome.reason, "%s", reason);
    send_welcome(connection, &welcome);
}

static bool greet(struct daemon_connection *connection, struct buffer *frame)
{
    struct wire_greeting greeting;
    struct wire_welcome welcome = { .rv = CKR_OK };
    uint64_t deadline = deadline_of(connection);
    if (!receive_header(connection, frame, WIRE_MAX_GREETING, deadline) ||
        !receive_body(connection, frame, deadline))
        return false;
    enum wire_verdict verdict = wire_get_greeting(wire_frame_body(frame), &greeting);
    if (verdict == WIRE_MALFORMED)
        return drop(connection, "its greeting is malformed");
    if (verdict == WIRE_INCOMPATIBLE) {
        connection_refuse(connection, "the module is of another version or word size");
        return false;
    }
    if (greeting.purpose != WIRE_PROBE)
        connection->client = client_admit(connection->server, &connection->peer, &greeting, &welcome);
    bool sent = send_welcome(connection, &welcome);
    secret_wipe(&greeting, sizeof greeting);
    secret_wipe(&welcome, sizeof welcome);
    return sent && connection->client;
}

/* ---- Requests */

static bool answer(struct daemon_connection *connection, struct workspace *space, uint64_t deadline)
{
    size_t size = wire_frame_size(&space->request), have = space->request.size;
    quota_use(connection->client->quota);
    bool fits = size <= have || buffer_reserve(&space->request, size - have);
    quota_use(NULL);

    enum dispatch_outcome outcome = DISPATCH_ANSWERED;
    wire_frame_begin(&space->reply);
    if (fits ? !receive_body(connection, &space->request, deadline)
             : !check(connection, transport_skip(connection->socket, size - have, deadline)))
        return false;
    if (fits)
        outcome =
            dispatch(connection->client, wire_frame_body(&space->request), &space->arena, &space->reply);
    else
        dispatch_refuse(connection->client, &space->reply);
    if (outcome == DISPATCH_MALFORMED)
        return drop(connection, "a request is malformed");
    space->continues = outcome == DISPATCH_CONTINUES;
    return send_frame(connection, &space->reply, deadline_of(connection));
}

static bool serve_request(struct daemon_connection *connection, struct workspace *space)
{
    uint64_t deadline = deadline_of(connection);
    if (!receive_header(connection, &space->request, WIRE_MAX_FRAME, deadline))
        return false;
    bool large = wire_frame_size(&space->request) > WIRE_SMALL_FRAME;
    if (large) {
        dispatch_wait(&connection->client->large_frames);
        deadline = deadline_of(connection);
    }
    bool answered = answer(connection, space, deadline);
    wire_frame_reset(&space->request);
    wire_frame_reset(&space->reply);
    arena_reset(&space->arena);
    if (large)
        sem_post(&connection->client->large_frames);
    return answered;
}

static bool serve_requests(struct daemon_connection *connection, struct workspace *space)
{
    for (;;) {
        uint64_t until = space->continues ? deadline_of(connection) : clock_now() + LINGER;
        if (server_has_cores_to_spare(connection->server))
            transport_spin(connection->socket, clock_now() + SPIN);
        enum transport_status status = transport_receive(connection->socket, &space->request, 1, until);
        if (status != TRANSPORT_DONE)
            return status == TRANSPORT_TIMED_OUT;
        if (!serve_request(connection, space))
            return false;
        uint64_t stopped_at = connection->server->stopped_at;
        if (stopped_at && (!space->continues || clock_now() > stopped_at + LONGEST_DRAIN))
            return true;
    }
}

bool connection_serve(struct daemon_connection *connection)
{
    struct workspace space = { 0 };
    connection->server->active++;
    bool goes_on = connection->client || greet(connection, &space.request);
    wire_frame_reset(&space.request);
    if (goes_on) {
        connection->client->active++;
        goes_on = serve_requests(connection, &space);
        connection->client->active--;
    }
    buffer_clear(&space.request);
    buffer_clear(&space.reply);
    arena_clear(&space.arena);
    connection->server->active--;
    return goes_on;
}

struct daemon_connection *connection_new(struct server *server, int socket)
{
    struct daemon_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(socket);
        return NULL;
    }
    *connection = (struct daemon_connection){ .server = server, .socket = socket };
    server->metrics.connections++;
    if (peer_read(socket, &connection->peer) && access_allows(&server->access, &connection->peer, NULL))
        return connection;
    connection_refuse(connection, "its settings allow this user no token");
    connection_free(connection);
    return NULL;
}

void connection_free(struct daemon_connection *connection)
{
    close(connection->socket);
    if (connection->client)
        client_leave(connection->client);
    peer_clear(&connection->peer);
    connection->server->metrics.connections--;
    free(connection);
}
