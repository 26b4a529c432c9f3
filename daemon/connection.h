/* One connection in the daemon. It has a thread and buffers only while it is in use. */
#ifndef DAEMON_CONNECTION_H
#define DAEMON_CONNECTION_H

#include "daemon/client.h"

struct daemon_connection {
    struct server *server;
    int socket;
    struct peer peer;
    struct client *client;                    /* NULL until it has greeted */
    LIST_ENTRY(daemon_connection) in_workers; /* these two are the workers' */
    bool watched;
};

/* Takes the socket. NULL if the peer has no access, and then it has been told so and closed. */
struct daemon_connection *connection_new(struct server *server, int socket);

/* Tells the peer why, before its greeting. */
void connection_refuse(struct daemon_connection *connection, const char *reason);

/* Serves it until it falls idle, and returns true, or until it is over. */
bool connection_serve(struct daemon_connection *connection);

/* Closes it. */
void connection_free(struct daemon_connection *connection);

#endif
