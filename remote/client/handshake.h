/* Connecting to the daemon and greeting it. A forked child closes every endpoint that it inherits. */
#ifndef REMOTE_CLIENT_HANDSHAKE_H
#define REMOTE_CLIENT_HANDSHAKE_H

#include "common/config.h"
#include "remote/wire/inbox.h"

#include <sys/queue.h>

/* One daemon. What it points to is borrowed. */
struct destination {
    const struct config *config;
    struct certificates *certificates; /* NULL for the settings' socket, which needs none of the last three */
    uint64_t patience;                 /* with its silence */
    const char *host;
    struct sockaddr_storage address;
    socklen_t address_size;
};

/* It must stay in place while it is open. */
struct endpoint {
    struct transport transport;
    struct inbox inbox;
    LIST_ENTRY(endpoint) in_process;
};

/* One try. On failure the endpoint is closed, and the welcome has the reason. */
MUST_CHECK bool handshake_open(struct endpoint *endpoint, const struct destination *destination,
                               const struct wire_greeting *greeting, struct wire_welcome *welcome);

void handshake_close(struct endpoint *endpoint);

/* The health check, for a connection that is quiet. Only silence fails it: a dead daemon's end is closed. */
bool handshake_probe(const struct endpoint *quiet, const struct destination *destination);

#endif
