/* Serves /metrics and /health over plain HTTP, on a thread of libmicrohttpd's for each socket. */
#ifndef DAEMON_NETWORK_HTTP_H
#define DAEMON_NETWORK_HTTP_H

#include "daemon/network/sockets.h"
#include "daemon/server.h"

struct http {
    size_t count;
    struct MHD_Daemon *servers[SOCKETS_MOST];
};

/* Start from { 0 }. It takes the sockets that it serves. False after saying why. */
bool http_start(struct http *http, struct server *server, struct sockets *sockets);

/* Also after a failure. */
void http_stop(struct http *http);

#endif
