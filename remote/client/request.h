/* One call, from its arguments to its results. */
#ifndef REMOTE_CLIENT_REQUEST_H
#define REMOTE_CLIENT_REQUEST_H

#include "remote/client/connection.h"

/* Start from { .call = ... }. It keeps its buffers from one call to the next, until request_clear. */
struct request {
    struct wire_call *call;
    bool detached; /* its sender does not wait. See link_send */

    /* Unless it was answered, the code is CKR_DEVICE_ERROR, nothing is logged and no result is written. */
    enum delivery delivery;
    bool refused; /* it was answered, by either end, without having run */

    struct exchange exchange;
};

/* Gives CKR_PENDING if the call is under way, and else its answer. */
MUST_CHECK CK_RV request_begin(struct request *request, struct connection *connection, enum urgency urgency);

/* Waits for the answer to a call that is under way, and writes its results. */
MUST_CHECK CK_RV request_finish(struct request *request);

/* If the call is under way, it goes on, and its answer is dropped. */
void request_abandon(struct request *request);

/* Also abandons. */
void request_clear(struct request *request);

#endif
