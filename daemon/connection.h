/*
 * One connection in the daemon: its greeting, and the requests that it has under way.
 *
 * It belongs to one thread at a time, which is the one whose signal found it free. Further signals are left
 * for that thread. An idle connection has no thread and no buffers.
 */
#ifndef DAEMON_CONNECTION_H
#define DAEMON_CONNECTION_H

#include "daemon/client.h"
#include "remote/transport.h"

struct daemon_connection;

/* What connections need of their acceptor. */
struct connection_host {
    struct server *server;
    struct workers *workers;
    struct handles *connections;                     /* each adds and removes itself */
    _Atomic uint32_t strangers;                      /* see connection_start */
    void (*set_timer)(struct connection_host *host); /* asks for a CONNECTION_TICK within a second */
    void (*count_out)(struct connection_host *host, const struct peer *peer);
};

enum connection_signal {
    CONNECTION_TICK = 1 << 0,
    CONNECTION_RECHECK = 1 << 1, /* the rules have changed, or the daemon is stopping */
};

/* Takes the transport, and ends with count_out. A stranger is one that no rule names, until it has greeted.
 */
void connection_start(struct connection_host *host, struct transport transport, const struct peer *peer,
                      bool stranger);

/* Tells the peer why, without reading from it, and closes the transport. */
void connection_turn_away(struct server *server, struct transport *transport, const struct peer *peer,
                          const char *reason, bool passing);

/* For a worker: deals with epoll's events. */
void connection_handle(struct daemon_connection *connection, uint32_t events);

/* From any thread. */
void connection_signal(struct daemon_connection *connection, enum connection_signal signal);

CK_ULONG connection_id(const struct daemon_connection *connection);

/* For the handle table. */
void connection_free(void *connection);

#endif
