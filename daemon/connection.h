/* One connection in the daemon. It has a thread and buffers only while it is in use. */
#ifndef DAEMON_CONNECTION_H
#define DAEMON_CONNECTION_H

#include "daemon/client.h"

struct visit {
    struct server *server;
    int socket;
    struct peer peer;
    struct client *client;     /* NULL until it has greeted */
    LIST_ENTRY(visit) in_crew; /* these two are the workers' */
    bool watched;
};

/* Takes the socket. NULL if the peer has no access, and then it has been told so and closed. */
struct visit *visit_new(struct server *server, int socket);

/* Tells the peer why, before its greeting. */
void visit_refuse(struct visit *visit, const char *reason);

/* Serves it until it falls idle, and returns true, or until it is over. */
bool visit_serve(struct visit *visit);

/* Closes it. */
void visit_free(struct visit *visit);

#endif
