/* A stream of bytes between a client and the daemon. Only connecting and transport_await wait, and no
 * call raises SIGPIPE. One thread may read while another writes. */
#ifndef REMOTE_TRANSPORT_H
#define REMOTE_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

/*
 * A transport may hold bytes that its socket no longer shows. So wait on the socket only after
 * TRANSPORT_BLOCKED, which may come with some bytes moved.
 */
enum transport_status { TRANSPORT_READY, TRANSPORT_BLOCKED, TRANSPORT_BROKEN };

struct transport {
    int socket;
    /* Each adds to *moved. The end of the stream is TRANSPORT_BROKEN. */
    enum transport_status (*read)(struct transport *transport, void *out, size_t room, size_t *moved);
    enum transport_status (*write)(struct transport *transport, const void *data, size_t size, size_t *moved);
    void (*close)(struct transport *transport);
    struct tls_stream *tls; /* NULL for the socket's own bytes */
};

/* The socket's own bytes. It takes the socket. */
struct transport transport_plain(int socket);

/* The same for TCP, until tls_begin. A peer that has vanished breaks it after a minute. */
struct transport transport_tcp(int socket);

/* Whether TCP has sent the same bytes several times, and the peer has still not acknowledged them. */
bool transport_is_unheard(const struct transport *transport);

/* Whether the peer has closed its end. What it sent before may still be there to read. */
bool transport_is_deserted(const struct transport *transport);

/* False if the path is too long. */
bool transport_address(const char *path, struct sockaddr_un *address);

/* Waits at most this many nanoseconds for a listener that is behind. On failure errno says why. */
bool transport_connect(int socket, const char *path, uint64_t timeout);

/* The same for TCP. The socket must not block. */
bool transport_connect_tcp(const struct transport *transport, const struct sockaddr_storage *address,
                           socklen_t size, uint64_t deadline);

/* Waits for any of poll's events. False if the monotonic clock reaches the deadline first. */
bool transport_await(const struct transport *transport, short events, uint64_t deadline);

/* The same, but it does not sleep. */
bool transport_spin(const struct transport *transport, short events, uint64_t deadline);

#endif
