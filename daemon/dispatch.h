/* Answers one request. This is all that a client's bytes can reach, and it needs no socket. */
#ifndef DAEMON_DISPATCH_H
#define DAEMON_DISPATCH_H

#include "daemon/client.h"

enum dispatch_outcome {
    DISPATCH_ANSWERED,
    DISPATCH_CONTINUES, /* answered, and the next part of its batch is due */
    DISPATCH_MALFORMED, /* nothing was run */
};

/* Appends the body of the reply. The caller resets the arena. */
enum dispatch_outcome dispatch(struct client *client, struct reader request, struct arena *arena,
                               struct buffer *reply);

/* The body of the reply to a request that does not fit in the client's memory. */
void dispatch_refuse(const struct client *client, struct buffer *reply);

/* sem_wait, repeated after a signal. */
void dispatch_wait(sem_t *semaphore);

#endif
