#include "remote/transport.h"

#include "common/clock.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Asked of the kernel, which may give less. A large frame then takes fewer turns of the two ends. */
enum { SEND_BUFFER = 1 << 20 };

enum { KEEPALIVE_IDLE = 30, KEEPALIVE_INTERVAL = 5, KEEPALIVE_COUNT = 6, MOST_RETRANSMISSIONS = 3 };

static enum transport_status status_of(ssize_t count, size_t wanted, size_t *moved)
{
    if (count < 0)
        return errno == EAGAIN ? TRANSPORT_BLOCKED : TRANSPORT_BROKEN;
    *moved += (size_t)count;
    return (size_t)count == wanted ? TRANSPORT_READY : TRANSPORT_BLOCKED;
}

static enum transport_status read_plain(struct transport *transport, void *out, size_t room, size_t *moved)
{
    ssize_t count = recv(transport->socket, out, room, MSG_DONTWAIT);
    return count == 0 ? TRANSPORT_BROKEN : status_of(count, room, moved);
}

static enum transport_status write_plain(struct transport *transport, const void *data, size_t size,
                                         size_t *moved)
{
    return status_of(send(transport->socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL), size, moved);
}

static void close_plain(struct transport *transport)
{
    close(transport->socket);
}

struct transport transport_plain(int socket)
{
    (void)setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
    return (struct transport){ socket, read_plain, write_plain, close_plain, NULL };
}

/* The kernel sizes its buffers. */
struct transport transport_tcp(int socket)
{
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    (void)setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE }, sizeof(int));
    (void)setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ KEEPALIVE_INTERVAL }, sizeof(int));
    (void)setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &(int){ KEEPALIVE_COUNT }, sizeof(int));
    (void)setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    return (struct transport){ socket, read_plain, write_plain, close_plain, NULL };
}

bool transport_is_unheard(const struct transport *transport)
{
    struct tcp_info info;
    return getsockopt(transport->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0 &&
           info.tcpi_retransmits >= MOST_RETRANSMISSIONS;
}

bool transport_is_deserted(const struct transport *transport)
{
    return poll(&(struct pollfd){ transport->socket, POLLRDHUP, 0 }, 1, 0) > 0;
}

bool transport_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address->sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address->sun_path, path, strlen(path));
    return true;
}

bool transport_connect(int socket, const char *path, uint64_t timeout)
{
    struct timeval limit = { (time_t)(timeout / SECONDS), (suseconds_t)(timeout % SECONDS / MICROSECONDS) };
    struct sockaddr_un address;
    if (!transport_address(path, &address) ||
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0)
        return false;
    uint64_t deadline = clock_now() + timeout;
    while (connect(socket, (struct sockaddr *)&address, sizeof address) != 0)
        if (errno != EINTR || clock_now() > deadline)
            return false;
    return true;
}

bool transport_connect_tcp(const struct transport *transport, const struct sockaddr_storage *address,
                           socklen_t size, uint64_t deadline)
{
    int error = ETIMEDOUT;
    if (connect(transport->socket, (const struct sockaddr *)address, size) != 0 && errno != EINPROGRESS)
        return false;
    if (transport_await(transport, POLLOUT, deadline))
        getsockopt(transport->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    errno = error;
    return error == 0;
}

/* Not a blocking recv: Linux also wakes that whenever the peer reads, which would double the wake-ups. */
bool transport_await(const struct transport *transport, short events, uint64_t deadline)
{
    for (uint64_t now; (now = clock_now()) < deadline;)
        if (poll(&(struct pollfd){ transport->socket, events, 0 }, 1,
                 (int)((deadline - now) / MILLISECONDS + 1)) > 0)
            return true;
    return false;
}

bool transport_spin(const struct transport *transport, short events, uint64_t deadline)
{
    while (poll(&(struct pollfd){ transport->socket, events, 0 }, 1, 0) <= 0) {
        if (clock_now() >= deadline)
            return false;
        sched_yield(); /* the peer may have been woken on this core */
    }
    return true;
}
