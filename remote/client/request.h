/* One round trip: the application's call, and what the client adds before and after it. */
#ifndef REMOTE_CLIENT_REQUEST_H
#define REMOTE_CLIENT_REQUEST_H

#include "remote/client/pool.h"

struct request {
    const struct wire_call *call;
    /* Either may be NULL, and neither has results. The second is a call that has been written before. */
    const struct wire_call *before;
    const struct buffer *after;

    /* Set by request_send. */
    bool before_done, after_done;
    bool refused; /* the call did not run, though its session may be in order */
};

/* Returns the answer to the call, or what kept it from being made. */
MUST_CHECK CK_RV request_send(struct pool *pool, struct request *request);

#endif
