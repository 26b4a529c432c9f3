/*
 * One connection to the daemon, which carries the frames of many threads at once.
 *
 * It has no thread of its own. A sender that finds nobody writing writes all that has gathered. A waiter that
 * finds nobody reading reads for all, and passes that on when it has its own reply. Those whose replies
 * arrive together wake one another.
 */
#ifndef REMOTE_CLIENT_CONNECTION_H
#define REMOTE_CLIENT_CONNECTION_H

#include "remote/client/handshake.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct connection;

enum delivery {
    DELIVERY_ANSWERED,
    DELIVERY_NOT_RUN, /* it was never wholly sent, or a daemon that stopped has said so */
    DELIVERY_UNKNOWN,
};

/* A request and its reply. Start from { 0 }. It must stay in place from connection_send to connection_end. */
struct exchange {
    struct buffer frame; /* with room for its id */
    struct buffer reply;
    struct connection *connection; /* NULL unless it is under way */

    /* The rest is the connection's. */
    uint32_t id;
    uint64_t end; /* of its frame, in the stream */
    atomic_bool settled;
    _Atomic uint32_t sleep;
    TAILQ_ENTRY(exchange) in_sleepers;
    struct exchange *next_woken, *to_wake[2];
};

/* Connects and greets. On failure returns NULL, with the reason in the welcome. */
struct connection *connection_open(const struct destination *destination,
                                   const struct wire_greeting *greeting, struct wire_welcome *welcome);

/* Breaks it. Its memory goes with the last exchange that is under way. */
void connection_close(struct connection *connection);

bool connection_is_broken(const struct connection *connection);

/* How many requests wait for their replies. */
uint32_t connection_load(const struct connection *connection);

enum urgency {
    SEND_NOW,
    SEND_CAREFULLY, /* not if the daemon has closed its end. TCP would take it, and leave it in doubt */
    SEND_WAITING,   /* under load, the caller first lets other threads add their frames */
    SEND_LAZILY,    /* under load, the frame stays until the next that is not lazy, or until it is polled */
};

/* Empties the frame. False if memory ran out. Either way, pair it with connection_end. */
MUST_CHECK bool connection_send(struct connection *connection, struct exchange *exchange,
                                enum urgency urgency);

/* Until the reply has come or the connection is broken. That happens if the daemon fails a health check. */
void connection_wait(struct exchange *exchange);

/* Whether connection_wait would return at once. */
bool connection_poll(struct exchange *exchange);

/* After the reply has been read: breaks the connection if that was malformed, and notes the daemon's advice.
 */
void connection_judge(struct exchange *exchange, bool valid, bool spins);

/* Wipes the reply. One that has not come yet will be dropped. */
enum delivery connection_end(struct exchange *exchange);

#endif
