/* All the connections: it accepts them, gives them their events and their timer, and ends them at a stop. */
#ifndef DAEMON_ACCEPTOR_H
#define DAEMON_ACCEPTOR_H

#include "daemon/server.h"

struct acceptor;

/* Serves a listening socket that does not block and stays the caller's, or -1. On failure errno says why. */
struct acceptor *acceptor_start(struct server *server, int listener);

/* Likewise, but over TLS. */
bool acceptor_add_tls(struct acceptor *acceptor, const struct sockets *sockets);

/* After the rules or certificates have changed: closes the connections that they no longer let in. */
void acceptor_cut_off(struct acceptor *acceptor);

/* Finishes the calls in flight, refuses others meanwhile, and closes every connection. */
void acceptor_stop(struct acceptor *acceptor);

#endif
