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

static uint64_t deadline_of(const struct visit *visit)
{
    return clock_now() + visit->server->config->timeout * SECONDS;
}

static bool drop(const struct visit *visit, const char *fault)
{
    visit->server->metrics.dropped_connections++;
    return fail(false, "a connection of process %d is closed: %s", visit->peer.pid, fault);
}

/* A peer that has gone is at no fault. */
static bool check(const struct visit *visit, enum channel_status status)
{
    return status == CHANNEL_LATE ? drop(visit, "it has stalled") : status == CHANNEL_DONE;
}

static bool send_frame(const struct visit *visit, struct buffer *frame, uint64_t deadline)
{
    size_t sent = 0;
    if (!wire_frame_end(frame))
        return drop(visit, "the reply is too large");
    return check(visit, channel_send(visit->socket, frame, &sent, deadline));
}

/* A peer sends its next request only when it has the reply, so a frame is all that there is to read. */
static bool receive_header(const struct visit *visit, struct buffer *frame, size_t largest, uint64_t deadline)
{
    if (!check(visit, channel_receive(visit->socket, frame, WIRE_HEADER_SIZE, deadline)))
        return false;
    return wire_frame_size(frame) <= largest || drop(visit, "a message is too large");
}

static bool receive_body(const struct visit *visit, struct buffer *frame, uint64_t deadline)
{
    size_t size = wire_frame_size(frame);
    if (!check(visit, channel_receive(visit->socket, frame, size, deadline)))
        return false;
    return frame->size == size || drop(visit, "a message is longer than it says");
}

/* ---- Greetings */

/* It never waits: a new socket has room for so little. */
static bool send_welcome(const struct visit *visit, const struct wire_welcome *welcome)
{
    struct buffer frame = { 0 };
    wire_frame_begin(&frame);
    wire_put_welcome(&frame, welcome);
    bool sent = send_frame(visit, &frame, 0);
    buffer_clear(&frame);
    if (welcome->rv != CKR_OK) {
        visit->server->metrics.refused_connections++;
        log_error("process %d of user %u is refused: %s", visit->peer.pid, visit->peer.uid, welcome->reason);
    }
    return sent;
}

void visit_refuse(struct visit *visit, const char *reason)
{
    struct wire_welcome welcome = { .rv = CKR_DEVICE_ERROR };
    snprintf(welcome.reason, sizeof welcome.reason, "%s", reason);
    send_welcome(visit, &welcome);
}

static bool greet(struct visit *visit, struct buffer *frame)
{
    struct wire_greeting greeting;
    struct wire_welcome welcome = { .rv = CKR_OK };
    uint64_t deadline = deadline_of(visit);
    if (!receive_header(visit, frame, WIRE_MAX_GREETING, deadline) || !receive_body(visit, frame, deadline))
        return false;
    enum wire_verdict verdict = wire_get_greeting(wire_frame_body(frame), &greeting);
    if (verdict == WIRE_MALFORMED)
        return drop(visit, "its greeting is malformed");
    if (verdict == WIRE_FOREIGN) {
        visit_refuse(visit, "the module is of another version or word size");
        return false;
    }
    if (greeting.purpose != WIRE_PROBE)
        visit->client = client_admit(visit->server, &visit->peer, &greeting, &welcome);
    bool sent = send_welcome(visit, &welcome);
    secret_wipe(&greeting, sizeof greeting);
    secret_wipe(&welcome, sizeof welcome);
    return sent && visit->client;
}

/* ---- Requests */

static bool answer(struct visit *visit, struct workspace *space, uint64_t deadline)
{
    size_t size = wire_frame_size(&space->request), have = space->request.size;
    quota_use(visit->client->quota);
    bool fits = size <= have || buffer_reserve(&space->request, size - have);
    quota_use(NULL);

    enum dispatch_outcome outcome = DISPATCH_ANSWERED;
    wire_frame_begin(&space->reply);
    if (fits ? !receive_body(visit, &space->request, deadline)
             : !check(visit, channel_skip(visit->socket, size - have, deadline)))
        return false;
    if (fits)
        outcome = dispatch(visit->client, wire_frame_body(&space->request), &space->arena, &space->reply);
    else
        dispatch_refuse(visit->client, &space->reply);
    if (outcome == DISPATCH_MALFORMED)
        return drop(visit, "a request is malformed");
    space->continues = outcome == DISPATCH_CONTINUES;
    return send_frame(visit, &space->reply, deadline_of(visit));
}

static bool serve_request(struct visit *visit, struct workspace *space)
{
    uint64_t deadline = deadline_of(visit);
    if (!receive_header(visit, &space->request, WIRE_MAX_FRAME, deadline))
        return false;
    bool large = wire_frame_size(&space->request) > WIRE_SMALL_FRAME;
    if (large) {
        dispatch_wait(&visit->client->large_frames);
        deadline = deadline_of(visit);
    }
    bool answered = answer(visit, space, deadline);
    wire_frame_reset(&space->request);
    wire_frame_reset(&space->reply);
    arena_reset(&space->arena);
    if (large)
        sem_post(&visit->client->large_frames);
    return answered;
}

static bool serve_requests(struct visit *visit, struct workspace *space)
{
    for (;;) {
        uint64_t until = space->continues ? deadline_of(visit) : clock_now() + LINGER;
        if (server_has_cores_to_spare(visit->server))
            channel_spin(visit->socket, clock_now() + SPIN);
        enum channel_status status = channel_receive(visit->socket, &space->request, 1, until);
        if (status != CHANNEL_DONE)
            return status == CHANNEL_LATE;
        if (!serve_request(visit, space))
            return false;
        uint64_t stopped_at = visit->server->stopped_at;
        if (stopped_at && (!space->continues || clock_now() > stopped_at + LONGEST_DRAIN))
            return true;
    }
}

bool visit_serve(struct visit *visit)
{
    struct workspace space = { 0 };
    visit->server->attended++;
    bool goes_on = visit->client || greet(visit, &space.request);
    wire_frame_reset(&space.request);
    if (goes_on) {
        visit->client->attended++;
        goes_on = serve_requests(visit, &space);
        visit->client->attended--;
    }
    buffer_clear(&space.request);
    buffer_clear(&space.reply);
    arena_clear(&space.arena);
    visit->server->attended--;
    return goes_on;
}

struct visit *visit_new(struct server *server, int socket)
{
    struct visit *visit = malloc(sizeof *visit);
    if (!visit) {
        close(socket);
        return NULL;
    }
    *visit = (struct visit){ .server = server, .socket = socket };
    server->metrics.connections++;
    if (peer_read(socket, &visit->peer) && access_allows(&server->access, &visit->peer, NULL))
        return visit;
    visit_refuse(visit, "its settings allow this user no token");
    visit_free(visit);
    return NULL;
}

void visit_free(struct visit *visit)
{
    close(visit->socket);
    if (visit->client)
        client_leave(visit->client);
    peer_clear(&visit->peer);
    visit->server->metrics.connections--;
    free(visit);
}
