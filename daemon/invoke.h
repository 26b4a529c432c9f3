/* From a call as it arrived to the entry point that it names. */
#ifndef DAEMON_INVOKE_H
#define DAEMON_INVOKE_H

#include "daemon/client.h"
#include "remote/wire/batch.h"

struct adapter_context {
    struct client *client;
    struct arena *arena; /* lasts until the reply is written */
    const struct wire_init *init;
};

/* The thread must be serving the client's application. */
MUST_CHECK CK_RV invoke(const struct adapter_context *context, const struct wire_call *call);

/* The Init that came with a step, and its undoing. */
MUST_CHECK CK_RV invoke_init(const struct wire_call *step);
void invoke_cancel(const struct wire_call *step);

#endif
