/*
 * Accepts TCP connections, and sees them through TLS's handshake on a few threads that do nothing else. So
 * whoever has no certificate takes nothing from the clients but those threads' cores.
 */
#ifndef DAEMON_NETWORK_HANDSHAKES_H
#define DAEMON_NETWORK_HANDSHAKES_H

#include "daemon/network/sockets.h"
#include "daemon/server.h"
#include "remote/transport.h"

struct handshakes;

/* Takes the transport of a peer that has proved its certificate. It must be brief. */
typedef void handshakes_handler(void *context, struct transport transport, const struct peer *peer);

/* At most so many are under way. The sockets are borrowed. On failure errno says why. */
struct handshakes *handshakes_start(struct server *server, const struct sockets *sockets, size_t most,
                                    handshakes_handler *handle, void *context);

/* Drops those under way. NULL is ignored. */
void handshakes_stop(struct handshakes *handshakes);

#endif
