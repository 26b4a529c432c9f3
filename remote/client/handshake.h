/* Connecting to the daemon and greeting it. A forked child closes every endpoint that it inherits. */
#ifndef REMOTE_CLIENT_HANDSHAKE_H
#define REMOTE_CLIENT_HANDSHAKE_H

#include "common/config.h"
#include "remote/wire/inbox.h"

#include <sys/queue.h>

/* It must stay in place while it is open. */
struct endpoint {
    struct transport transport;
    struct inbox inbox;
    LIST_ENTRY(endpoint) in_process;
};

/* One try. On failure the endpoint is closed, and the welcome has the reason. */
MUST_CHECK bool handshake_open(struct endpoint *endpoint, const struct config *config,
                               const struct wire_greeting *greeting, struct wire_welcome *welcome);

void handshake_close(struct endpoint *endpoint);

/* The health check. Only silence fails it: a daemon that has died has closed its connections. */
bool handshake_probe(const struct config *config);

#endif
