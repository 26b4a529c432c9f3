/* One connection to the daemon, which carries one request at a time. A forked child closes all that it
 * inherits. */
#ifndef REMOTE_CLIENT_CONNECTION_H
#define REMOTE_CLIENT_CONNECTION_H

#include "common/config.h"
#include "remote/wire/message.h"

#include <sys/queue.h>

struct connection {
    struct buffer request, reply;
    bool spins;          /* for the next reply, since the last told of cores to spare */
    uint32_t generation; /* these two are the pool's */
    SLIST_ENTRY(connection) idle;
    const struct config *config;
    int socket;
    LIST_ENTRY(connection) in_process;
};

/* Connects and greets. On failure returns NULL, with the reason in the welcome. The settings are borrowed. */
struct connection *connection_open(const struct config *config, const struct wire_greeting *greeting,
                                   struct wire_welcome *welcome);

void connection_close(struct connection *connection);

enum exchange { EXCHANGE_DONE, EXCHANGE_UNSENT /* the daemon got none of it */, EXCHANGE_LOST };

/* Sends the request and reads the reply. It waits as long as the daemon passes health checks. */
enum exchange connection_exchange(struct connection *connection);

#endif
