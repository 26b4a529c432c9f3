#include "remote/client/connection.h"

#include "common/threads.h"
#include "remote/transport.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Longer than a signature takes on the CPU. In process, this core would be working meanwhile. */
#define SPIN MILLISECONDS

/* Guards the list, and is held while a socket is made or closed, so that a fork finds every one listed. */
static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) connections;

static void lock_sockets(void)
{
    pthread_mutex_lock(&sockets_lock);
}

static void unlock_sockets(void)
{
    pthread_mutex_unlock(&sockets_lock);
}

/* A child's copies would give it its parent's login, and keep that alive past the parent's death. */
static void close_inherited(void)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    for (struct connection *each = LIST_FIRST(&connections); each; each = LIST_NEXT(each, in_process))
        close(each->socket);
    LIST_INIT(&connections);
    unlock_sockets();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_sockets, unlock_sockets, close_inherited);
}

static struct connection *connection_new(const struct config *config)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->config = config;
    lock_sockets();
    connection->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection->socket >= 0)
        LIST_INSERT_HEAD(&connections, connection, in_process);
    unlock_sockets();
    if (connection->socket >= 0)
        return connection;
    free(connection);
    return NULL;
}

void connection_close(struct connection *connection)
{
    lock_sockets();
    LIST_REMOVE(connection, in_process);
    close(connection->socket);
    unlock_sockets();
    buffer_clear(&connection->request);
    buffer_clear(&connection->reply);
    free(connection);
}

static uint64_t timeout_of(const struct connection *connection)
{
    return connection->config->timeout * SECONDS;
}

static enum transport_status receive_reply(struct connection *connection, size_t largest)
{
    struct buffer *reply = &connection->reply;
    uint64_t deadline = clock_now() + timeout_of(connection);
    enum transport_status status = transport_receive(connection->socket, reply, WIRE_HEADER_SIZE, deadline);
    if (status != TRANSPORT_DONE)
        return status;
    size_t size = wire_frame_size(reply);
    status =
        size <= largest ? transport_receive(connection->socket, reply, size, deadline) : TRANSPORT_BROKEN;
    return reply->size > size ? TRANSPORT_BROKEN : status;
}

/* A daemon that refuses a peer does not wait for its greeting,
 * so the answer counts even if sending fails. */
static enum transport_status greet(struct connection *connection, const struct wire_greeting *greeting)
{
    size_t sent = 0;
    if (!transport_connect(connection->socket, connection->config->socket, timeout_of(connection)))
        return errno == EAGAIN ? TRANSPORT_TIMED_OUT : TRANSPORT_BROKEN;
    wire_frame_begin(&connection->request);
    wire_put_greeting(&connection->request, greeting);
    if (!wire_frame_end(&connection->request))
        return TRANSPORT_BROKEN;
    transport_send(connection->socket, &connection->request, &sent, clock_now() + timeout_of(connection));
    errno = ECONNRESET; /* the end of the stream sets none */
    return receive_reply(connection, WIRE_MAX_GREETING);
}

static const char *read_welcome(struct connection *connection, struct wire_welcome *welcome)
{
    enum wire_verdict verdict = wire_get_welcome(wire_frame_body(&connection->reply), welcome);
    wire_frame_reset(&connection->request);
    wire_frame_reset(&connection->reply);
    if (verdict == WIRE_VALID)
        return NULL;
    return verdict == WIRE_INCOMPATIBLE ? "it is of another version or word size than this module"
                                        : "it is no gpuhsmd";
}

struct connection *connection_open(const struct config *config, const struct wire_greeting *greeting,
                                   struct wire_welcome *welcome)
{
    struct connection *connection = connection_new(config);
    enum transport_status status = connection ? greet(connection, greeting) : TRANSPORT_BROKEN;
    const char *problem = status == TRANSPORT_DONE ? read_welcome(connection, welcome) : "it does not answer";
    if (problem)
        welcome->rv = CKR_DEVICE_ERROR;
    if (status == TRANSPORT_BROKEN)
        snprintf(welcome->reason, sizeof welcome->reason, "%m");
    else if (problem)
        snprintf(welcome->reason, sizeof welcome->reason, "%s", problem);
    if (welcome->rv == CKR_OK)
        return connection;
    if (connection)
        connection_close(connection);
    return NULL;
}

/* Only a timeout fails the check. A daemon that has died has closed the connection that is waiting. */
static bool passes_health_check(const struct config *config)
{
    struct connection *probe = connection_new(config);
    if (!probe)
        return true;
    enum transport_status status = greet(probe, &(struct wire_greeting){ .purpose = WIRE_PROBE });
    connection_close(probe);
    return status != TRANSPORT_TIMED_OUT;
}

enum exchange connection_exchange(struct connection *connection)
{
    enum transport_status status;
    size_t sent = 0;
    do
        status = transport_send(connection->socket, &connection->request, &sent,
                                clock_now() + timeout_of(connection));
    while (status == TRANSPORT_TIMED_OUT && passes_health_check(connection->config));
    if (status != TRANSPORT_DONE)
        return sent == 0 && status == TRANSPORT_BROKEN ? EXCHANGE_UNSENT : EXCHANGE_LOST;
    if (connection->spins)
        transport_spin(connection->socket, clock_now() + SPIN);
    do
        status = receive_reply(connection, WIRE_MAX_FRAME);
    while (status == TRANSPORT_TIMED_OUT && passes_health_check(connection->config));
    return status == TRANSPORT_DONE ? EXCHANGE_DONE : EXCHANGE_LOST;
}
