#include "remote/client/handshake.h"

#include "common/clock.h"
#include "common/threads.h"
#include "remote/tls/stream.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* Guards the list, and is held while a socket is made or closed, so that a fork finds every one listed. */
static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, endpoint) endpoints;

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
    for (struct endpoint *each = LIST_FIRST(&endpoints); each; each = LIST_NEXT(each, in_process))
        close(each->transport.socket);
    LIST_INIT(&endpoints);
    unlock_sockets();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_sockets, unlock_sockets, close_inherited);
}

static bool make_socket(struct endpoint *endpoint, const struct destination *destination)
{
    bool is_tcp = destination->certificates != NULL;
    lock_sockets();
    int made = socket(is_tcp ? destination->address.ss_family : AF_UNIX,
                      SOCK_STREAM | SOCK_CLOEXEC | (is_tcp ? SOCK_NONBLOCK : 0), 0);
    if (made >= 0) {
        *endpoint = (struct endpoint){ .transport = is_tcp ? transport_tcp(made) : transport_plain(made) };
        LIST_INSERT_HEAD(&endpoints, endpoint, in_process);
    }
    unlock_sockets();
    return made >= 0;
}

void handshake_close(struct endpoint *endpoint)
{
    lock_sockets();
    LIST_REMOVE(endpoint, in_process);
    endpoint->transport.close(&endpoint->transport);
    unlock_sockets();
    inbox_clear(&endpoint->inbox);
}

/* Returns 0 or an errno. */
static int reach(struct transport *transport, const struct destination *destination, uint64_t deadline)
{
    if (!destination->certificates) {
        if (transport_connect(transport->socket, destination->config->socket, destination->patience))
            return 0;
        return errno == EAGAIN ? ETIMEDOUT : errno;
    }
    if (!transport_connect_tcp(transport, &destination->address, destination->address_size, deadline))
        return errno;
    certificates_renew(destination->certificates, destination->config);
    if (!tls_begin(transport, destination->certificates, destination->host))
        return ENOMEM;
    short events = 0;
    enum transport_status status;
    while ((status = tls_handshake(transport, &events)) == TRANSPORT_BLOCKED)
        if (!transport_await(transport, events, deadline))
            return ETIMEDOUT;
    return status == TRANSPORT_READY ? 0 : ECONNRESET;
}

/*
 * Returns 0 with the answer in the frame, or else an errno. A daemon that has no room for a peer does not
 * wait for its greeting, so the answer counts even if sending fails.
 */
static int greet(struct endpoint *endpoint, const struct destination *destination,
                 const struct wire_greeting *greeting, struct buffer *frame)
{
    struct transport *transport = &endpoint->transport;
    uint64_t deadline = clock_now() + destination->patience;
    int error = reach(transport, destination, deadline);
    if (error)
        return error;
    wire_frame_begin(frame);
    wire_put_greeting(frame, greeting);
    if (!wire_frame_end(frame))
        return ENOMEM;
    transport->write(transport, frame->data, frame->size, &(size_t){ 0 }); /* a new socket has room */
    wire_frame_reset(frame);

    for (enum transport_status status = TRANSPORT_BLOCKED; !inbox_has_frame(&endpoint->inbox);) {
        if (status == TRANSPORT_BROKEN)
            return ECONNRESET;
        if (!inbox_reserve(&endpoint->inbox))
            return ENOMEM;
        bool late = status == TRANSPORT_BLOCKED && !transport_await(transport, POLLIN, deadline);
        status = inbox_fill(&endpoint->inbox, transport);
        if (inbox_peek(&endpoint->inbox, &(uint32_t){ 0 }) > WIRE_MAX_GREETING)
            return EPROTO;
        if (late && !inbox_has_frame(&endpoint->inbox))
            return ETIMEDOUT;
    }
    inbox_take(&endpoint->inbox, frame);
    return frame->failed ? ENOMEM : 0;
}

static bool is_silence(int error)
{
    return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

static void explain(struct wire_welcome *welcome, int error)
{
    const char *reason = NULL;
    *welcome = (struct wire_welcome){ .rv = CKR_DEVICE_ERROR };
    if (error == EPROTONOSUPPORT)
        reason = "it is of another version than this module. Upgrade both, and restart the daemon";
    else if (error == EPROTO)
        reason = "it is no gpuhsmd";
    else if (error == ETIMEDOUT)
        reason = "it does not answer";
    /* The last two come from a name's IPv6 address where IPv6 is off, and must not hide its other addresses.
     */
    welcome->passing = is_silence(error) || error == ENOENT || error == ECONNREFUSED || error == ECONNRESET ||
                       error == EADDRNOTAVAIL || error == EAFNOSUPPORT;
    errno = error;
    if (reason)
        snprintf(welcome->reason, sizeof welcome->reason, "%s", reason);
    else
        snprintf(welcome->reason, sizeof welcome->reason, "%m");
}

bool handshake_open(struct endpoint *endpoint, const struct destination *destination,
                    const struct wire_greeting *greeting, struct wire_welcome *welcome)
{
    struct buffer frame = { 0 };
    if (!make_socket(endpoint, destination)) {
        explain(welcome, errno);
        return false;
    }
    int error = greet(endpoint, destination, greeting, &frame);
    enum wire_verdict verdict = error ? WIRE_VALID : wire_get_welcome(wire_frame_body(&frame), welcome);
    buffer_clear(&frame);
    if (verdict != WIRE_VALID)
        error = verdict == WIRE_INCOMPATIBLE ? EPROTONOSUPPORT : EPROTO;
    if (error)
        explain(welcome, error);
    if (error && tls_explain(&endpoint->transport, welcome->reason, sizeof welcome->reason))
        welcome->passing = false;
    if (welcome->rv != CKR_OK)
        handshake_close(endpoint);
    return welcome->rv == CKR_OK;
}

/* A firewall that has forgotten one connection still lets new ones through. */
bool handshake_probe(const struct endpoint *quiet, const struct destination *destination)
{
    struct endpoint endpoint;
    struct buffer frame = { 0 };
    if (transport_is_unheard(&quiet->transport))
        return false;
    if (!make_socket(&endpoint, destination))
        return true;
    int error = greet(&endpoint, destination, &(struct wire_greeting){ .purpose = WIRE_PROBE }, &frame);
    buffer_clear(&frame);
    handshake_close(&endpoint);
    return !is_silence(error) ||
           transport_spin(&quiet->transport, POLLIN, 0); /* it may have answered by now */
}
